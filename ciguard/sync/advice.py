"""What lineage tells `ciguard docs`: renames, descriptions to inherit, and marks to add."""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace

from ciguard.columns.drift import Drift, drift_of
from ciguard.columns.lineage import derive, to_lineage
from ciguard.columns.names import listed_columns, spellings
from ciguard.columns.renames import renames_by_formula
from ciguard.columns.sensitivity import Flow
from ciguard.columns.values import Value
from ciguard.model.dialects import column_key
from ciguard.model.facts import Facts, Lineage
from ciguard.model.graph import parents_first
from ciguard.model.project import Column, Node, Project
from ciguard.model.report import Finding
from ciguard.yaml.positions import Positions

# This tells something of a rule, for a node or for the given column of it.
RuleTest = Callable[[Node, str, str | None], bool]


@dataclass(frozen=True)
class Policy:
    """What the user's settings and flags ask of `ciguard docs`."""

    sensitive_key: str
    waived: RuleTest
    # Stale columns are removed even if they hold a description, a test or a comment.
    prune: bool = False
    one_file_per_model: Callable[[Node], bool] = lambda _: False
    # This tells whether a problem is among those to be mended.
    counts: RuleTest = lambda *_: True
    # Every column of these nodes is listed, with its `data_type`.
    typed: Set[str] = frozenset()


def among(findings: Iterable[Finding]) -> RuleTest:
    """A test for whether a problem is one of these findings."""
    found = {(finding.node, finding.rule, finding.column) for finding in findings}
    return lambda node, rule, column: (node.id, rule, column) in found


@dataclass
class Advice:
    """What to do to one node's entry. Columns have the warehouse's names, stale ones the YAML's."""

    drift: Drift
    # This maps a stale column to the built one that it has become.
    renames: dict[str, str] = field(default_factory=dict)
    # The descriptions that columns inherit, as they are to be written, Jinja and all.
    descriptions: dict[str, str] = field(default_factory=dict)
    # These columns are derived from a sensitive one and are not marked.
    to_mark: set[str] = field(default_factory=set)
    # The built type of each column, as it is to be written.
    types: dict[str, str] = field(default_factory=dict)
    # Another version of the model has these listed columns, or renames them in another way.
    needed_elsewhere: set[str] = field(default_factory=set)
    # Another version builds these listed columns with another type, or may.
    typed_elsewhere: set[str] = field(default_factory=set)

    @property
    def listed_types(self) -> dict[str, str]:
        return {column.name: self.types[name] for name, column in self.drift.listed.items()}

    def heed(self, version: Node, theirs: "Advice") -> None:
        """Takes note of what a version that shares the entry still needs of it."""
        stale = {column.name for column in theirs.drift.stale}
        own_types, their_types = self.listed_types, theirs.listed_types
        for name in (column.name for column in version.columns):
            if name not in stale or theirs.renames.get(name) != self.renames.get(name):
                self.needed_elsewhere.add(name)
            if their_types.get(name) != own_types.get(name):
                self.typed_elsewhere.add(name)


def advise(project: Project, facts: Facts, ids: Set[str], policy: Policy) -> dict[str, Advice]:
    """The advice for each node among `ids` whose columns are known, parents first."""
    adviser = _Adviser(project, facts, policy)
    for node_id in parents_first(project, facts.columns.keys() & project.nodes.keys()):
        adviser.study(project.nodes[node_id])
    # Marks go with a renamed column, so the flow is followed as it will be after the renames.
    after = replace(project, nodes={**project.nodes, **adviser.renamed_nodes})
    flow = Flow(after, policy.sensitive_key, adviser.lineage.get)
    wanted = {node_id: advice for node_id, advice in adviser.advice.items() if node_id in ids}
    versions = defaultdict(list)
    for node in (*project.nodes.values(), *project.disabled.values()):
        if node.version:
            versions[node.package, node.declared_name].append(node)
    for node_id, advice in wanted.items():
        advice.to_mark = set(flow.unmarked.get(node_id, ()))
        node = project.nodes[node_id]
        for version in versions[node.package, node.declared_name]:
            advice.heed(version, wanted.get(version.id) or Advice(Drift({}, [], [], [])))
    return wanted


def as_template(text: str) -> str:
    """Fences a text that has Jinja's brackets, since dbt renders the strings in its YAML."""
    if any(bracket in text for bracket in ("{{", "{%", "{#")):
        return "{% raw %}" + text + "{% endraw %}"
    return text


def _type_as_written(built_type: str) -> str:
    """A type in lower case, unless it quotes a field's name or an enum's labels."""
    if any(quote in built_type for quote in "'\"`"):
        return as_template(built_type)
    return built_type.lower()


class _Adviser:
    """Studies one node after another. Parents must come before their children."""

    def __init__(self, project: Project, facts: Facts, policy: Policy) -> None:
        self._project = project
        self._facts = facts
        self._policy = policy
        self._positions = Positions(project)
        # The new name of each renamed column, by its node and its name in the base.
        self._new_names: dict[tuple[str, str], str] = {}
        self._listed: dict[str, dict[str, Column]] = {}
        self.advice: dict[str, Advice] = {}
        self.lineage: dict[str, Lineage] = {}
        # The nodes as they will be when their YAML has followed the renames.
        self.renamed_nodes: dict[str, Node] = {}

    def study(self, node: Node) -> None:
        facts, adapter = self._facts, self._project.adapter
        built = facts.columns[node.id]
        advice = Advice(drift_of(adapter, node, built))
        advice.types = {column.name: _type_as_written(column.type) for column in built}
        self.advice[node.id] = advice
        if node.language != "sql" or node.id not in facts.compiled:
            return
        is_snapshot = node.kind == "snapshot"
        compiled = facts.compiled[node.id]
        values = derive(adapter, compiled, built, facts.columns, is_snapshot=is_snapshot)
        self.lineage[node.id] = to_lineage(values)
        advice.renames = self._renames(node, advice.drift, values)
        self.renamed_nodes[node.id] = _with_renamed_columns(node, advice.renames)
        for name, value in values.items():
            # A column that is passed through inherits a description that all its origins agree on.
            if value.unchanged:
                texts = {self._description(*origin) for origin in value.origins}
                if len(texts) == 1:
                    advice.descriptions[name] = texts.pop()

    def _renames(self, node: Node, drift: Drift, values: Mapping[str, Value]) -> dict[str, str]:
        """The new name of each stale column that is known to have been renamed.

        A column was renamed if the base computed it in the same way under its old name. One that
        the base does not have either was renamed earlier if it is a parent's column that now passes
        through under another name.
        """
        base_values = self._base_values(node)
        since_base = renames_by_formula(base_values, values)
        for old, new in since_base.items():
            self._new_names[node.id, old] = new

        unlisted = {column.name for column in drift.unlisted}
        candidates = list(since_base.items())
        explained = set(since_base.values())
        for name, value in values.items():
            if value.unchanged and name in unlisted and name not in explained:
                parents_names = {column for _, column in value.origins}
                candidates += [(old, name) for old in parents_names if old not in base_values]

        adapter = self._project.adapter
        new_names_by_key = defaultdict(list)
        for old, new in candidates:
            new_names_by_key[column_key(adapter, old, True)].append(new)
        renames: dict[str, str] = {}
        for stale in drift.stale:
            new_names: list[str] = []
            for key in set(spellings(adapter, stale.name, stale.quoted)):
                new_names += new_names_by_key[key]
            if len(new_names) != 1:
                continue
            [new] = new_names
            if new in unlisted and not self._policy.waived(node, "column-stale", stale.name):
                renames[stale.name] = new
                unlisted.remove(new)
        return renames

    def _base_values(self, node: Node) -> dict[str, Value]:
        """The values of the base's columns. There are none if they are unknown or as the head's."""
        facts = self._facts
        if node.id not in facts.base_compiled or node.id not in facts.base_columns:
            return {}
        if facts.base_columns[node.id] == facts.columns[node.id]:
            return {}
        return derive(
            self._project.adapter,
            facts.base_compiled[node.id],
            facts.base_columns[node.id],
            ChainMap(facts.base_columns, facts.columns),
            renames=self._new_names,
        )

    def _description(self, node_id: str, name: str) -> str:
        """A column's own description, or else the one that it inherits."""
        node = self._project.nodes.get(node_id)
        if node is None:
            return ""
        column = self._listed_columns(node).get(column_key(self._project.adapter, name, True))
        if column and column.description.strip():
            return self._as_written(node, column)
        if node.kind == "source" and node.parents:
            return self._description(node.parents[0], name)
        if node_id in self.advice:
            return self.advice[node_id].descriptions.get(name, "")
        return ""

    def _listed_columns(self, node: Node) -> dict[str, Column]:
        """A node's columns as its YAML has them now, by the keys of their names after renames."""
        if node.id not in self._listed:
            renamed = self.renamed_nodes.get(node.id, node)
            new_names = [column.name for column in renamed.columns]
            originals = dict(zip(new_names, node.columns, strict=True))
            listed = listed_columns(self._project.adapter, renamed)
            self._listed[node.id] = {key: originals[column.name] for key, column in listed.items()}
        return self._listed[node.id]

    def _as_written(self, node: Node, column: Column) -> str:
        """A column's description before dbt rendered it, so that a doc block stays a doc block."""
        entry = self._positions.file(node.yaml_path or node.path).entry(node)
        if entry and column.name in entry.columns:
            written = entry.columns[column.name].part.text("description")
            if written:
                return written.strip()
        return as_template(column.description).strip()


def _with_renamed_columns(node: Node, renames: Mapping[str, str]) -> Node:
    columns = []
    for column in node.columns:
        new_name = renames.get(column.name)
        columns.append(replace(column, name=new_name, quoted=True) if new_name else column)
    return replace(node, columns=tuple(columns))
