"""The file that holds a branch's receipts.

A file is named after its content and never edited: a later run replaces it. Two branches can then
only add the same file or different ones, which git merges without a conflict.

A file of format 1 holds one receipt, and is named after that receipt's node.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, get_type_hints

from ciguard.model.facts import BuiltColumn, Origin
from ciguard.model.gaps import Gap, Why
from ciguard.model.restoring import restore
from ciguard.receipts.receipt import Receipt, Shape

FORMAT = 3
NAME = re.compile(r".*[.-][0-9a-f]{16}\.json")
_FORMAT_1_NAME = re.compile(r"(.*)-[0-9a-f]{16}\.json")
_INDEX = re.compile(rb'"index"\s*:\s*"([^"]*)"')
# A file's index has this many characters of each receipt's key.
_INDEX_ENTRY = 8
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
_FIELD_TYPES = get_type_hints(Receipt)
_BLANK = Receipt(node="", key="")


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
        "index": " ".join(sorted({receipt.key[:_INDEX_ENTRY] for receipt in file.receipts})),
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


def about(node_ids: Iterable[str], keys: Iterable[str]) -> Callable[[Path], bool]:
    """A test of whether a file may have a receipt for one of these nodes, at one of these keys.

    It reads only names and first lines, since a main branch gathers many thousands of files.
    """
    stems = set(map(_stem, node_ids))
    entries = {key[:_INDEX_ENTRY] for key in keys}

    def may_have(file: Path) -> bool:
        if format_1 := _FORMAT_1_NAME.fullmatch(file.name):
            return format_1[1] in stems
        with suppress(OSError), file.open("rb") as lines:
            # The index is on the first line, unless a formatter has moved it.
            for line in lines:
                if index := _INDEX.search(line):
                    return not entries.isdisjoint(index[1].decode(errors="replace").split())
        return False

    return may_have


def _stem(name: str) -> str:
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
        return f"{_stem(document['node'])}-{digest}.json"
    # Windows reserves names such as `aux` even before a dot, so no name starts with the branch's.
    return f"on_{_stem(document['branch'] or 'no_branch')}.{digest}.json"


def _compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def encode_receipt(receipt: Receipt) -> dict[str, Any]:
    """The fields that are not blank, but for the branch, which the file names once."""
    head, base = _encode_shape(receipt.head), _encode_shape(receipt.base)
    for part in base:
        if getattr(receipt.base, part) == getattr(receipt.head, part):
            base[part] = _SAME
    remarks = []
    for remark in receipt.remarks:
        remarks.append({name: value for name, value in vars(remark).items() if value is not None})
    fields = vars(receipt) | {
        "head": head,
        "base": base,
        "remarks": remarks,
        "gaps": [encode_gap(gap, receipt.node) for gap in receipt.gaps],
        "diff": receipt.diff and asdict(receipt.diff),
    }
    del fields["branch"]
    filled = [name for name in fields if getattr(receipt, name) != getattr(_BLANK, name)]
    return {name: fields[name] for name in filled}


def decode_receipt(encoded: Mapping[str, Any], branch: str | None) -> Receipt:
    fields = {**encoded, "branch": branch}
    head, base = fields.pop("head", {}), fields.pop("base", {})
    base = {part: head[part] if value == _SAME else value for part, value in base.items()}
    gaps = [decode_gap(gap, fields["node"]) for gap in fields.pop("gaps", ())]
    gaps += [_gap_of_check(check, fields["node"]) for check in fields.pop("unchecked", ())]
    plain = {name: restore(_FIELD_TYPES[name], value) for name, value in fields.items()}
    return Receipt(head=_decode_shape(head), base=_decode_shape(base), gaps=tuple(gaps), **plain)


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
    cause = _WHAT_THE_RUN_DID.get(check, "did not check this, for a reason that is not known here")
    gap = Why.NO_REASON_RECORDED.gap(cause=cause)
    return gap.at(None, "hook") if check == _PROJECT_HOOKS else gap.at(node_id, check)


def _encode_shape(shape: Shape) -> dict[str, Any]:
    encoded: dict[str, Any] = {}
    if shape.columns is not None:
        encoded["columns"] = {column.name: _encode_column(column) for column in shape.columns}
    if (lineage := shape.lineage) is not None:
        encoded["lineage"] = {name: _encode_origins(name, lineage[name]) for name in lineage}
    return encoded


def _decode_shape(encoded: Mapping[str, Any]) -> Shape:
    columns = lineage = None
    if "columns" in encoded:
        columns = tuple(_decode_column(name, each) for name, each in encoded["columns"].items())
    if "lineage" in encoded:
        lineage = {name: _decode_origins(name, each) for name, each in encoded["lineage"].items()}
    return Shape(columns, lineage)


def _encode_column(column: BuiltColumn) -> Any:
    return {"type": column.type, "in": column.parent} if column.parent else column.type


def _decode_column(name: str, encoded: Any) -> BuiltColumn:
    if isinstance(encoded, str):
        return BuiltColumn(name, encoded)
    return BuiltColumn(name, encoded["type"], encoded["in"])


def _encode_origins(column: str, origins: tuple[Origin, ...] | None) -> Any:
    if origins is None:
        return None
    # Most columns are passed through from one parent, and for those its id alone is written.
    if origins and origins == (Origin(origins[0].node, column, unchanged=True),):
        return origins[0].node
    encoded: dict[str, dict[str, str]] = {}
    for origin in origins:
        columns = encoded.setdefault(origin.node, {})
        columns[origin.column] = "copy" if origin.unchanged else "derived"
    return encoded


def _decode_origins(column: str, encoded: Any) -> tuple[Origin, ...] | None:
    if encoded is None:
        return None
    if isinstance(encoded, str):
        return (Origin(encoded, column, unchanged=True),)
    origins = []
    for node_id, columns in encoded.items():
        for name, derivation in columns.items():
            origins.append(Origin(node_id, name, unchanged=derivation == "copy"))
    return tuple(origins)
