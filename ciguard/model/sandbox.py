"""The names of throw-away schemas. A name says whose it is, and proves that ciguard made it."""

import getpass
import hashlib
import re
import secrets
import socket
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from ciguard.model.errors import CiguardError

_NAME = re.compile(r"ciguard_([0-9a-f]{6})([tp][0-9a-f]{12})_([0-9a-f]{6})_(\w+)")
# A name and a label may hold what looks like a checksum too, so this finds every one.
_CHECKSUM = re.compile(r"_(?=([0-9a-f]{4})[0-9a-f]{2}_(\w+))")
# Postgres cuts names at 63 bytes, of which the label gets what the rest leaves.
_MAX_SCHEMA = 63
_GIVEN_NAME = re.compile(r"[a-z0-9]+(_[a-z0-9]+)*")
_MAX_GIVEN_NAME = 30
RECORD_PREFIX = "ciguard_record_"


def _digest(*parts: object, length: int) -> str:
    return hashlib.md5(repr(parts).encode(), usedforsecurity=False).hexdigest()[:length]


def _account() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user need not have a name.
        return "unnamed"


def owner_id(git_user: str) -> str:
    """An id of one person on one machine, since only there can a run be seen to be alive."""
    return _digest(git_user, _account(), socket.gethostname(), length=6)


@dataclass(frozen=True)
class Sandbox:
    owner: str
    # One run's sandbox has `t`, the time and a random part. A kept sandbox has `p` and a hash.
    token: str

    @classmethod
    def for_one_run(cls, owner: str) -> "Sandbox":
        minute = int(time.time() // 60)
        random_part = secrets.token_hex(3)[:5]
        return cls(owner, f"t{minute:07x}{random_part}")

    @classmethod
    def kept(cls, owner: str, *identity: object) -> "Sandbox":
        """The kept sandbox that this identity gives on every run."""
        return cls(owner, f"p{_digest(*identity, length=12)}")

    @classmethod
    def of_schema(cls, schema: str) -> "Sandbox | None":
        """The sandbox that a schema is part of, or None if ciguard did not name the schema."""
        match = _NAME.fullmatch(schema.lower())
        if not match:
            return NamedSandbox.of_schema(schema)
        owner, token, _checksum, label = match.groups()
        sandbox = cls(owner, token)
        # A name that only looks like one of ciguard's has the wrong checksum.
        if sandbox._name(label) != schema.lower():
            return None
        return sandbox

    @property
    def id(self) -> str:
        return self.owner + self.token

    @property
    def is_kept(self) -> bool:
        return self.token.startswith("p")

    @property
    def created(self) -> float | None:
        """When it was made, in seconds since 1970. A kept sandbox's name does not tell."""
        if self.is_kept:
            return None
        minute = int(self.token[1:8], 16)
        return minute * 60.0

    def schema(self, original: str, qualifier: str = "") -> str:
        """The name that a schema has in this sandbox. Each qualifier gives another name."""
        label = re.sub(r"[^a-z0-9_]", "_", original.lower())
        room = _MAX_SCHEMA - len(self._name(""))
        if qualifier or label != original or not 0 < len(label) <= room:
            label = f"{label[: room - 7]}_{_digest(qualifier, original, length=6)}"
        return self._name(label)

    def lock(self) -> FileLock:
        """The lock that a run on this machine holds on the sandbox. A kill frees it too."""
        folder = Path(tempfile.gettempdir(), f"ciguard-locks-{_digest(_account(), length=6)}")
        folder.mkdir(exist_ok=True)
        return FileLock(folder / self.id, timeout=0)

    def _name(self, label: str) -> str:
        checksum = _digest(self.id, label, length=6)
        return f"ciguard_{self.id}_{checksum}_{label}"


@dataclass(frozen=True)
class NamedSandbox(Sandbox):
    """That of `check --keep`. Its token is its name, and its owner stands for the project."""

    # Two projects may have one owner by chance, so this has a long hash. No schema's name tells it.
    record_table: str = field(default="", compare=False)

    @classmethod
    def of_project(cls, name: str, *project: object) -> "NamedSandbox":
        token = name.strip().lower()
        if not (name.isascii() and _GIVEN_NAME.fullmatch(token)) or len(token) > _MAX_GIVEN_NAME:
            raise CiguardError(
                f"{name[:80]!r} cannot be part of a schema's name.",
                f"Use up to {_MAX_GIVEN_NAME} letters and digits, with single underscores between "
                "them, as in pr_123.",
            )
        project_hash = _digest(*project, length=32)
        return cls(project_hash[:4], token, RECORD_PREFIX + project_hash)

    @classmethod
    def of_schema(cls, schema: str) -> "NamedSandbox | None":
        schema = schema.lower()
        if not schema.startswith("ciguard_"):
            return None
        for match in reversed(list(_CHECKSUM.finditer(schema))):
            sandbox = cls(match[1], schema[len("ciguard_") : match.start()])
            if _GIVEN_NAME.fullmatch(sandbox.token) and sandbox._name(match[2]) == schema:
                return sandbox
        return None

    @property
    def is_kept(self) -> bool:
        return True

    @property
    def record_schema(self) -> str:
        """Where it has its record, apart from all that the project builds."""
        return self.schema("record", "of ciguard")

    def _name(self, label: str) -> str:
        checksum = self.owner + _digest(self.id, label, length=2)
        return f"ciguard_{self.token}_{checksum}_{label}"
