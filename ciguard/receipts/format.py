"""The file that holds a branch's receipts.

A file is named after its content and never edited: a later run replaces it. Two branches can then
only add the same file or different ones, which git merges without a conflict.

A file of format 1 holds one receipt, and is named after that receipt's node.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ciguard.receipts.encoding import decode_receipt, encode_receipt
from ciguard.receipts.receipt import Receipt

FORMAT = 3
NAME = re.compile(r".*[.-][0-9a-f]{16}\.json")
_FORMAT_1_NAME = re.compile(r"(.*)-[0-9a-f]{16}\.json")
_INDEX = re.compile(rb'"index"\s*:\s*"([^"]*)"')
# git compares files in pieces of this many bytes, counted from the start of each line.
_GIT_PIECE = 64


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
