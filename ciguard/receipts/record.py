"""The ledger and the receipts of `check --keep`, as the text that its sandbox holds."""

import base64
import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from ciguard.model.gaps import Gap
from ciguard.model.report import Finding
from ciguard.model.restoring import restore
from ciguard.receipts import format as receipt_format
from ciguard.receipts.receipt import Receipt

FORMAT = 1
_MAX_BYTES = 200_000_000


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
