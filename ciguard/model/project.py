"""One side of a change (the base or the head) as plain data, free of dbt's classes.

Every path is relative to the repository's root, with forward slashes.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from ciguard.model.digest import digest

# An exposure is a Node only for the rules, and is never among a Project's `nodes`.
Kind = Literal["model", "seed", "snapshot", "source", "test", "unit_test", "function", "exposure"]
# What is in the SQL file of a Databricks metric view, and of a Snowflake semantic view.
SEMANTIC_LANGUAGES = {"metric_view": "yaml", "semantic_view": "ddl"}
TEST_KINDS = ("test", "unit_test")
_PLAIN_MATERIALIZATIONS = ("view", "table", "incremental", "materialized_view", "external")
_SETS_A_MASK = re.compile(
    r"\b((masking|row\s+access|rls)\s+policy|set\s+(mask|row\s+filter)|force\s+row\s+level)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Location:
    path: str
    line: int | None = None


@dataclass(frozen=True)
class Relation:
    database: str | None
    schema: str
    identifier: str
    # A source has its own `quoting`, and the adapter's defaults. With None, the project's holds.
    quoting: Mapping[str, bool] | None = field(
        default=None, compare=False, repr=False, kw_only=True
    )


class Ref(NamedTuple):
    """A call of `ref`, `source` or `function`."""

    function: str
    # The name, after the package or the source where one is given.
    arguments: tuple[str, ...]
    version: str | None = None

    @property
    def lookup_name(self) -> tuple[str, str]:
        """The function and the name that it looks up, without a package or a version."""
        if self.function == "source":
            return self.function, ".".join(self.arguments)
        return self.function, self.arguments[-1]


@dataclass(frozen=True)
class FileHash:
    """Two hashes of the content of a data file."""

    # This ignores only what cannot change the rows: a BOM, and the line endings between rows.
    exact: str
    # This ignores every line ending, since git may convert them on checkout.
    portable: str


@dataclass(frozen=True)
class Column:
    """A column as the YAML documents it."""

    name: str
    description: str = ""
    meta: Mapping[str, Any] = field(default_factory=dict)
    data_type: str | None = None
    quoted: bool = False
    constraints: tuple[Mapping[str, Any], ...] = ()
    tags: tuple[str, ...] = ()
    # What adapters add, such as BigQuery's `policy_tags`.
    extra: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class TestDetails:
    """What a data test or a unit test checks."""

    __test__ = False

    # The nodes whose own test this is. A singular test belongs to all that it refs.
    subjects: tuple[str, ...] = ()
    column: str | None = None
    # A generic test's macro, such as `unique` or `dbt_utils.recency`.
    generic: str | None = None
    # A generic test's arguments, or a unit test's `given`, `expect` and `overrides`.
    arguments: Mapping[str, Any] = field(default_factory=dict)
    # The nodes that a unit test mocks. dbt reads their columns, so they must exist.
    inputs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Node:
    id: str
    kind: Kind
    # As people say it: `orders`, `orders.v2`, or `raw.orders` for a source. Where another package
    # has a node of that name, its own package comes first: `crm.orders`.
    name: str
    package: str
    path: str
    # The YAML file that has this node's entry.
    yaml_path: str | None = None
    # The node is the user's own code, and not a third-party package's.
    owned: bool = True
    language: str = "sql"
    code: str = ""
    config: Mapping[str, Any] = field(default_factory=dict)
    relation: Relation | None = None
    # A source that names a seed's or a model's relation has that node as its parent. So has a
    # model that names it or looks it up through `target.schema`.
    parents: tuple[str, ...] = ()
    version: str | None = None
    description: str = ""
    columns: tuple[Column, ...] = ()
    # This merges both spellings, `meta` and `config.meta`.
    meta: Mapping[str, Any] = field(default_factory=dict)
    tags: tuple[str, ...] = ()
    constraints: tuple[Mapping[str, Any], ...] = ()
    test: TestDetails | None = None
    # The node is a source for which a threshold of freshness is set.
    has_freshness: bool = False
    fqn: tuple[str, ...] = ()
    # This hashes the user's whole file but for its line endings. `code` would not do, since it
    # lacks the blank space around it.
    text_hash: str = ""
    # The line of its file on which `code` starts.
    first_line: int = field(default=1, compare=False)
    # Its YAML entry as written, Jinja and all. A source's has its own table under `table`.
    entry: Mapping[str, Any] = field(default_factory=dict)
    # What only some kinds have: `latest_version`, `external`, a function's `arguments`...
    properties: Mapping[str, Any] = field(default_factory=dict)
    # Ids of the macros that dbt saw it call while parsing.
    macros: tuple[str, ...] = ()
    # The repository's data files that it loads or names, by path.
    files: Mapping[str, FileHash] = field(default_factory=dict)
    # The calls of `ref` that dbt saw while parsing, those with a computed name too.
    refs: tuple[Ref, ...] = ()
    # The YAML entries of the metrics that it reads, by id.
    metrics: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # `name` starts with the package.
    qualified: bool = False

    @property
    def short_name(self) -> str:
        """The name without its package."""
        if self.qualified:
            return self.name.removeprefix(f"{self.package}.")
        return self.name

    @property
    def declared_name(self) -> str:
        """The name as `ref` and the YAML have it: without its package or its version."""
        if self.version:
            return self.short_name.removesuffix(f".v{self.version}")
        return self.short_name

    @property
    def is_test(self) -> bool:
        return self.kind in TEST_KINDS

    @property
    def subjects(self) -> tuple[str, ...]:
        """The ids of the nodes whose own test this is. A node that is no test has none."""
        return self.test.subjects if self.test else ()

    @property
    def main_subject(self) -> str | None:
        """The id of the node that a finding about this test is filed under."""
        return next(iter(self.subjects or self.parents), None)

    @property
    def has_own_sql_file(self) -> bool:
        """Whether the node is written in a SQL file of the user's own."""
        return self.owned and self.language == "sql" and self.path.lower().endswith(".sql")

    @property
    def materialized(self) -> str:
        return str(self.config.get("materialized", ""))

    @property
    def is_ephemeral(self) -> bool:
        return self.materialized == "ephemeral"

    @property
    def is_semantic(self) -> bool:
        """Whether the node is a view that defines measures, and so is no query."""
        return self.materialized in SEMANTIC_LANGUAGES

    @property
    def has_rows(self) -> bool:
        """Whether a build of the node leaves a table or a view."""
        return self.kind in ("model", "seed", "snapshot") and not self.is_ephemeral

    @property
    def reads_outside(self) -> bool:
        """Whether its rows can change while the repository stays the same."""
        return not self.parents and self.kind in ("source", "model")

    @property
    def keeps_rows(self) -> bool:
        """Whether a run adds to the table that the last run left, instead of replacing it."""
        return self.kind == "snapshot" or self.materialized == "incremental"

    @property
    def is_masked(self) -> bool:
        """Whether a policy may hide some of its rows or values from the role that reads it."""
        if self.config.get("row_filter") or self.config.get("row_access_policy"):
            return True
        for column in self.columns:
            # The package dbt_snow_mask takes its policies from `meta`.
            if column.extra.get("column_mask") or column.meta.get("masking_policy"):
                return True
        return any(_SETS_A_MASK.search(hook["sql"]) for hook in self.config.get("post-hook", ()))

    @property
    def is_streaming(self) -> bool:
        return self.materialized == "streaming_table"

    @property
    def is_microbatch(self) -> bool:
        strategy = self.config.get("incremental_strategy")
        return self.materialized == "incremental" and strategy == "microbatch"

    @property
    def is_empty(self) -> bool:
        """Whether this is a model with an empty file, which dbt passes over without a word."""
        return self.kind == "model" and not self.code.strip()


@dataclass(frozen=True)
class Macro:
    id: str
    name: str
    package: str
    code: str
    # The repository's data files that it names, by path.
    files: Mapping[str, FileHash] = field(default_factory=dict)
    # Only the user's own macros have one.
    path: str | None = field(default=None, compare=False)

    @property
    def dispatched_name(self) -> str:
        """Its name without an adapter's prefix, such as `postgres__`."""
        return self.name.rpartition("__")[2]


@dataclass(frozen=True)
class Package:
    """The root project, an installed package, or one that comes with dbt or its adapter."""

    name: str
    origin: Literal["own", "third-party", "dbt"]
    # The parts of its dbt_project.yml that bear on results, as written.
    settings: Mapping[str, Any] = field(default_factory=dict)
    vars: Mapping[str, Any] = field(default_factory=dict)
    # The repository's data files that its on-run-start names, by path.
    files: Mapping[str, FileHash] = field(default_factory=dict)


@dataclass(frozen=True)
class Exposure:
    id: str
    name: str
    type: str
    owner: str | None
    parents: tuple[str, ...]
    # This holds what the rules ask of anything in a project, such as its file and its `meta`.
    node: Node | None = None


@dataclass(frozen=True)
class SemanticModel:
    id: str
    name: str
    path: str
    model: str
    # The SQL of each entity, dimension and measure: its `expr`, else its name.
    expressions: tuple[str, ...]


@dataclass(frozen=True)
class Expressions:
    """The SQL about a node that only other jobs run: a semantic model, or a source's freshness."""

    id: str
    # Such as "the semantic model orders".
    title: str
    path: str
    node: str
    # In each, `{{ this }}` stands for the node.
    queries: tuple[str, ...]

    @property
    def key(self) -> str:
        return digest(self.queries)


@dataclass(frozen=True)
class Project:
    name: str
    # The folder of dbt_project.yml; empty when it is the repository's root.
    directory: str
    adapter: str
    target: str
    dbt_version: tuple[int, int]
    nodes: Mapping[str, Node]
    # The keys are ids. Where several files define one id, the others are under `id:path`.
    disabled: Mapping[str, Node] = field(default_factory=dict)
    exposures: tuple[Exposure, ...] = ()
    semantic_models: tuple[SemanticModel, ...] = ()
    expressions: Mapping[str, Expressions] = field(default_factory=dict)
    # The text of each property file of the user's own code, by path.
    yaml_files: Mapping[str, str] = field(default_factory=dict)
    # The code of each of the user's own analyses, by id.
    analyses: Mapping[str, str] = field(default_factory=dict)
    macros: Mapping[str, Macro] = field(default_factory=dict)
    # The keys are names. dbt's own packages come in the order in which it searches them.
    packages: Mapping[str, Package] = field(default_factory=dict)
    # What `adapter.dispatch` tries: prefixes, and the packages for each namespace.
    dispatch_prefixes: tuple[str, ...] = ("default",)
    dispatch_order: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    cli_vars: Mapping[str, Any] = field(default_factory=dict)
    # The data files that each var's value names.
    var_files: Mapping[str, Mapping[str, FileHash]] = field(default_factory=dict)
    # A hash of each environment variable that the project names; never the value.
    env_vars: Mapping[str, str] = field(default_factory=dict)
    # YAML entries as written of what is no node but is in dbt's `graph`: metrics, groups...
    other_entries: tuple[Mapping[str, Any], ...] = ()
    # The repository's dbt-duckdb plugins and the files that they import or open, by path.
    plugin_files: Mapping[str, FileHash] = field(default_factory=dict)
    # The types of constraint that the warehouse enforces, as its adapter says.
    enforced_constraints: tuple[str, ...] = ()

    @cached_property
    def children(self) -> Mapping[str, list[str]]:
        """The ids of each node's children, tests included."""
        children: dict[str, list[str]] = {node_id: [] for node_id in self.nodes}
        for node in self.nodes.values():
            for parent in node.parents:
                children.setdefault(parent, []).append(node.id)
        return children

    @cached_property
    def user_macros(self) -> list[Macro]:
        """The macros of the project and of its packages, without those that come with dbt."""
        dbts = {name for name, package in self.packages.items() if package.origin == "dbt"}
        return [macro for macro in self.macros.values() if macro.package not in dbts]

    @cached_property
    def diverted_tests(self) -> Mapping[str, list[Node]]:
        """The tests that dbt runs on a namesake, by the node in whose YAML they stand."""
        tests: dict[str, list[Node]] = {}
        for node in self.nodes.values():
            for subject in node.subjects:
                if subject in self.nodes and subject not in node.parents:
                    tests.setdefault(subject, []).append(node)
        return tests

    def tests_of(self, node_id: str) -> Iterator[Node]:
        """The enabled tests that are this node's own."""
        for child_id in self.children.get(node_id, ()):
            child = self.nodes[child_id]
            if node_id in child.subjects:
                yield child


def same_as_view(node: Node) -> bool:
    """Whether a view of its SQL has its true columns. Such a view costs nothing to build."""
    config = node.config
    return (
        node.kind == "model"
        and node.language == "sql"
        and node.materialized in _PLAIN_MATERIALIZATIONS
        and not any(config.get(key) for key in ("sql_header", "pre-hook", "pre_hook"))
        and not (config.get("contract") or {}).get("enforced")
        and not re.search(r"alter|column", str(config.get("post-hook") or ""), re.IGNORECASE)
    )
