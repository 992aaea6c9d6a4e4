"""A node's config as the repository spells it, before any target has rendered it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from jinja2 import nodes

from ciguard.canonical.code import split_config
from ciguard.canonical.jinja import canonical_value, dump
from ciguard.canonical.python import python_config
from ciguard.jinja.parsing import has_jinja, strings_in
from ciguard.jinja.reads import ANY, Reads, reads_of_tree, reads_of_value
from ciguard.model.project import Node, Project, TestDetails

HOOKS = ("pre-hook", "post-hook")
LABELS = ("tags", "meta", "docs", "group", "access")
RELATION_KEYS = ("database", "schema", "alias", "identifier")
# These keys change a result only through code that reads them.
INERT_CONFIG = (*LABELS, "freshness", "loaded_at_field", "loaded_at_query", "static_analysis")
# A later value of these keys is added to the earlier ones, and does not replace them.
_APPENDED = (*HOOKS, "tags", "packages", ANY)
_PROSE = ("description", "source_description", "tests", "data_tests")
_SECTIONS = {"test": ("tests", "data_tests")}
# A generic test may have these keys of its config beside its arguments.
_TEST_CONFIG = frozenset(
    {"severity", "tags", "enabled", "where", "limit", "warn_if", "error_if", "fail_calc", "meta"}
    | {"store_failures", "store_failures_as", "database", "schema", "alias", "sql_header"}
)
_LITERAL_NODES = (nodes.Const, nodes.List, nodes.Tuple, nodes.Dict, nodes.Pair)


@dataclass(frozen=True)
class WrittenValue:
    """One value that the repository gives to a key of a node's config."""

    value: Any
    reads: Reads
    # Jinja decides the value, so it may be another on another target.
    computed: bool = False


WrittenConfig = dict[str, list[WrittenValue]]


def written_config(project: Project, node: Node) -> WrittenConfig:
    """Give, for each key, the values that dbt would merge, or the one that wins."""
    config: WrittenConfig = defaultdict(list)
    for key, written in _layers(project, node):
        key = key.replace("_hook", "-hook")
        merges = key in _APPENDED or isinstance(written.value, dict)
        if not merges and not written.computed:
            config[key].clear()
        config[key].append(written)
    return dict(config)


def folder_configs(project: Project, node: Node) -> list[Mapping[str, Any]]:
    """List what the dbt_project.yml of the node's package, and then the root's, say of it."""
    configs: list[Mapping[str, Any]] = []
    for package in dict.fromkeys((node.package, project.name)):
        configs += filter(None, _folder_configs(project, package, node))
    return configs


def entry_levels(node: Node) -> list[Mapping[str, Any]]:
    """List the node's YAML entry, then the parts that refine it: versions, table and override."""
    levels = [node.entry]
    # A unit test's `versions` only picks the models that it tests.
    if not node.is_test:
        levels.extend(node.entry.get("versions") or ())
    override = node.entry.get("override", {})
    return [*levels, node.entry.get("table", {}), override, override.get("table", {})]


def written_relation(node: Node) -> list[Any]:
    """List what each level of the node's YAML entry says of its database, schema and name."""
    parts = []
    for level in entry_levels(node):
        parts += [level.get(key) for key in RELATION_KEYS]
    return parts


def unit_test_rows(node: Node) -> list[Any]:
    """List a unit test's `given`, `expect` and `overrides` as its YAML has them."""
    return [node.entry.get(key) for key in ("given", "expect", "overrides")]


def without_prose(value: Any, *also: str) -> Any:
    """Copy some YAML without its descriptions, its tests and the keys in `also`."""
    if isinstance(value, dict):
        dropped = (*_PROSE, *also)
        return {key: without_prose(value[key], *also) for key in value if key not in dropped}
    if isinstance(value, list | tuple):
        return [without_prose(item, *also) for item in value]
    return value


def _layers(project: Project, node: Node) -> Iterator[tuple[str, WrittenValue]]:
    """Yield each key and value that is written for the node, from the weakest to the strongest."""
    yield from _from_yaml(_folder_configs(project, node.package, node))
    if node.test and node.test.generic:
        # The config() in a generic test's code is dbt's work, and differs between versions.
        yield from _from_yaml([_generic_test_config(project, node.test)])
    else:
        yield from _from_yaml(level.get("config") or {} for level in entry_levels(node))
        yield from _from_code(node.code, node.language)
    if node.package != project.name:
        yield from _from_yaml(_folder_configs(project, project.name, node))


def _folder_configs(project: Project, package: str, node: Node) -> Iterator[Mapping[str, Any]]:
    """Yield the config of each folder above the node in one package's dbt_project.yml."""
    for section in _SECTIONS.get(node.kind, (f"{node.kind}s",)):
        level: Any = project.packages[package].settings.get(section)
        for part in (*node.fqn, ""):
            if not isinstance(level, dict):
                break
            config = {}
            for key, value in level.items():
                is_folder = isinstance(value, dict) and not str(key).startswith("+")
                if not is_folder:
                    config[str(key).lstrip("+ ")] = value
            yield config
            level = level.get(part)


def _generic_test_config(project: Project, test: TestDetails) -> Mapping[str, Any]:
    """Collect the config of every YAML item that could have made this generic test.

    dbt does not say which item made it.
    """
    # A mapping of values hides no folder's value, which still holds for an item without that key.
    found: dict[str, dict[int, Any]] = defaultdict(dict)
    for item in _test_items(project, test):
        # An item names its test under `test_name`, or else by its first key.
        name, arguments = item.get("test_name"), item
        if name is None:
            name, arguments = next(iter(item.items()))
        if name != test.generic or not isinstance(arguments, dict):
            continue
        config = {key: value for key, value in arguments.items() if key in _TEST_CONFIG}
        config.update(arguments.get("config") or {})
        for key, value in config.items():
            position = len(found[key])
            found[key][position] = value
    return found


def _test_items(project: Project, test: TestDetails) -> list[dict[str, Any]]:
    """List the test items, other than bare names, on the node and column that a test checks."""
    column_name = (test.column or "").strip('"`')
    holders = []
    for subject_id in test.subjects:
        if subject := project.nodes.get(subject_id, project.disabled.get(subject_id)):
            for level in entry_levels(subject):
                columns = level.get("columns") or ()
                holders += [level, *(each for each in columns if each.get("name") == column_name)]
    items = []
    for holder in holders:
        items += [*(holder.get("tests") or ()), *(holder.get("data_tests") or ())]
    return [item for item in items if item and isinstance(item, dict)]


def _from_yaml(configs: Iterable[Mapping[str, Any]]) -> Iterator[tuple[str, WrittenValue]]:
    for config in configs:
        for key, value in config.items():
            # dbt renders a hook when it runs, so the resolved config still holds its source.
            is_hook = key.replace("_", "-") in HOOKS
            computed = not is_hook and any(map(has_jinja, strings_in(value)))
            yield key, WrittenValue(canonical_value(value), reads_of_value(value), computed)


@lru_cache(maxsize=16384)
def _from_code(code: str, language: str) -> list[tuple[str, WrittenValue]]:
    if language == "python":
        return [(key, WrittenValue({key: value}, Reads())) for key, value in python_config(code)]
    split = split_config(code)
    return [(key, _from_argument(value)) for key, value in split.config] if split else []


def _from_argument(argument: nodes.Node) -> WrittenValue:
    reads = reads_of_tree([argument])
    parts = [argument, *argument.find_all(nodes.Node)]
    if isinstance(argument, nodes.Expr) and all(isinstance(part, _LITERAL_NODES) for part in parts):
        return WrittenValue(canonical_value(argument.as_const()), reads)
    return WrittenValue(dump(argument), reads, computed=True)
