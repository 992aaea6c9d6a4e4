"""Collects the text of the project's own files, which a report about it may repeat."""

import re
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field, replace
from functools import cached_property

from ciguard.jinja.definitions import WORD, Definitions
from ciguard.jinja.parsing import strings_in
from ciguard.jinja.text import blanked
from ciguard.model.graph import reachable
from ciguard.model.project import Macro, Node, Project
from ciguard.redaction.pivots import READS_ROWS, Pivots
from ciguard.redaction.secrets import Secrets

# Fixed text ends at these marks in a message that SQL, Jinja or Python puts together.
_FRAGMENT_END = re.compile(r"""['"\n{}]|%[sdr]?|\\n""")
# dbt finds these macros by the name of a strategy.
_STRATEGY = re.compile(r"get_incremental_\w+_sql|snapshot_\w+_strategy")
# Below a pivot, a template that asks for the names of columns gets values.
_LISTS_COLUMNS = "get_columns_in_"
_COUNT_OF_ROWS = "count(*)"


def words_in(text: str) -> set[str]:
    return set(WORD.findall(text.casefold()))


def counts_rows(test: Node) -> bool:
    """Tell whether a test returns a count. With a `fail_calc` of its own, it returns a value."""
    return str(test.config.get("fail_calc", _COUNT_OF_ROWS)).lower() == _COUNT_OF_ROWS


@dataclass(frozen=True)
class SourceText:
    """The code that ran, with its settings and the macros that it can reach."""

    text: str
    # Its Jinja or Python may have held rows, and put them into SQL or into an error.
    reads_rows: bool
    # The words of the whole project's names and SQL, without its strings.
    project_words: Set[str] = frozenset()
    # The sentences in dbt's own macros.
    dbt_fragments: Set[str] = frozenset()
    # It makes or reads columns that may be named after rows.
    meets_pivot: bool = False
    secrets: Secrets = field(default_factory=Secrets)

    @cached_property
    def words(self) -> Set[str]:
        return words_in(self.text)

    @cached_property
    def fragments(self) -> Set[str]:
        return _fragments(self.text)


NO_SOURCE = SourceText("", reads_rows=True)


class SourceTexts:
    def __init__(self, project: Project, secrets: Secrets) -> None:
        self._project = project
        self._secrets = secrets
        self._pivots = Pivots(project)

    def of_node(self, node: Node) -> SourceText:
        nodes = self._running_with(node)
        texts = [*_written_in(nodes), *self._called_by_dbt(node)]
        source = self._source(texts, any(map(_holds_rows, nodes)))
        if not self._pivots.reach(node):
            return source
        reads_rows = source.reads_rows or _LISTS_COLUMNS in source.text or _expects_any(node)
        return replace(source, reads_rows=reads_rows, meets_pivot=True)

    def of_project_hooks(self) -> SourceText:
        settings = [package.settings for package in self._project.packages.values()]
        return self._source(strings_in(settings, with_keys=False), holds_rows=False)

    def renders_rows(self, node: Node) -> bool:
        """Tell whether the node's compiled SQL may hold values from rows."""
        texts = [member.code for member in self._running_with(node)]
        if node.test:
            texts += strings_in(node.test.arguments, with_keys=False)
        code = self._definitions.joined_with("\n".join(texts))
        lists_values = _LISTS_COLUMNS in code and self._pivots.reach(node)
        return lists_values or bool(READS_ROWS.search(code))

    def _source(self, texts: Iterable[str], holds_rows: bool) -> SourceText:
        # Settings are rendered, so they may hold a secret. No piece of that must count as known.
        text = self._secrets.scrub(self._definitions.joined_with("\n".join(texts)))
        reads_rows = holds_rows or bool(READS_ROWS.search(text))
        return SourceText(
            text, reads_rows, self._project_words, self._dbt_fragments, secrets=self._secrets
        )

    def _running_with(self, node: Node) -> list[Node]:
        """Give the node, a unit test's model, and the parents that dbt renders into them."""
        nodes = self._project.nodes

        def rendered_parents(node_id: str) -> list[str]:
            child = node if node_id == node.id else nodes[node_id]
            parents = [nodes[parent_id] for parent_id in child.parents]
            return [each.id for each in parents if each.is_ephemeral or each.kind == "source"]

        starts = [node.id, *node.subjects] if node.kind == "unit_test" else [node.id]
        others = reachable(starts, rendered_parents) - {node.id}
        return [node, *(nodes[node_id] for node_id in sorted(others))]

    @cached_property
    def _definitions(self) -> Definitions:
        """The macros that are not dbt's, and the vars. To reach too many only hides more."""
        definitions = Definitions(self._project.user_macros)
        declared = [package.vars for package in self._project.packages.values()]
        for variables in (self._project.cli_vars, *declared):
            for name, value in variables.items():
                definitions.texts[str(name)] += strings_in(value, with_keys=False)
        return definitions

    def _called_by_dbt(self, node: Node) -> Iterator[str]:
        """Yield the code of the node's materialization, and the macros that replace dbt's own."""
        project = self._project
        builtin = {macro.dispatched_name for macro in self._dbt_macros}
        overriding = {project.name, *project.dispatch_order.get("dbt", ())}
        for macro in project.user_macros:
            materializes = macro.name.startswith(f"materialization_{node.materialized}_")
            overrides = macro.package in overriding and macro.dispatched_name in builtin
            if materializes or overrides or _STRATEGY.fullmatch(macro.name):
                yield macro.code

    @cached_property
    def _dbt_macros(self) -> list[Macro]:
        users = {macro.id for macro in self._project.user_macros}
        return [macro for macro in self._project.macros.values() if macro.id not in users]

    @cached_property
    def _project_words(self) -> Set[str]:
        texts: list[str] = []
        for node in self._project.nodes.values():
            texts += [node.name, *(column.name for column in node.columns)]
            if node.relation:
                texts += strings_in(vars(node.relation), with_keys=False)
            if node.language == "sql":
                texts.append(blanked(node.code, self._project.adapter, "string", "tag string"))
        text = "\n".join(texts)
        words_and_parts = words_in(text) | words_in(text.replace("_", " "))
        return {word for word in words_and_parts if not word[0].isdigit()}

    @cached_property
    def _dbt_fragments(self) -> Set[str]:
        code = "\n".join(macro.code for macro in self._dbt_macros)
        return {fragment for fragment in _fragments(code) if len(fragment.split()) > 2}


def _written_in(nodes: Iterable[Node]) -> Iterator[str]:
    values: list[object] = []
    for node in nodes:
        values += [node.code, node.config, node.constraints, node.test and node.test.arguments]
        values += [(column.name, column.data_type, column.constraints) for column in node.columns]
    return strings_in(values, with_keys=False)


def _holds_rows(node: Node) -> bool:
    """Tell whether a node gets rows into dbt's process without a query in a template."""
    loaded_by_plugin = "plugin" in node.meta or "plugin" in node.config
    is_table = node.kind == "seed" or loaded_by_plugin
    return is_table or node.language == "python" or not counts_rows(node)


def _expects_any(node: Node) -> bool:
    """Tell whether this is a unit test that names no columns, so that dbt shows them all."""
    if node.kind != "unit_test" or not node.test:
        return False
    rows = (node.test.arguments.get("expect") or {}).get("rows")
    return not (rows and isinstance(rows, list))


def _fragments(text: str) -> set[str]:
    """Give the pieces of fixed text that an error raised by this code could repeat."""
    pieces = set(map(str.strip, _FRAGMENT_END.split(text)))
    return {piece for piece in pieces if WORD.search(piece)}
