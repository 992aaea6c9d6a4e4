"""The folder of receipts. Paths are relative to the repository's root."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from ciguard.model.errors import CiguardError
from ciguard.receipts.format import NAME, DamagedReceiptError, ReceiptFile, about, decode, encode
from ciguard.receipts.receipt import Receipt
from ciguard.workspace.files import write_atomically

COMMITTED_FOLDER = ".ciguard/receipts"
ATTRIBUTES_FILE = ".gitattributes"
ATTRIBUTES = (
    "# GitHub and GitLab fold these files in a diff.\n* linguist-generated gitlab-generated\n"
)


@dataclass
class LoadedFiles:
    """Files of receipts as they were read, by path."""

    files: dict[str, ReceiptFile] = field(default_factory=dict)
    unreadable: dict[str, DamagedReceiptError] = field(default_factory=dict)

    @property
    def notices(self) -> list[str]:
        notices = []
        for path, problem in self.unreadable.items():
            notices.append(f"The recorded result {path} {problem}, so it counts as absent.")
        return notices


def receipts_in(files: Iterable[ReceiptFile]) -> list[Receipt]:
    return list(chain.from_iterable(file.receipts for file in files))


class Store:
    def __init__(self, root: Path, folder: Path) -> None:
        self._root = root
        self.folder = folder.as_posix()

    def paths(self) -> list[str]:
        paths = []
        with suppress(FileNotFoundError, NotADirectoryError):
            for entry in os.scandir(self._root / self.folder):
                if NAME.fullmatch(entry.name) and entry.is_file():
                    paths.append(f"{self.folder}/{entry.name}")
        return sorted(paths)

    def paths_about(self, node_ids: Iterable[str], keys: Iterable[str]) -> list[str]:
        may_have = about(node_ids, keys)
        return [path for path in self.paths() if may_have(self._root / path)]

    def read(self, paths: Iterable[str]) -> LoadedFiles:
        loaded = LoadedFiles()
        for path in paths:
            file = self._root / path
            try:
                loaded.files[path] = decode(file.name, file.read_bytes())
            except DamagedReceiptError as problem:
                loaded.unreadable[path] = problem
            except OSError as error:
                loaded.unreadable[path] = DamagedReceiptError(f"cannot be read ({error.strerror})")
        return loaded

    def write(self, file: ReceiptFile) -> str:
        """Write the file, and give its path."""
        name, content = encode(file)
        write_atomically(self._root / self.folder / name, content)
        return f"{self.folder}/{name}"

    def mark_as_generated(self) -> None:
        """Give the folder its git attributes, unless `init` or an earlier change has done so."""
        path = self._root / self.folder / ATTRIBUTES_FILE
        if not path.exists():
            write_atomically(path, ATTRIBUTES.encode())

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            try:
                (self._root / path).unlink(missing_ok=True)
            except OSError as error:
                raise CiguardError(
                    f"Could not delete {path}: {error.strerror}.", "Check the folder's permissions."
                ) from error
