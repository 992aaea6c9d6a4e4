"""Finds and hashes the data files that a project reads: seeds, and files that its text names."""

import codecs
import hashlib
import posixpath
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from ciguard.jinja.text import spans, with_spaces
from ciguard.model.graph import reachable
from ciguard.model.project import FileHash
from ciguard.workspace.files import DATA_SUFFIX

_COMPUTED_PART = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|\{\w+\}|\*\*/")
_QUOTED = re.compile(r"""(?<=['"])[^'"\n]+(?=['"])""")
# A joint runs from the end of one string to the start of the next: 'data/' ~ name ~ '.csv'.
_JOINT = re.compile(r"""['"]\s*(?:~|\+|\|\|)(?:[^'"\n(]|\([^()\n]*\))*['"]""")
# A function such as `read_csv` says what the file holds, whatever its name is.
_READ = re.compile(r"""\bread_\w+\(\s*\[?\s*['"]([^'"\n]+)['"]""", re.IGNORECASE)
# A comment with a tag in it may still act, and `/*` without a space may be part of a glob.
_IDLE_COMMENT = re.compile(r"(?:--|/\*\s)[^{]*|\{#.*", re.DOTALL)
_OUTPUT = re.compile(r"""(?:\blocation["']?\s*[=:]|\bto)\s*["'][^"'\n]+["']""", re.IGNORECASE)
_IMPORT = re.compile(r"^\s*(?:from\s+(\w+)|import\s+([\w., ]+))", re.MULTILINE)
# A wide glob must not match what differs between machines, nor receipts, which hold the keys.
_NEVER_DATA = re.compile(r"(?:^|/)(?:\.ciguard|site-packages|dbt_packages)/")
_CHUNK_BYTES = 1 << 20


def hash_file(path: Path) -> FileHash:
    """Hash a file in chunks, since a seed can be far larger than dbt itself will hash."""
    exact = hashlib.md5(usedforsecurity=False)
    portable = hashlib.md5(usedforsecurity=False)
    quotes_before = 0
    with path.open("rb") as file:
        if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
            file.seek(0)
        while chunk := file.read(_CHUNK_BYTES) + file.readline():
            if not chunk.endswith(b"\n"):
                chunk += b"\n"
            exact.update(_unix_records(chunk, quotes_before))
            portable.update(chunk.replace(b"\r\n", b"\n"))
            quotes_before += chunk.count(b'"')
    return FileHash(exact.hexdigest(), portable.hexdigest())


def _unix_records(chunk: bytes, quotes_before: int) -> bytes:
    """Turn CRLF into LF outside quoted fields, where it is not data."""
    if b"\r" not in chunk:
        return chunk
    parts = chunk.split(b'"')
    unquoted = slice(quotes_before % 2, None, 2)
    parts[unquoted] = [part.replace(b"\r\n", b"\n") for part in parts[unquoted]]
    return b'"'.join(parts)


def _names_something(pattern: str) -> bool:
    """Tell whether a glob is more than wildcards and separators, which would match every file."""
    return bool(pattern.strip("*/."))


class DataFiles:
    """The files of one tree. Paths are relative to its root."""

    def __init__(self, root: Path, files: Iterable[str], directory: str) -> None:
        self.root = root
        self._files = files
        self.directory = directory
        self._hashes: dict[str, FileHash] = {}

    def named_in(self, text: str) -> dict[str, FileHash]:
        """Hash the files that the paths or globs in a text can mean, whatever its Jinja gives."""
        if not DATA_SUFFIX.search(text) and not _READ.search(text):
            return {}
        # Only DuckDB reads the repository's files.
        comments = spans(text, "duckdb", "comment")
        idle = [span for span in comments if _IDLE_COMMENT.fullmatch(text[span])]
        text = _OUTPUT.sub("", with_spaces(text, idle))
        patterns: list[str] = []
        for reading in (text, _COMPUTED_PART.sub("*", text), _JOINT.sub("*", text)):
            patterns += filter(DATA_SUFFIX.search, _QUOTED.findall(reading))
            patterns += filter(_names_something, _READ.findall(reading))
        return self._matching(patterns)

    def imported_by(self, python: str) -> dict[str, FileHash]:
        """Hash each module or whole package that a Python model imports, directly or not."""

        def imports(path: str) -> dict[str, FileHash]:
            code = (self.root / path).read_text(encoding="utf-8", errors="replace")
            return self._modules(code)

        paths = reachable(self._modules(python), imports)
        return {path: self.hash(path) for path in sorted(paths)}

    def _modules(self, python: str) -> dict[str, FileHash]:
        listed = ",".join(module or modules for module, modules in _IMPORT.findall(python))
        patterns = []
        for name in re.findall(r"(?:^|,)\s*(\w+)", listed):
            patterns += [f"{name}.py", f"*/{name}.py", f"{name}/*.py", f"*/{name}/*.py"]
        return self._matching(patterns)

    def at(self, location: str) -> dict[str, FileHash]:
        """Hash the files behind a source. Its location is a path, a folder or a call."""
        path = _COMPUTED_PART.sub("*", location).rstrip("/")
        quoted_paths = [quoted for quoted in _QUOTED.findall(path) if "/" in quoted]
        patterns = []
        for pattern in filter(_names_something, (path, *quoted_paths)):
            patterns.append(pattern)
            if not DATA_SUFFIX.search(pattern):
                patterns.append(f"{pattern}/*")
        return self._matching(patterns) | self.named_in(location)

    def _matching(self, patterns: list[str]) -> dict[str, FileHash]:
        found = set()
        for pattern in set(patterns):
            # The warehouse reads from the current folder: the project's, or the repository's.
            for folder in {self.directory, ""}:
                glob = posixpath.normpath(posixpath.join(folder, pattern))
                if glob in self.paths:
                    found.add(glob)
                elif re.search(r"[*?[]", glob):
                    found.update(path for path in self.paths if fnmatchcase(path, glob))
        return {path: self.hash(path) for path in sorted(found) if (self.root / path).is_file()}

    @cached_property
    def paths(self) -> frozenset[str]:
        return frozenset(path for path in self._files if not _NEVER_DATA.search(path))

    def hash(self, path: str) -> FileHash:
        if path not in self._hashes:
            self._hashes[path] = hash_file(self.root / path)
        return self._hashes[path]
