"""What a run has learned of each node's deploy, and the section that is made of it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

from ciguard.deploy.command import refresh_commands
from ciguard.deploy.relations import Relations, relation_name
from ciguard.model.deploy import Cure, Deploy, LeftBehind
from ciguard.model.facts import Facts
from ciguard.model.graph import in_order
from ciguard.model.plan import Change
from ciguard.model.restoring import restore

OldResult = Literal["pass", "fail", "error"]
Harm = Literal[
    "run fails",
    "test fails",
    "child fails",
    "fails on the base",
    "column missing",
    "column kept",
    "column lost",
    "column emptied",
    "old type",
    "columns swapped",
    "old query",
    "old rows",
    "rows missing",
]


@dataclass(frozen=True)
class Break:
    """One thing that goes wrong when a node runs over its old relation. It holds only names."""

    harm: Harm
    # This is None where the node goes wrong over a new relation of its own too.
    cure: Cure | None
    column: str | None = None
    # The name of the test or the child that fails, or the type that the column keeps.
    detail: str | None = None


@dataclass(frozen=True)
class OldTest:
    """How the base's form of a weakened test does on the head."""

    # This is the test's id in the base.
    test: str
    result: OldResult


@dataclass(frozen=True)
class NodeDeploy:
    """An entry of `Facts.deploy`, which a receipt keeps as it is."""

    breaks: tuple[Break, ...] = ()
    old_tests: tuple[OldTest, ...] = ()
    # Its next run may not give what a fresh build gives, so what reads it must be tried on that.
    is_unlike_fresh: bool = False

    @classmethod
    def of(cls, stored: Mapping[str, Any] | None) -> "NodeDeploy":
        entry: NodeDeploy = restore(cls, stored or {})
        return entry

    def result_of(self, test_id: str) -> OldResult | None:
        return next((old.result for old in self.old_tests if old.test == test_id), None)

    def stored(self) -> dict[str, Any]:
        stored = {}
        for name, value in asdict(self).items():
            if value:
                stored[name] = list(value) if isinstance(value, tuple) else value
        return stored


def after_the_merge(change: Change, facts: Facts) -> Deploy:
    """A waiver sets a finding aside, but production needs the same with or without it."""
    relations, places = Relations(change), facts.production_places
    histories = sorted(relations.histories(places), key=lambda history: history.node)
    protected = {history.node: history for history in histories if history.protected}
    cures: dict[str, set[Cure | None]] = defaultdict(set)
    for node_id, stored in facts.deploy.items():
        cures[node_id].update(broken.cure for broken in NodeDeploy.of(stored).breaks)
    for history in protected.values():
        if heir := history.successor or history.replaced_by:
            cures[heir].add("migration")
    to_refresh, to_migrate = [], []
    for node_id in in_order(change.head, cures):
        if "migration" in cures[node_id]:
            to_migrate.append(node_id)
        elif "full refresh" in cures[node_id]:
            to_refresh.append(node_id)
    left_behind = []
    for move in relations.moves():
        old = move.old
        if old.id not in protected:
            left_behind.append(LeftBehind(old.id, relation_name(old, places.get(old.id))))
    named = {left.node for left in left_behind} | {history.node for history in histories}
    commands = refresh_commands(change, facts, to_refresh)
    return Deploy(
        full_refresh=tuple(to_refresh),
        left_behind=tuple(sorted(left_behind, key=lambda left: left.node)),
        command=commands.refresh,
        migration=tuple(to_migrate),
        target=None if named <= places.keys() else change.head.target,
        run_first=commands.run_first,
        histories=tuple(histories),
    )
