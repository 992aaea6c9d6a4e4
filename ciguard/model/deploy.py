"""What production needs once the change has merged."""

from dataclasses import dataclass
from typing import Literal

Cure = Literal["full refresh", "migration"]


@dataclass(frozen=True)
class LeftBehind:
    """A relation that stays in production although no node builds it any more."""

    node: str
    relation: str


@dataclass(frozen=True)
class History:
    """The rows that a table has gathered over many runs, and that no node carries on."""

    node: str
    relation: str
    # It is a snapshot's, or that of a model with `full_refresh: false`, and must never be lost.
    protected: bool
    # The id of the node that takes over in another table, and so starts without these rows.
    successor: str | None = None
    # The id of the node whose next run replaces the table.
    replaced_by: str | None = None


@dataclass(frozen=True)
class Deploy:
    # The ids of the nodes that need a full refresh.
    full_refresh: tuple[str, ...] = ()
    left_behind: tuple[LeftBehind, ...] = ()
    # The shell command that makes the full refresh.
    command: str | None = None
    # The ids of the nodes whose old relation no full refresh can or may replace.
    migration: tuple[str, ...] = ()
    # The target whose names `left_behind` has, where production's own are not known.
    target: str | None = None
    # What must run before `command`, where that reads new columns of a node that it may not touch.
    run_first: str | None = None
    # A protected one is never in `left_behind`, which lists what may be dropped.
    histories: tuple[History, ...] = ()
