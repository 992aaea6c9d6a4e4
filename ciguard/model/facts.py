"""All that a run learns. It comes from the warehouse (`check`) or from receipts (`verify`)."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ciguard.model.diff import Diff, DiffCost
from ciguard.model.gaps import Gap
from ciguard.model.project import Relation
from ciguard.model.report import Finding, Result

# How a node of the head is known to relate to the base's, which decides what its children need:
#   exact      it has exactly the same rows, so its children may be spared
#   close      it counts as identical, but all below it is built and compared
#   different  its children are built and compared
#   unknown    it was not compared, so no child can be called identical
Likeness = Literal["exact", "close", "different", "unknown"]


@dataclass(frozen=True)
class BuiltColumn:
    """A column as the warehouse has it."""

    name: str
    type: str
    # For a struct's field, the dotted name of the struct. `name` is then dotted too.
    parent: str | None = None


Columns = tuple[BuiltColumn, ...]


@dataclass(frozen=True)
class TableRule:
    """An index or a constraint as the warehouse has it, without its name."""

    # Such as `unique index` or `primary key`.
    kind: str
    columns: str
    # This may hold literals, so it is only compared.
    definition: str


@dataclass(frozen=True)
class CompiledModel:
    sql: str
    # Where the SQL reads each parent. An ephemeral parent is a CTE named as the identifier.
    parents: Mapping[str, Relation]


@dataclass(frozen=True)
class Origin:
    """A parent's column that a column is derived from."""

    node: str
    column: str
    # The values are passed through as they are, perhaps under another name.
    unchanged: bool = False


# A lineage gives the origins of each column, by its name. None means that they are unknown, and
# an empty tuple that the column is derived from no parent's values.
Lineage = Mapping[str, tuple[Origin, ...] | None]


@dataclass(frozen=True)
class LintViolation:
    node: str
    path: str
    line: int
    code: str
    description: str
    # The base has this line too.
    old: bool
    # The project has sqlfluff settings of its own.
    configured: bool
    # `ciguard format` mends it.
    formattable: bool
    # The project's sqlfluff settings list this rule under `warnings`.
    warning: bool = False


@dataclass(frozen=True)
class Caveats:
    """What a run's parses had to do without."""

    # Why there is no base to compare with.
    base_problem: str | None = None
    # The profile was missing or incomplete, and a stand-in took its place.
    stand_in: bool = False
    # The variables that were not set, and got a placeholder.
    placeholders: tuple[str, ...] = ()
    # Sentences on a dbt that is untested or not the project's, and on selectors that match nothing.
    about_dbt: tuple[str, ...] = ()


@dataclass
class Facts:
    """What one step, or all the steps so far, have learned.

    Every key is the id of a node of the head, even for facts about the base. A node that is absent
    is one of which that fact is not known.
    """

    results: dict[str, Result] = field(default_factory=dict)
    # Unchanged nodes that were built because another needs them, with that one's name.
    parents: dict[str, str] = field(default_factory=dict)
    # Findings of the rules that always count, before waivers and severity settings.
    failures: list[Finding] = field(default_factory=list)
    columns: dict[str, Columns] = field(default_factory=dict)
    base_columns: dict[str, Columns] = field(default_factory=dict)
    diffs: dict[str, Diff] = field(default_factory=dict)
    likeness: dict[str, Likeness] = field(default_factory=dict)
    # Under --sample, the names of the inputs of which only a window was read.
    sampled: set[str] = field(default_factory=set)
    # The nodes that needed no build. One that a child needed has been built as any parent is.
    spared: set[str] = field(default_factory=set)
    # The nodes that are identical in all the columns that `--except` does not name.
    otherwise_same: set[str] = field(default_factory=set)
    # The nodes that `--expect-same` has shown to be the same. They answer for no old debt.
    proved_same: set[str] = field(default_factory=set)
    # How many rows each test found that fails on the base too, and has no new failing row.
    old_failures: dict[str, int] = field(default_factory=dict)
    # The keys of the semantic models and freshness checks whose SQL runs on each node.
    sound_expressions: dict[str, set[str]] = field(default_factory=dict)
    # There is at most one, which covers the whole run.
    diff_costs: list[DiffCost] = field(default_factory=list)
    # The nodes whose rehearsal was run, or is switched off.
    rehearsed: set[str] = field(default_factory=set)
    # What production needs of a node, as its receipt keeps it.
    deploy: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    # Where production has the nodes whose relation is left behind, by the base's id.
    production_places: dict[str, Relation] = field(default_factory=dict)
    compiled: dict[str, CompiledModel] = field(default_factory=dict)
    base_compiled: dict[str, CompiledModel] = field(default_factory=dict)
    lineage: dict[str, Lineage] = field(default_factory=dict)
    base_lineage: dict[str, Lineage] = field(default_factory=dict)
    lint: list[LintViolation] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    bytes_billed: dict[str, int] = field(default_factory=dict)
    unchecked: list[Gap] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    def add(self, learned: "Facts") -> None:
        """Take in what a step has learned. Of two entries for one node, the later counts."""
        for name, added in vars(learned).items():
            known = getattr(self, name)
            if isinstance(known, list):
                known.extend(added)
            else:
                known.update(added)
