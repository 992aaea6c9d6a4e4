"""Files on disk: which hold data, whether any has changed, and how to write one safely."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ciguard.model.errors import CiguardError
from ciguard.workspace.package_files import PROJECT_FILE

DATA_SUFFIX = re.compile(
    r"\.(?:csv|tsv|txt|dat|parquet|json|jsonl|ndjson|xlsx?|avro|orc|arrow|geojson|gpkg|shp"
    r"|db|sqlite3?|duckdb)(?:\.gz|\.zst)?\b",
    re.IGNORECASE,
)
_NEVER_INPUT = frozenset({".git", ".ciguard", "__pycache__"})
# These are dbt's only beside a dbt_project.yml. A folder such as `models/logs` holds models.
_WRITTEN_BY_DBT = frozenset({"target", "logs", "dbt_packages"})


def write_atomically(path: Path, data: bytes) -> None:
    """Create or replace a file, so that a crash leaves the old text or the new, never a part.

    It keeps its mode, and a symbolic link stays a link.
    """
    target = path.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        # A rename would get past a read-only file, which an editor would not.
        if target.exists() and not os.access(target, os.W_OK):
            raise CiguardError(f"{path} is read-only.", "Make it writable, then try again.")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(data)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise CiguardError(
            f"Could not write {path}: {error.strerror}.",
            "Check the folder's permissions and the free disk space.",
        ) from error


def file_states(*roots: Path) -> list[tuple[str, int, int, int]]:
    """Give what changes with any edit to these files, or to those in these folders."""
    paths: list[str] = []
    for root in roots:
        paths += _files(str(root))
    states = []
    for path in sorted(paths):
        with suppress(OSError):
            status = os.stat(path)  # noqa: PTH116 - thousands of Path objects take too long.
            states.append((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return states


def _files(root: str) -> Iterator[str]:
    if not os.path.isdir(root):  # noqa: PTH112
        yield root
    for folder, subfolders, names in os.walk(root):
        wanted = set(subfolders) - _NEVER_INPUT
        if PROJECT_FILE in names:
            wanted -= _WRITTEN_BY_DBT
        subfolders[:] = wanted
        for name in names:
            yield f"{folder}/{name}"
