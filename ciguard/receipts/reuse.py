"""The record that the sandbox of `check --keep` holds, and which of its entries may be reused.

Where in doubt, a node is built again.
"""

import base64
import json
import zlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Set
from dataclasses import asdict, dataclass, field
from functools import cache, cached_property

from ciguard.deploy.in_place import defines_more
from ciguard.deploy.relations import STORED_QUERIES, is_updated_in_place
from ciguard.diff.options import diff_options
from ciguard.model.digest import digest
from ciguard.model.gaps import Gap
from ciguard.model.graph import ancestors_first, reachable, with_ancestors
from ciguard.model.plan import Change
from ciguard.model.project import Node, Project
from ciguard.model.report import Finding
from ciguard.model.restoring import restore
from ciguard.receipts import format as receipt_format
from ciguard.receipts.coverage import Coverage, Needs
from ciguard.receipts.receipt import Receipt
from ciguard.selection.fingerprints import Fingerprints, ResolvedInputs
from ciguard.selection.same_tests import same_test

FORMAT = 1
_MAX_BYTES = 200_000_000
# A warehouse may refresh a stored query by itself.
_MAY_BE_LIVE = ("view", *STORED_QUERIES)


@dataclass(frozen=True)
class Entry:
    """What the sandbox has of one node, and what a committed receipt would leave out."""

    # A hash of the node on both sides, and of all that decides how it is checked.
    stamp: str
    # When the oldest of the tables that it stems from was built, in seconds since 1970.
    since: float
    has_table: bool = False
    has_base_table: bool = False
    # The base's version is a table even if it is written as a view.
    is_base_stored: bool = False
    is_unsparable: bool = False
    # It is the same as on the base, but for the columns that `--except` names.
    is_otherwise_same: bool = False
    # For a parent, the name of the node that needed it.
    needed_by: str | None = None
    findings: tuple[Finding, ...] = ()
    # How many rows a test has found, if it finds the same on the base.
    old_rows: int | None = None
    sql: str | None = None
    base_sql: str | None = None

    @property
    def has_tables(self) -> bool:
        return self.has_table or self.has_base_table


@dataclass(frozen=True)
class Record:
    # By the head's id, or the base's for a node that the head lacks.
    entries: Mapping[str, Entry] = field(default_factory=dict)
    receipts: tuple[Receipt, ...] = ()
    gaps: tuple[Gap, ...] = ()


def encode(record: Record) -> str:
    document = {
        "format": [FORMAT, receipt_format.FORMAT],
        "entries": {node_id: asdict(entry) for node_id, entry in record.entries.items()},
        "receipts": [receipt_format.encode_receipt(receipt) for receipt in record.receipts],
        "gaps": [receipt_format.encode_gap(gap, "") for gap in record.gaps],
    }
    return base64.b64encode(zlib.compress(json.dumps(document).encode())).decode()


def decode(text: str) -> Record:
    """A record that is cut short, edited or of another format counts as empty."""
    try:
        # zlib's checksum shows damage, and its limit keeps a short text from filling the memory.
        stream = zlib.decompressobj()
        document = json.loads(stream.decompress(base64.b64decode(text), _MAX_BYTES))
        if not stream.eof or document["format"] != [FORMAT, receipt_format.FORMAT]:
            return Record()
        entries = {}
        for node_id, entry in document["entries"].items():
            entries[node_id] = restore(Entry, {**entry, "since": float(entry["since"])})
        return Record(
            entries,
            tuple(receipt_format.decode_receipt(each, None) for each in document["receipts"]),
            tuple(receipt_format.decode_gap(gap, "") for gap in document["gaps"]),
        )
    except (zlib.error, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return Record()


class BothSides:
    """What a change builds, with all that either side reads for it, as one graph.

    Every id is the head's, but that of a node which only the base has.
    """

    def __init__(self, change: Change) -> None:
        self.change = change
        self.built = frozenset(change.plan.to_build)
        self.parents = cache(self._parents)
        self.ids = ancestors_first(self.built, self.parents)
        self.children: dict[str, list[str]] = defaultdict(list)
        for node_id in self.ids:
            for parent in self.parents(node_id):
                self.children[parent].append(node_id)

    def old(self, node_id: str) -> Node | None:
        """The base's version of a node."""
        change = self.change
        if change.base is None:
            return None
        node = change.head.nodes.get(node_id)
        base_id = change.plan.base_ids.get(node_id) if node else node_id
        if base_id is None and node and node.kind == "test":
            base_id = same_test(change, node)
        return change.base.nodes.get(base_id or "")

    def head_id(self, base_id: str) -> str:
        return self.change.plan.head_ids.get(base_id, base_id)

    def above(self, ids: Collection[str]) -> set[str]:
        return reachable(ids, self.parents)

    def below(self, ids: Collection[str]) -> set[str]:
        return reachable(ids, self.children.__getitem__)

    def stamp(self, node_id: str, context: str) -> str:
        """`context` stands for the settings of the run."""
        plan, old = self.change.plan, self.old(node_id)
        parts: list[object] = [context, plan.fingerprints.get(node_id)]
        if old:
            parts += [old.id, self._base_fingerprints[old.id]]
        parts += [node_id in self.built, node_id in plan.unaffected, node_id in plan.left_out]
        parts.append(node_id in self._masked)
        if node := self.change.head.nodes.get(node_id):
            parts.append(diff_options(node))
            # A fingerprint leaves these out, since they have no bearing on the rows.
            if node.config.get("persist_docs"):
                parts += [node.description, [column.description for column in node.columns]]
        return digest(parts)

    @cached_property
    def _masked(self) -> Set[str]:
        """Equal rows prove nothing at or below a mask, and no fingerprint has a column's."""
        nodes = self.change.head.nodes
        masked = []
        for node_id in self.ids:
            if any(node and node.is_masked for node in (nodes.get(node_id), self.old(node_id))):
                masked.append(node_id)
        return self.below(masked)

    @cached_property
    def _base_fingerprints(self) -> Mapping[str, str]:
        base = self.change.base
        assert base is not None
        ids = [old.id for old in map(self.old, self.ids) if old]
        ordered = ancestors_first(ids, lambda base_id: base.nodes[base_id].parents)
        return Fingerprints(ResolvedInputs(base), ordered)

    def _parents(self, node_id: str) -> set[str]:
        node, old = self.change.head.nodes.get(node_id), self.old(node_id)
        parents = {*node.parents, *(node.test.inputs if node.test else ())} if node else set()
        if old:
            parents.update(map(self.head_id, old.parents))
        return parents


def still_holding(
    graph: BothSides, entries: Mapping[str, Entry], stale: Set[str], coverage: Coverage
) -> set[str]:
    """The entries that may be reused, of which those in `stale` are already known not to be.

    Nothing is reused below what is built again: a view would read the new table, and a table
    would be older than its parent.
    """
    head = graph.change.head
    stale = {*stale, *coverage.missing, *(graph.built - entries.keys())}
    while True:
        stale = graph.below(stale)
        holding = entries.keys() & set(graph.ids) - stale
        tables = {node_id for node_id in holding if entries[node_id].has_tables}
        doubtful = set()
        for node_id in stale & graph.built:
            if _would_mix_ages(graph, entries, tables, node_id):
                doubtful |= graph.above([node_id]) & tables
            # A test also runs on the rehearsal of what it reads, and a rehearsal is not kept.
            node = head.nodes[node_id]
            for parent_id in holding & graph.built & set(node.parents if node.is_test else ()):
                parent = head.nodes[parent_id]
                if is_updated_in_place(head, parent) or defines_more(parent):
                    doubtful.add(parent_id)
        if not doubtful:
            return holding
        stale |= doubtful


def findings_hold(
    graph: BothSides, needs: Needs, node_id: str, entry: Entry, receipt: Receipt | None
) -> bool:
    """No stamp shows that a finding names a file that has moved, or a reader that is gone."""
    nodes = graph.change.head.nodes
    above = [nodes[each] for each in graph.above([node_id]) if each in nodes]
    # A source's file may be the very one that a test has left.
    paths = {node.path for node in above if node.kind != "source"}
    if any(found.path and found.path not in paths for found in entry.findings):
        return False
    tried = receipt.readers if receipt and receipt.node == node_id else None
    return {needs.keys[each] for each in needs.readers_of(node_id)}.issuperset(tried or ())


def _would_mix_ages(
    graph: BothSides, entries: Mapping[str, Entry], tables: Set[str], node_id: str
) -> bool:
    """Whether new builds of a node's two versions would not read the same old tables."""
    head, base, old = graph.change.head, graph.change.base, graph.old(node_id)
    if base is None or old is None or not tables:
        return False
    views, old_tables, old_views = set(), set(), set()
    for kept_id in tables:
        if kept_id in head.nodes and head.nodes[kept_id].materialized in _MAY_BE_LIVE:
            views.add(kept_id)
        if version := graph.old(kept_id):
            old_tables.add(version.id)
            if version.materialized in _MAY_BE_LIVE and not entries[kept_id].is_base_stored:
                old_views.add(version.id)
    # A kept view may show new rows, or may have been made to read a copy of its old ones.
    for live, old_live in ((views, old_views), (set(), set())):
        inputs = _inputs(head, node_id, tables, live)
        old_inputs = set(map(graph.head_id, _inputs(base, old.id, old_tables, old_live)))
        kept = tables & (inputs | old_inputs)
        if kept and (inputs != old_inputs or not all(entries[each].has_table for each in kept)):
            return True
    return False


def _inputs(project: Project, node_id: str, kept: Set[str], live: Set[str]) -> set[str]:
    """The kept relations and the sources from which a build of the node would get its rows.

    Of the kept ones, only the `live` pass on what their parents have now. What stems from the
    repository alone has no age.
    """

    def parents_read(child_id: str) -> Collection[str]:
        is_stored = child_id in kept and child_id not in live
        return () if is_stored else project.nodes[child_id].parents

    inputs = set()
    for read in map(project.nodes.__getitem__, reachable([node_id], parents_read) - {node_id}):
        origins = with_ancestors(project, [read.id]) if read.id in kept else [read.id]
        if any(project.nodes[origin].reads_outside for origin in origins):
            inputs.add(read.id)
    return inputs
