"""The file that holds a branch's receipts.

A file is named after its content and never edited: a later run replaces it. Two branches can then
only add the same file or different ones, which git merges without a conflict.

A file of format 1 holds one receipt, and is named after that receipt's node.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from ciguard.model.diff import Diff
from ciguard.model.facts import BuiltColumn, Columns, Lineage, Origin
from ciguard.model.gaps import Gap, Why
from ciguard.model.restoring import restore
from ciguard.receipts.receipt import Receipt, Remark, Shape

FORMAT = 3
NAME = re.compile(r".*[.-][0-9a-f]{16}\.json")
_FORMAT_1_NAME = re.compile(r"(.*)-[0-9a-f]{16}\.json")
_INDEX = re.compile(rb'"index"\s*:\s*"([^"]*)"')
# git compares files in pieces of this many bytes, counted from the start of each line.
_GIT_PIECE = 64
# This stands for the base's columns or lineage where they equal the head's.
_SAME = "same"
# Formats 1 and 2 have only the name of each check that a run left out, and this for the project.
_PROJECT_HOOKS = "project hooks"
_WHAT_THE_RUN_DID = {
    "batches": "built only its last batches",
    "columns": "could not read its columns",
    "constraints": "left out its foreign keys",
    "data": "could not compare it",
    "export": "did not write its file",
    "grants": "skipped its grants",
    "hook": "skipped a hook",
    "incremental": "could not try what production's next run does to it",
    _PROJECT_HOOKS: "skipped a hook of the project",
}


class DamagedReceiptError(Exception):
    """A file cannot be used as a receipt. The text completes "The receipt ..."."""


class NewerReceiptError(DamagedReceiptError):
    """A receipt has a format that only a later version of ciguard can read."""


@dataclass(frozen=True)
class ReceiptFile:
    branch: str | None
    receipts: tuple[Receipt, ...]
    # This is one more than that of any file which it replaced, and 0 in format 1.
    revision: int = 1


def encode(file: ReceiptFile) -> tuple[str, bytes]:
    """The name and the content of a file, with one line for each receipt."""
    lines = sorted({_compact(encode_receipt(receipt)) for receipt in file.receipts})
    header = {
        "format": FORMAT,
        "branch": file.branch,
        "revision": file.revision,
        "index": " ".join(sorted({index_entry(receipt.key) for receipt in file.receipts})),
    }
    margin = _margin(file.revision)
    receipts = f",\n{margin}".join(lines)
    text = f'{_compact(header).removesuffix("}")},"receipts":[\n{margin}{receipts}\n]}}\n'
    return _file_name(json.loads(text)), text.encode()


def decode(name: str, content: bytes) -> ReceiptFile:
    """Read the file of this name and content. Raises DamagedReceiptError."""
    try:
        document = json.loads(content)
        if document["format"] > FORMAT:
            raise NewerReceiptError("was written by a newer version of ciguard")
        if _file_name(document) != name:
            raise DamagedReceiptError("was edited or renamed after it was written")
        branch = document["branch"]
        if document.pop("format") == 1:
            return ReceiptFile(branch, (decode_receipt(document, branch),), revision=0)
        receipts = tuple(decode_receipt(encoded, branch) for encoded in document["receipts"])
        return ReceiptFile(branch, receipts, document["revision"])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        if re.search(rb"^(<{7}|>{7})", content, re.MULTILINE):
            raise DamagedReceiptError("has conflict markers") from error
        raise DamagedReceiptError("is damaged") from error


def index_entry(key: str) -> str:
    """What a file's index has for a receipt with this key."""
    return key[:8]


def read_index(lines: Iterable[bytes]) -> list[str]:
    """The entries of a file's index. It is on the first line, unless a formatter has moved it."""
    for line in lines:
        if index := _INDEX.search(line):
            return index[1].decode(errors="replace").split()
    return []


def format_1_stem(name: str) -> str | None:
    """The `stem` of the node that a file of format 1 is about, or None for another file."""
    match = _FORMAT_1_NAME.fullmatch(name)
    return match[1] if match else None


def stem(name: str) -> str:
    """A node's id or a branch's name, made short and valid on every file system."""
    return re.sub(r"[^a-z0-9_.]", "_", name.lower())[:60]


def _margin(revision: int) -> str:
    """The indentation of a revision's lines, which keeps git from taking it for a renamed one.

    If two people replace the same file, two renames would conflict, whereas two deletions do not.
    Another margin shifts all the pieces that git compares. The odd step visits every width.
    """
    return " " * (revision * 23 % _GIT_PIECE)


def _file_name(document: Mapping[str, Any]) -> str:
    # The values are hashed, not the bytes: git and formatters change line endings and spacing.
    digest = hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:16]
    if document["format"] == 1:
        return f"{stem(document['node'])}-{digest}.json"
    # Windows reserves names such as `aux` even before a dot, so no name starts with the branch's.
    return f"on_{stem(document['branch'] or 'no_branch')}.{digest}.json"


def _compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def encode_receipt(receipt: Receipt) -> dict[str, Any]:
    """The receipt's fields, but for its branch, which its file names once."""
    fields = asdict(receipt)
    del fields["branch"]
    fields["head"] = _encode_shape(receipt.head)
    fields["base"] = _encode_shape(receipt.base)
    for part in fields["base"]:
        if getattr(receipt.base, part) == getattr(receipt.head, part):
            fields["base"][part] = _SAME
    fields["gaps"] = [encode_gap(gap, receipt.node) for gap in receipt.gaps]
    for remark in fields["remarks"]:
        for name in [name for name, value in remark.items() if value is None]:
            del remark[name]

    blank = Receipt(node="", key="")
    encoded = {}
    for name, value in fields.items():
        if getattr(receipt, name) != getattr(blank, name):
            encoded[name] = value
    return encoded


def decode_receipt(encoded: Mapping[str, Any], branch: str | None) -> Receipt:
    head = encoded.get("head", {})
    base = dict(encoded.get("base", {}))
    for part, value in base.items():
        if value == _SAME:
            base[part] = head[part]
    fields = dict(encoded)
    gaps = [decode_gap(gap, encoded["node"]) for gap in encoded.get("gaps", ())]
    gaps += [_gap_of_check(check, encoded["node"]) for check in fields.pop("unchecked", ())]
    fields.update(
        branch=branch,
        head=_decode_shape(head),
        base=_decode_shape(base),
        remarks=tuple(Remark(**remark) for remark in encoded.get("remarks", ())),
        absent=tuple(encoded.get("absent", ())),
        expressions=tuple(encoded.get("expressions", ())),
        gaps=tuple(gaps),
        diff=restore(Diff, encoded.get("diff")),
    )
    if "readers" in encoded:
        fields["readers"] = tuple(encoded["readers"])
    return Receipt(**fields)


def encode_gap(gap: Gap, node_id: str) -> dict[str, str | None]:
    encoded: dict[str, str | None] = {"why": gap.why.name.lower(), "check": gap.check}
    if gap.node != node_id:
        encoded["node"] = gap.node
    return encoded | dict(gap.details)


def decode_gap(encoded: Mapping[str, Any], node_id: str) -> Gap:
    details = dict(encoded)
    code, check, node = details.pop("why"), details.pop("check"), details.pop("node", node_id)
    why = Why.__members__.get(code.upper())
    # A later version may have more codes, or other details for one.
    if why is None or not why.required_details <= details.keys():
        return _gap_of_check(check, node)
    return why.gap(**details).at(node, check)


def _gap_of_check(check: str, node_id: str | None) -> Gap:
    gap = Why.NO_REASON_RECORDED.gap(
        cause=_WHAT_THE_RUN_DID.get(
            check, "did not check this, for a reason that is not known here"
        )
    )
    return gap.at(None, "hook") if check == _PROJECT_HOOKS else gap.at(node_id, check)


def _encode_shape(shape: Shape) -> dict[str, Any]:
    encoded: dict[str, Any] = {}
    if shape.columns is not None:
        encoded["columns"] = _encode_columns(shape.columns)
    if shape.lineage is not None:
        encoded["lineage"] = _encode_lineage(shape.lineage)
    return encoded


def _decode_shape(encoded: Mapping[str, Any]) -> Shape:
    columns = lineage = None
    if "columns" in encoded:
        columns = _decode_columns(encoded["columns"])
    if "lineage" in encoded:
        lineage = _decode_lineage(encoded["lineage"])
    return Shape(columns, lineage)


def _encode_columns(columns: Columns) -> dict[str, Any]:
    encoded: dict[str, Any] = {}
    for column in columns:
        if column.parent:
            encoded[column.name] = {"type": column.type, "in": column.parent}
        else:
            encoded[column.name] = column.type
    return encoded


def _decode_columns(encoded: Mapping[str, Any]) -> Columns:
    columns = []
    for name, value in encoded.items():
        if isinstance(value, str):
            columns.append(BuiltColumn(name, value))
        else:
            columns.append(BuiltColumn(name, value["type"], value["in"]))
    return tuple(columns)


def _encode_lineage(lineage: Lineage) -> dict[str, Any]:
    encoded: dict[str, Any] = {}
    for column, origins in lineage.items():
        if origins and origins == _passed_through(origins[0].node, column):
            encoded[column] = origins[0].node
        else:
            encoded[column] = _encode_origins(origins)
    return encoded


def _decode_lineage(encoded: Mapping[str, Any]) -> Lineage:
    lineage: dict[str, tuple[Origin, ...] | None] = {}
    for column, origins in encoded.items():
        if isinstance(origins, str):
            lineage[column] = _passed_through(origins, column)
        else:
            lineage[column] = _decode_origins(origins)
    return lineage


def _passed_through(parent_id: str, column: str) -> tuple[Origin, ...]:
    """The origins of most columns, for which the parent's id alone is written."""
    return (Origin(parent_id, column, unchanged=True),)


def _encode_origins(origins: tuple[Origin, ...] | None) -> dict[str, dict[str, str]] | None:
    if origins is None:
        return None
    encoded: dict[str, dict[str, str]] = {}
    for origin in origins:
        columns = encoded.setdefault(origin.node, {})
        columns[origin.column] = "copy" if origin.unchanged else "derived"
    return encoded


def _decode_origins(encoded: Mapping[str, Mapping[str, str]] | None) -> tuple[Origin, ...] | None:
    if encoded is None:
        return None
    origins = []
    for node_id, columns in encoded.items():
        for column, derivation in columns.items():
            origins.append(Origin(node_id, column, unchanged=derivation == "copy"))
    return tuple(origins)
