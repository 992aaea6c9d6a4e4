"""A workspace's receipts: what they cover, and keeping the branch's file up to date."""

from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ciguard.model.errors import CiguardError
from ciguard.model.plan import Change
from ciguard.receipts.coverage import Coverage, Needs, keys_of
from ciguard.receipts.format import NewerReceiptError, ReceiptFile
from ciguard.receipts.receipt import Receipt
from ciguard.receipts.store import COMMITTED_FOLDER, Store, receipts_in
from ciguard.rules.inspection import nodes_to_inspect
from ciguard.workspace.workspace import Workspace


class WorkspaceReceipts:
    def __init__(self, workspace: Workspace, needs: Needs, root: Path) -> None:
        self._workspace = workspace
        self._needs = needs
        self.is_local = workspace.settings.receipts == "local"
        if self.is_local:
            # The cache keeps itself out of git, and so out of a copy of the index.
            root = workspace.repository.root
            self._store = Store(root, workspace.cache_dir.relative_to(root) / "receipts")
        else:
            self._store = Store(root, Path(workspace.directory, COMMITTED_FOLDER))
        self.folder = self._store.folder
        keys = [*needs.keys.values(), *needs.base_keys.values()]
        paths = {*self._store.paths_about(needs.relevant_ids, keys), *self._recent_paths()}
        self._loaded = self._store.read(sorted(paths))
        self.coverage = Coverage(needs, receipts_in(self._loaded.files.values()))

    def notices(self) -> list[str]:
        notices = self._loaded.notices
        if self.is_local or not self._needs.ids:
            return notices
        if self._workspace.repository.ignores(f"{self.folder}/a.json"):
            notices.append(
                f"git ignores {self.folder}, so `ciguard verify` will find no recorded results in "
                "CI. Take it out of .gitignore, or set `receipts: local` if CI builds for itself."
            )
        return notices

    def recent(self) -> list[Receipt]:
        """The receipts that this branch has earned, or has from a branch that it grew from."""
        files = []
        for path, file in self._loaded.files.items():
            is_another_branchs = self.is_local and file.branch != self._branch
            if path not in self._merged_paths and not is_another_branchs:
                files.append(file)
        return receipts_in(files)

    def update(self, receipts: list[Receipt]) -> None:
        """Replace the branch's files by one, with these receipts and the older ones it needs."""
        recent = self._store.read(self._recent_paths())
        for path, problem in recent.unreadable.items():
            if not isinstance(problem, NewerReceiptError):
                self._store.delete([path])

        own = {path: file for path, file in recent.files.items() if self._is_own(path, file)}
        older = receipts_in(own.values())
        coverage = Coverage(self._needs, [*receipts_in(self._loaded.files.values()), *receipts])
        kept = [*still_needed(coverage, older, receipts), *receipts]
        if len(own) > 1 or kept != older:
            if kept:
                revision = 1 + max((file.revision for file in own.values()), default=0)
                self._store.write(ReceiptFile(self._branch, tuple(kept), revision))
            self._store.delete(own)
        if kept and not self.is_local:
            self._store.mark_as_generated()

    def _is_own(self, path: str, file: ReceiptFile) -> bool:
        """Whether the branch may replace a file that the base lacks.

        The file of a branch that this one is stacked on is that branch's to replace.
        """
        # A branch that the clone does not know has been renamed or deleted.
        if file.branch == self._branch or file.branch not in self._branches:
            return True
        if self.is_local or path in self._committed_paths:
            return False
        # The change was tested first, and its branch made afterwards.
        return any(receipt.node in self._needs.built for receipt in file.receipts)

    def _recent_paths(self) -> list[str]:
        return [path for path in self._store.paths() if path not in self._merged_paths]

    @cached_property
    def _branch(self) -> str | None:
        return self._workspace.repository.branch()

    @cached_property
    def _branches(self) -> set[str]:
        """The clone's branches, with and without the name of their remote."""
        names = self._workspace.repository.branches()
        return {*names, *(name.partition("/")[2] for name in names)}

    @cached_property
    def _merged_paths(self) -> Set[str]:
        """The files of the base, or of the last commit if there is no base, as --all allows."""
        workspace = self._workspace
        with suppress(CiguardError):
            return set(workspace.repository.files_in(workspace.base.commit, self.folder))
        return self._committed_paths

    @cached_property
    def _committed_paths(self) -> Set[str]:
        repository = self._workspace.repository
        return set(repository.files_in("HEAD", self.folder) if repository.resolve("HEAD") else ())


def receipts_for(workspace: Workspace, change: Change, root: Path) -> WorkspaceReceipts:
    """Read the receipts that bear on a change, from the repository or a copy of its index."""
    settings = workspace.settings
    needs = Needs(change, nodes_to_inspect(change, settings), settings, workspace.options)
    return WorkspaceReceipts(workspace, needs, root)


def still_needed(
    coverage: Coverage, older: Sequence[Receipt], new: Sequence[Receipt]
) -> list[Receipt]:
    """The older receipts that stay beside this run's new ones. `coverage` includes both.

    An outdated receipt stays until its node passes again: it tells what has changed since, and it
    holds once more if the edit is undone.
    """
    needs = coverage.needs
    head = needs.change.head
    renewed = {receipt.node: receipt for receipt in new}
    present = head.nodes.keys() & {receipt.node for receipt in older}
    keys = needs.keys | keys_of(head, present - needs.keys.keys())
    waiting = {*coverage.missing, *needs.change.plan.left_out, *head.disabled}
    needed = []
    for receipt in older:
        if receipt.vars != needs.vars:
            is_needed = True
        elif receipt.node in renewed:
            is_needed = _says_more(receipt, renewed[receipt.node], keys)
        else:
            is_needed = receipt.key == keys.get(receipt.node) or receipt.node in waiting
        if is_needed:
            needed.append(receipt)
    return needed


def _says_more(older: Receipt, newer: Receipt, keys: Mapping[str, str]) -> bool:
    """Whether a node's older receipt still vouches for something that its newer one does not."""
    if older.key != newer.key:
        return False
    if (older.passed and not newer.passed) or (older.finished and not newer.finished):
        return True
    only_in_older = older.tests.keys() - newer.tests.keys()
    return any(keys.get(test_id) == older.tests[test_id] for test_id in only_in_older)
