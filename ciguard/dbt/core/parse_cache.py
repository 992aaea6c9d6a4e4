"""The parses that are kept between runs: those that dbt starts from, and the base's own."""

import pickle
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ciguard.dbt.load.production_manifest import Written, written_fields
from ciguard.model.errors import CiguardError
from ciguard.model.project import Project
from ciguard.workspace.files import write_atomically

PARSE_FILE = "partial_parse.msgpack"
# The parts of a manifest that `graph` shows, and all that hold nodes. An older dbt lacks some.
GRAPH_PARTS = (
    *("nodes", "sources", "functions", "exposures"),
    *("groups", "metrics", "semantic_models", "saved_queries"),
)
NODE_PARTS = (*GRAPH_PARTS, "unit_tests")


@dataclass(frozen=True)
class ParseCache:
    """The full parses from which dbt parses partially, as one side of a change sees them.

    Each side has a place for one. They share a single parse for as long as it serves both, so an
    edit that the head must parse in full costs the base nothing. A file is replaced whole, so runs
    at one time can share it.
    """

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


class _Packed(Mapping[str, Any]):
    """A mapping whose values stay pickled until they are asked for."""

    def __init__(self, items: Mapping[str, Any]) -> None:
        self._packed = {key: pickle.dumps(value) for key, value in items.items()}
        self._unpacked: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        if key not in self._unpacked:
            self._unpacked[key] = pickle.loads(self._packed[key])
        return self._unpacked[key]

    def __contains__(self, key: object) -> bool:
        return key in self._packed

    def __iter__(self) -> Iterator[str]:
        return iter(self._packed)

    def __len__(self) -> int:
        return len(self._packed)


@dataclass(frozen=True)
class StoredParse:
    """A parse to pickle. Its nodes are unpacked one by one, since a run needs few of them."""

    project: Project
    written: Written
    parts: Mapping[str, Any]

    @classmethod
    def of(cls, project: Project, manifest: Any) -> "StoredParse":
        parts = {"macros": manifest.macros, "metadata": manifest.metadata}
        for name in (*NODE_PARTS, "disabled"):
            if hasattr(manifest, name):
                parts[name] = _Packed(getattr(manifest, name))
        return cls(project, written_fields(manifest), parts)

    def manifest(self) -> Any:
        from dbt.contracts.graph.manifest import Manifest

        return Manifest(**self.parts)
