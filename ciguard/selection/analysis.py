"""What each node of one side depends on, found by reading its Jinja.

There are two analyzers. `Analyzer` takes a node as dbt resolved it on this target, and serves the
plan and the fingerprint. `WrittenAnalyzer` takes it as the repository spells it, and serves the
receipt key.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import Any

from ciguard.canonical.code import Prints, canonical_body, split_config
from ciguard.canonical.open_quotes import may_leave_open
from ciguard.canonical.sql_tokens import engine_of
from ciguard.jinja.dependencies import Dependencies, Item, Walker
from ciguard.jinja.parsing import check_code, strings_in
from ciguard.jinja.reads import ANY, Reads, reads_of_tree, reads_of_value, refs_in, skim
from ciguard.model.project import Macro, Node, Project
from ciguard.selection.written_config import (
    HOOKS,
    INERT_CONFIG,
    WrittenConfig,
    unit_test_rows,
    without_prose,
    written_config,
)

NAMING_CONFIG = ("database", "schema", "alias")
_NAMING_MACROS = ("generate_database_name", "generate_schema_name", "generate_alias_name")
# dbt calls these macros from Python, so no Jinja names them.
_CALLED_FOR_EVERY_RUN = ("create_schema", "list_schemas", "list_relations_without_caching")
_CALLED_FOR_KIND = {
    "unit_test": ("get_fixture_sql", "get_expected_sql"),
    "function": ("*_function_sql", "*_function_python"),
}
_DEFAULT_MATERIALIZATIONS = {"unit_test": "unit", "source": ""}
# dbt renders a test's argument of this shape as if it stood in braces.
_BARE_CALL = re.compile(r"\s*(env_var|ref|var|source|doc)\s*\(.+\)\s*")
_PYTHON_CONFIG = re.compile(r"""config\.(?:meta_)?get\(\s*["'](\w+)""")
# A materialization that searches the query's text can see its comments and its layout.
_EDITS_QUERY = re.compile(r"\b(?:sql|compiled_code)\s*[|.]\s*(?:replace|find|split)|\bin\s+sql\b")


@dataclass(frozen=True)
class Analysis:
    """What has been worked out about one node."""

    config: WrittenConfig
    # These are the dependencies of the node's query alone.
    body: Dependencies
    # These are the dependencies of its hooks, config and materialization.
    around_query: Dependencies
    # These are the dependencies of its query, hooks, config and materialization together.
    whole: Dependencies
    prints: Prints


class Analyzer:
    """Analyses each node once, as dbt resolved it on this target and with these `--vars`."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._analyses: dict[tuple[str, str], Analysis] = {}
        # A walker resolves names as the nodes of one package see them.
        self.walker = cache(lambda package: Walker(project, package))
        # Many nodes share these results, so they must not be changed.
        self._machinery = cache(self._follow_machinery)
        self._seen = cache(self._follow_seen)

    def analysis(self, node: Node) -> Analysis:
        key = node.id, node.path
        if key not in self._analyses:
            check_code(node.code, node.path)
            self._analyses[key] = self._analyse(node)
        return self._analyses[key]

    def reaching(self, nodes: Iterable[Node], items: Set[Item] = frozenset()) -> Iterator[str]:
        """Yield at least the nodes that read `graph` or use one of the items, and parse none."""

        def arrives(found: Dependencies) -> bool:
            return bool(found.taken_from("graph") or found.routes.keys() & items)

        @cache
        def arrives_through_dbt(package: str, seen: tuple[str, ...], *called: str) -> bool:
            return arrives(self._seen(package, seen)) or arrives(self._machinery(package, *called))

        # Nodes have most of their words in common, so those that lead elsewhere are followed once.
        harmless: dict[str, set[str]] = defaultdict(set)
        for node in nodes:
            words = _words_to_render(node) - harmless[node.package]
            if words and arrives(self.walker(node.package).follow(skim(" ".join(words)))):
                yield node.id
                continue
            harmless[node.package] |= words
            if arrives_through_dbt(node.package, node.macros, *_called_by_dbt(node)):
                yield node.id

    def code_of(self, node: Node, prints: Prints) -> str:
        """Give the node's canonical code, which for a generic test is its macro's name."""
        if node.test and node.test.generic:
            return node.test.generic
        return canonical_body(node.code, node.language, self.project.adapter, prints)

    @cached_property
    def naming(self) -> Dependencies:
        """The macros that name relations, and all that they depend on."""
        walker = self.walker(self.project.name)
        macros: list[Macro] = []
        for name in _NAMING_MACROS:
            macros.extend(walker.context.anywhere(name))
        return walker.follow(Reads(), macros)

    @cached_property
    def preparations(self) -> dict[str, Dependencies]:
        """By package, the dependencies of what runs before any node.

        That is the package's on-run-start, and the macros with which dbt lists and makes schemas.
        """
        found = {}
        for name, package in self.project.packages.items():
            reads = reads_of_value(package.settings.get("on-run-start"))
            if name == self.project.name:
                reads.uses.update(("adapter", macro) for macro in _CALLED_FOR_EVERY_RUN)
            if reads.uses:
                found[name] = self.walker(name).follow(reads, machinery=package.origin != "own")
        return found

    def _analyse(self, node: Node) -> Analysis:
        walker = self.walker(node.package)
        config = written_config(self.project, node)
        body = walker.follow(_body_reads(node))
        around_query = self._config_dependencies(node, config)
        seen = self._seen(node.package, node.macros)
        whole = Dependencies.merged(body, seen, around_query)
        # dbt does not say where it saw a macro. One that the query does not call may act anywhere.
        elsewhere = {item: route for item, route in seen.routes.items() if item not in body.routes}
        around_query.add(Dependencies(elsewhere))
        if whole.taken_from("render"):
            whole.add(walker.follow(reads_of_value(dict(node.meta))))
        called = _called_by_dbt(node, self._method_may_vary(node, config, whole))
        machinery = self._machinery(node.package, *called)
        whole.add(machinery)
        around_query.add(machinery)
        return Analysis(config, body, around_query, whole, self._prints(node, body, whole))

    def _follow_machinery(self, package: str, materialized: str, *others: str) -> Dependencies:
        """Find the dependencies of the macros that dbt itself calls to build a node."""
        walker = self.walker(package)
        macros = list(walker.context.materializations(materialized))
        for pattern in others:
            macros.extend(walker.context.anywhere(pattern))
        return walker.follow(Reads(), macros)

    def _prints(self, node: Node, body: Dependencies, whole: Dependencies) -> Prints:
        """Say whether a macro or a var could turn the query's comments or layout into data."""
        for macro_id in whole.named("macro"):
            macro = self.project.macros[macro_id]
            if macro.name.startswith("materialization_") and _EDITS_QUERY.search(macro.code):
                return "open"
        values = self.walker(node.package).context.vars
        texts = [self.project.macros[macro_id].code for macro_id in body.named("macro")]
        for name in body.named("var"):
            texts.extend(strings_in(values[name]))
        engine = engine_of(self.project.adapter)
        return "open" if any(may_leave_open(text, engine) for text in texts) else "closed"

    def _config_dependencies(self, node: Node, config: WrittenConfig) -> Dependencies:
        """Find what the node's config, hooks and YAML depend on."""
        reads = reads_of_value(_rendered_yaml(node))
        for key, written_values in config.items():
            if key not in INERT_CONFIG:
                for written in written_values:
                    # Where a node is built has no bearing on which of its code runs.
                    branches = written.reads.branches_on_target and key not in NAMING_CONFIG
                    reads.add(replace(written.reads, branches_on_target=branches))
        reads.add(reads_of_value([node.config.get(key) for key in HOOKS]))
        return self.walker(node.package).follow(reads)

    def _method_may_vary(self, node: Node, config: WrittenConfig, found: Dependencies) -> bool:
        """Say whether the node may get another materialization or strategy than it has here."""
        return False

    def _follow_seen(self, package: str, ids: tuple[str, ...]) -> Dependencies:
        """Follow the macros that dbt saw a node call while it parsed for this target."""
        macros = [self.project.macros[each] for each in ids if each in self.project.macros]
        return self.walker(package).follow(Reads(), macros)


class WrittenAnalyzer(Analyzer):
    """Analyses nodes from the repository's text alone, whatever the target and `--vars` are."""

    def __init__(self, project: Project) -> None:
        super().__init__(replace(project, cli_vars={}))

    def code_of(self, node: Node, prints: Prints) -> str:
        # Git may convert line endings on checkout.
        return super().code_of(replace(node, code=node.code.replace("\r\n", "\n")), prints)

    def _config_dependencies(self, node: Node, config: WrittenConfig) -> Dependencies:
        reads = reads_of_value(_rendered_yaml(node))
        for written_values in config.values():
            for written in written_values:
                reads.add(written.reads)
        reads.add(reads_of_value(without_prose(node.entry)))
        return self.walker(node.package).follow(reads)

    def _method_may_vary(self, node: Node, config: WrittenConfig, found: Dependencies) -> bool:
        if node.kind not in ("model", "snapshot"):
            return False
        for key in ("materialized", "incremental_strategy", "strategy", ANY):
            if any(written.computed for written in config.get(key, ())):
                return True
        return bool(found.taken_from("config") & {"()", "set"})

    def _follow_seen(self, package: str, ids: tuple[str, ...]) -> Dependencies:
        return Dependencies()


def _words_to_render(node: Node) -> set[str]:
    """Split at their blanks all of the node's texts that may hold a tag or a call."""
    values = [node.code, *filter(None, node.config.values()), node.test and node.test.arguments]
    return set(" ".join(text for text in strings_in(values) if "{" in text or "(" in text).split())


def _body_reads(node: Node) -> Reads:
    """Find what the node's query reads. A generic test's query is its macro and its arguments."""
    if not node.test or not node.test.generic:
        return _code_reads(node.code, node.language)
    reads = Reads()
    for argument in strings_in(dict(node.test.arguments)):
        if _BARE_CALL.fullmatch(argument):
            argument = "{{ " + argument + " }}"
        reads.add(reads_of_value(argument))
    *packages, name = node.test.generic.split(".")
    owner = packages[0] if packages else "context"
    reads.uses.add((owner, f"test_{name}"))
    return reads


@lru_cache(maxsize=16384)
def _code_reads(code: str, language: str) -> Reads:
    if language == "python":
        refs = set(refs_in(code))
        uses = {("config", key) for key in _PYTHON_CONFIG.findall(code)}
        return Reads(uses | {(ref.function, ANY) for ref in refs}, refs=refs)
    split = split_config(code)
    return reads_of_tree(split.body) if split else skim(code)


def _rendered_yaml(node: Node) -> list[Any]:
    """List the parts of a source's or a unit test's YAML that dbt renders, which may read vars."""
    if node.kind == "unit_test":
        return unit_test_rows(node)
    values = []
    if node.kind == "source":
        for level in (node.entry, node.entry.get("table", {})):
            values += [level.get(key) for key in ("database", "schema", "identifier")]
    return values


def _called_by_dbt(node: Node, any_method: bool = False) -> list[str]:
    """List the node's materialization, then patterns for the other macros that dbt calls for it."""
    materialized = _DEFAULT_MATERIALIZATIONS.get(node.kind, node.materialized)
    incremental = str(node.config.get("incremental_strategy") or "default").replace("+", "_")
    snapshot = str(node.config.get("strategy")).rpartition(".")[2]
    if any_method:
        materialized = incremental = snapshot = ANY
    called = [materialized, *_CALLED_FOR_KIND.get(node.kind, ())]
    if node.language == "python":
        called.append("py_script_postfix")
    if node.kind == "model" and materialized not in ("", "view", "table", "ephemeral"):
        called.append(f"get_incremental_{incremental}_sql")
    if node.kind == "snapshot":
        called.append(f"snapshot_{snapshot}_strategy")
    return called
