"""What a change affects, as plain data. `ciguard.selection` works it out."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property

from ciguard.model.gaps import Gap
from ciguard.model.project import Project
from ciguard.model.reasons import Reason
from ciguard.model.report import Action, Removed


@dataclass(frozen=True)
class PlannedNode:
    id: str
    action: Action
    reasons: tuple[Reason, ...]
    # The affected parents through which the change arrives.
    via: tuple[str, ...] = ()
    # Its own inputs differ from the base's, or it is new: it is not merely downstream.
    changed: bool = False


@dataclass(frozen=True)
class Plan:
    # What to build (tests too) and what to review, parents before children.
    nodes: Mapping[str, PlannedNode] = field(default_factory=dict)
    # The base's id of each head node, across renames. A new node is absent.
    base_ids: Mapping[str, str] = field(default_factory=dict)
    # Nodes whose own canonical code differs, apart from config() and renamed refs.
    edited: frozenset[str] = frozenset()
    # Planned nodes whose query may give other rows: through its code, macros, vars or files.
    requeried: frozenset[str] = frozenset()
    # Planned nodes whose config, relation, materialization or contract differs from the base's,
    # or that are renamed. Equal rows do not prove that their children come out the same.
    reconfigured: frozenset[str] = frozenset()
    # The nodes that are built although the change cannot alter their result.
    unaffected: frozenset[str] = frozenset()
    # Something differs that bears on every node, such as `on-run-start` or a plugin.
    prepares_differently: bool = False
    # The nodes that the command line names.
    named: frozenset[str] = frozenset()
    # What `--except` lets differ: nodes of either side, and each node's columns in lower case.
    excepted: frozenset[str] = frozenset()
    excepted_columns: Mapping[str, Set[str]] = field(default_factory=dict)
    # Affected nodes that model names, --exclude or --depth kept out of `nodes`.
    left_out: frozenset[str] = frozenset()
    # Why each of those would have been planned. Their edits still reach what is.
    unplanned: Mapping[str, PlannedNode] = field(default_factory=dict)
    # The planned nodes and their ancestors that may read rows while they compile, on either side.
    querying: Set[str] = frozenset()
    # Every planned node of the head has a fingerprint here, and so have all its ancestors.
    fingerprints: Mapping[str, str] = field(default_factory=dict)
    # Third parties' nodes that read `graph`, but that no change to it rebuilds.
    ignoring_graph: frozenset[str] = frozenset()
    removed: tuple[Removed, ...] = ()
    # Ids of the exposures downstream of what is built or removed.
    exposures: tuple[str, ...] = ()
    unchecked: tuple[Gap, ...] = ()

    @property
    def to_build(self) -> list[str]:
        return [planned.id for planned in self.nodes.values() if planned.action == "build"]

    @cached_property
    def head_ids(self) -> Mapping[str, str]:
        """The head's id of each base node, across renames. A removed node is absent."""
        return {base_id: head_id for head_id, base_id in self.base_ids.items()}


@dataclass(frozen=True)
class Change:
    """Both sides and the plan between them."""

    head: Project
    # The base is None where everything counts as new: with --all, or where it does not parse.
    base: Project | None
    plan: Plan
