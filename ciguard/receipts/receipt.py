"""What a run learned of one node, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ciguard.model.diff import Diff
from ciguard.model.facts import Columns, Likeness, Lineage
from ciguard.model.gaps import Gap
from ciguard.model.report import Severity


@dataclass(frozen=True)
class Remark:
    """A finding that did not fail the run. Its message is left out, as it may quote rows."""

    rule: str
    severity: Severity
    column: str | None = None
    test: str | None = None
    # How many rows a test found, if it found no other rows than on the base.
    old_rows: int | None = None


@dataclass(frozen=True)
class Shape:
    """What is known of a node's output, on one side of the change."""

    columns: Columns | None = None
    lineage: Lineage | None = None


@dataclass(frozen=True)
class Receipt:
    """What a run learned of one node."""

    node: str
    key: str
    # Only the branch on which the receipt was written may delete it.
    branch: str | None = None
    # This is a hash of --vars. A run with other vars is a run of other SQL.
    vars: str | None = None
    # This is false when the node was only looked at, for its columns or their lineage.
    passed: bool = True
    # This is false when the run was cut off before it read the columns. Then only its tests count.
    finished: bool = True
    # The key of each test of this node that passed with it.
    tests: Mapping[str, str] = field(default_factory=dict)
    # The key of each parent, to tell later which of them changed.
    parents: Mapping[str, str] = field(default_factory=dict)
    head: Shape = Shape()
    # The node had this key on the base that `base` describes. A new node has none.
    base_key: str | None = None
    base: Shape = Shape()
    # Where it has unnamed columns: the names in the YAML that the run knew to be none of them.
    absent: tuple[str, ...] = ()
    # The keys of the semantic models and freshness checks whose SQL ran on it.
    expressions: tuple[str, ...] = ()
    remarks: tuple[Remark, ...] = ()
    # What the run left out for the node, for its tests or of the whole project's hooks.
    gaps: tuple[Gap, ...] = ()
    # The receipt holds only while each of these nodes has this key on the base.
    base_alone: Mapping[str, str] = field(default_factory=dict)
    # The node was not built, since its parents came out as on the base.
    spared: bool = False
    # How its rows differed from those of the base that `base_key` names.
    diff: Diff | None = None
    # It is None where the run compared no data.
    likeness: Likeness | None = None
    # What its rehearsal found that production needs. It is None in a receipt of format 1.
    deploy: Mapping[str, Any] | None = None
    # This is the setting `rehearse` of the run.
    rehearse: bool = True
    # Where its next run may not give what a fresh build gives: the keys of the nodes and tests
    # below it that were tried on that run. Formats 1 and 2 do not say.
    readers: tuple[str, ...] | None = None
