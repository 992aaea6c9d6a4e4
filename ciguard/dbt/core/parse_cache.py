"""The full parses that are kept between runs, from which dbt parses partially.

Each side of a change has a place for one. They share a single parse for as long as it serves
both, so an edit that the head must parse in full costs the base nothing.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ciguard.model.errors import CiguardError
from ciguard.workspace.files import write_atomically

PARSE_FILE = "partial_parse.msgpack"


@dataclass(frozen=True)
class ParseCache:
    """The cache as one side sees it. A file is replaced whole, so runs at one time can share it."""

    own: Path
    other_side: Path

    @classmethod
    def of_side(cls, folder: Path, is_base: bool) -> "ParseCache":
        head, base = folder / PARSE_FILE, folder / "base" / PARSE_FILE
        if is_base:
            return cls(base, head)
        return cls(head, base)

    def files(self) -> list[Path]:
        """List the parses to try, the likelier one first."""
        return [file for file in (self.own, self.other_side) if file.is_file()]

    def clear(self) -> None:
        for file in self.files():
            with suppress(OSError):
                file.unlink()

    def served(self, file: Path) -> None:
        """Note which parse was of use, so that one that was not is not tried again."""
        if file != self.own:
            with suppress(OSError):
                self.own.unlink()

    def keep(self, content: bytes) -> None:
        # A cache that cannot be written only costs time.
        with suppress(CiguardError, OSError):
            if self.own.exists() and not self.other_side.exists():
                self.other_side.parent.mkdir(exist_ok=True)
                self.own.replace(self.other_side)
            write_atomically(self.own, content)
