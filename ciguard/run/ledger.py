"""The sandboxes that `test` and `check --keep` leave, and the ledger of what was built there."""

import json
import re
from collections.abc import Callable, Collection, Mapping, Set
from contextlib import suppress
from functools import cache
from pathlib import Path

from ciguard.model.graph import reachable
from ciguard.model.profile import Profile
from ciguard.model.project import Project, Relation
from ciguard.model.sandbox import NamedSandbox, Sandbox, owner_id
from ciguard.warehouses.protocol import Warehouse
from ciguard.workspace.files import write_atomically
from ciguard.workspace.workspace import Workspace

# No relation has this key, since it has no dot.
_READERS = "readers"
_HOST = re.compile(r"^(\w+://[^/]*|[^/]*:)")


def kept_sandbox(workspace: Workspace, profile: Profile) -> Sandbox:
    """Return the kept sandbox for this branch, profile and target.

    Each checkout has its own, so that the ledger in the checkout knows all about it.
    """
    repository = workspace.repository
    identity = (str(workspace.project_dir), repository.branch(), profile.name, profile.target)
    return Sandbox.kept(owner_id(repository.user()), *identity)


def named_sandbox(workspace: Workspace, name: str) -> NamedSandbox:
    """Return the sandbox that has this name in every clone of the repository.

    A shallow clone lacks the first commit, so the remote's path stands for the repository.
    """
    repository = workspace.repository
    address = repository.remote_url() or repository.root.as_posix()
    return NamedSandbox.of_project(name, repository_path(address), workspace.directory)


def repository_path(address: str) -> list[str]:
    """The part of a remote's address that is the same over SSH and HTTPS, for any user."""
    path = _HOST.sub("", address.lower()).rstrip("/").removesuffix(".git")
    # Azure DevOps and Bitbucket Server put these words into only one of their two addresses.
    return [part for part in re.split(r"[/\\]", path) if part not in ("", "v3", "_git", "scm")]


def has_readers(file: Path | None) -> bool:
    """Whether the ledger in this file says that others were let into its sandbox."""
    return bool(_read(file).get(_READERS))


def _read(file: Path | None) -> dict[str, str]:
    # Without the ledger nothing is reused, which is always right.
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(file.read_bytes())) if file else {}
    return {}


def ledger_file(workspace: Workspace, sandbox: Sandbox) -> Path:
    return workspace.cache_dir / "sandboxes" / f"{sandbox.id}.json"


class Ledger:
    """The fingerprint of each relation, entered after its build and struck before its drop."""

    def __init__(
        self,
        file: Path | None,
        project: Project,
        warehouse: Warehouse,
        place: Callable[[str], Relation],
    ) -> None:
        """`place` says where the sandbox has a node. Without a file, the caller stores it."""
        self.place = place
        self._file = file
        self._nodes = project.nodes
        self._warehouse = warehouse
        self._listing = cache(lambda schema: warehouse.relations(warehouse.database, schema))
        self._fingerprints = _read(file)

    @property
    def has_readers(self) -> bool:
        return bool(self._fingerprints.get(_READERS))

    def note_readers(self, readers: Collection[str]) -> None:
        self._fingerprints[_READERS] = ", ".join(readers)
        self._save()

    def has_current(self, node_id: str, fingerprints: Mapping[str, str]) -> bool:
        """Whether the sandbox has a node, built from this code and with no instant in it."""
        return self.holds(node_id) and self._entry(node_id) == fingerprints.get(node_id)

    def holds(self, node_id: str) -> bool:
        """Whether the ledger has an entry for a node, and the sandbox has its relation."""
        return self._was_built(node_id) and self._is_table(node_id) is not None

    def reusable(self, node_id: str, fingerprints: Mapping[str, str], rebuilt: Set[str]) -> bool:
        """Whether what the sandbox has of a node is what a build would give now.

        A view is only as good as all that it reads in the sandbox.
        """
        for read in reachable([node_id], self._read_through):
            if read in rebuilt:
                return False
            # What was never built here is read elsewhere, and this sandbox cannot make it stale.
            if read != node_id and not self._was_built(read):
                continue
            if not self.has_current(read, fingerprints):
                return False
        return True

    def strike(self, ids: Collection[str]) -> None:
        """Forget the fingerprints of these nodes, and drop their relations.

        An old table that stayed would be run incrementally, or not at all.
        """
        stored = [node_id for node_id in ids if self._nodes[node_id].has_rows]
        existing = [self.place(each) for each in stored if self._is_table(each) is not None]
        # The entry stays, with a fingerprint that matches none, so its readers are not reused.
        self.enter(dict.fromkeys(stored, ""))
        self._warehouse.drop_relations(existing)

    def strike_outdated(self, ids: Collection[str], fingerprints: Mapping[str, str]) -> None:
        """Strike those of these nodes that an earlier run has built from other code."""
        built = filter(self._was_built, ids)
        if outdated := [each for each in built if self._entry(each) != fingerprints.get(each)]:
            self.strike(outdated)

    def enter(self, fingerprints: Mapping[str, str]) -> None:
        """Record the fingerprints of nodes that have been built, by node id."""
        for node_id, fingerprint in fingerprints.items():
            if self._nodes[node_id].has_rows:
                self._fingerprints[self._key(node_id)] = fingerprint
        self._save()
        self._listing.cache_clear()

    def _read_through(self, node_id: str) -> Collection[str]:
        """Return the parents that a query of this node reads, if it holds no rows itself."""
        node = self._nodes[node_id]
        is_view = self._was_built(node_id) and self._is_table(node_id) is False
        return node.parents if node.kind == "source" or node.is_ephemeral or is_view else ()

    def _was_built(self, node_id: str) -> bool:
        """Whether a build here was ever begun, even if its relation has gone since."""
        return self._entry(node_id) is not None

    def _entry(self, node_id: str) -> str | None:
        return self._fingerprints.get(self._key(node_id)) if self._nodes[node_id].has_rows else None

    def _key(self, node_id: str) -> str:
        place = self.place(node_id)
        return f"{place.schema}.{place.identifier}".lower()

    def _is_table(self, node_id: str) -> bool | None:
        """Whether the sandbox has a node as a table, or None if it lacks the node."""
        place = self.place(node_id)
        return self._listing(place.schema).get(place.identifier.lower())

    def _save(self) -> None:
        if self._file:
            self._file.parent.mkdir(exist_ok=True)
            write_atomically(self._file, json.dumps(self._fingerprints).encode())
