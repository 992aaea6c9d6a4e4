"""The `not-run` findings of `verify`, each with what has changed since its node last passed."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

from ciguard.model.project import Node
from ciguard.model.report import Finding
from ciguard.model.wording import listing
from ciguard.receipts.coverage import Coverage
from ciguard.receipts.receipt import Receipt
from ciguard.receipts.workspace_receipts import WorkspaceReceipts
from ciguard.workspace.workspace import Workspace

# Something was changed on the branch or on the base. None means that receipts cannot tell which.
ChangedOn = Literal["branch", "base"] | None
# The causes of a node's new key are the names of the nodes that changed, by where they did.
Causes = dict[ChangedOn, set[str]]

_FIX = "Run `ciguard test`, and commit the results that it records."


def missing_receipts(workspace: Workspace, receipts: WorkspaceReceipts) -> list[Finding]:
    coverage = receipts.coverage
    if not coverage.missing:
        return []
    is_in_ci = "true" in (os.environ.get("GITHUB_ACTIONS"), os.environ.get("GITLAB_CI"))
    if receipts.is_local and is_in_ci and not workspace.options.staged and not coverage.held:
        return [_needs_a_maintainer(coverage)]
    base_name = "the base" if workspace.options.all else workspace.base.ref
    findings = not_run(coverage, receipts.recent(), base_name)
    if receipts.is_local:
        return [replace(finding, fix="Run `ciguard test`.") for finding in findings]
    if not workspace.options.staged:
        return findings

    # A receipt that the index lacks may be in the working tree, and then needs no new run.
    on_disk = WorkspaceReceipts(workspace, coverage.needs, workspace.repository.root)
    fix = f"Run `git add {receipts.folder}`."
    for index, node in enumerate(_untested(coverage)):
        if node.id in on_disk.coverage.held:
            problem = "has passed, but its recorded result is not staged"
            findings[index] = _finding(node, problem, fix)
    return findings


def _needs_a_maintainer(coverage: Coverage) -> Finding:
    """The one finding of a job without credentials, as a fork's, that no receipt can reach."""
    nodes = _untested(coverage)
    names = listing([node.name for node in nodes])
    return Finding(
        "not-run",
        "error",
        f"This job cannot test {names}: it builds nothing, and `receipts: local` keeps the "
        "results of `ciguard test` out of git.",
        "A maintainer must run `ciguard check` on this change, as by pushing it to a branch of "
        "this repository. Or the team sets `receipts: committed` in ciguard.yml.",
        path=nodes[0].path,
    )


def not_run(coverage: Coverage, recent: Iterable[Receipt], base_name: str) -> list[Finding]:
    """One finding for each untested node. `recent` are the receipts that the base lacks."""
    history = _OutdatedReceipts(coverage, recent, base_name)
    return [_finding(node, history.explain(node), _FIX) for node in _untested(coverage)]


def _untested(coverage: Coverage) -> list[Node]:
    """The nodes without a receipt, parents first.

    A test that waits for an untested node goes without saying, and is left out.
    """
    missing = set(coverage.missing)
    nodes = [coverage.needs.change.head.nodes[node_id] for node_id in coverage.missing]
    return [node for node in nodes if not node.is_test or missing.isdisjoint(node.parents)]


def _finding(node: Node, problem: str, fix: str) -> Finding:
    """A finding whose message is the node's name, followed by `problem`."""
    if node.is_test:
        message = f"The test {node.name} {problem}."
        subject_id = node.main_subject
        return Finding("not-run", "error", message, fix, subject_id, test=node.id, path=node.path)
    return Finding("not-run", "error", f"{node.name} {problem}.", fix, node.id, path=node.path)


class _OutdatedReceipts:
    """Tells from a node's outdated receipts why it has none that holds."""

    def __init__(self, coverage: Coverage, recent: Iterable[Receipt], base_name: str) -> None:
        self._coverage = coverage
        self._needs = coverage.needs
        self._base_name = base_name
        self._passed_earlier: dict[str, list[Receipt]] = defaultdict(list)
        for receipt in recent:
            if receipt.passed:
                self._passed_earlier[receipt.node].append(receipt)
        self._causes: dict[str, Causes] = {}

    def explain(self, node: Node) -> str:
        """Say why no receipt holds for the node, in words that follow its name.

        Parents must be explained before their children, which inherit the causes.
        """
        needs = self._needs
        receipts = self._coverage.at_present_key(node.id)
        if not node.is_test and any(map(needs.perhaps_unnamed, receipts)):
            return (
                "must be tested again: its YAML lists a column that its recorded result may not "
                "name"
            )
        if node.id not in needs.built:
            return "has no recorded result, and its lineage is needed to follow a sensitive column"
        if self._coverage.unfinished(node.id):
            return "has passed, but the run was cut off before it read the columns"
        if any(self._coverage.was_not_rehearsed(receipt, node) for receipt in receipts):
            return "was tested only with `rehearse: false`"
        for receipt in filter(self._coverage.has_same_base, receipts):
            if untried := self._coverage.untried_readers(receipt):
                names = listing(needs.change.head.nodes[node_id].name for node_id in untried)
                return f"must be tested again: {names} may not work after its next run"
        if any(receipt.passed for receipt in receipts):
            return (
                "must be tested again: its next run was not tried on the table that "
                f"{self._base_name} now gives it"
            )

        earlier = self._passed_earlier[node.id]
        if not earlier:
            reasons = ", ".join(reason.text for reason in needs.change.plan.nodes[node.id].reasons)
            if node.is_test:
                return f"has not run: {reasons}"
            return f"has not been tested: {reasons}"
        if any(receipt.key == needs.keys[node.id] for receipt in earlier):
            return "was tested only with other --vars"

        closest = min(earlier, key=lambda receipt: len(self._changed_parents(receipt)))
        self._causes[node.id] = self._find_causes(node, closest)
        where = {"branch": " on this branch", "base": f" on {self._base_name}", None: ""}
        clauses = []
        for changed_on, changed in self._causes[node.id].items():
            what = "it" if changed == {node.name} else listing(changed)
            clauses.append(f"{what} changed{where[changed_on]}")
        return f"must be tested again: since it passed, {', and '.join(clauses)}"

    def _changed_parents(self, receipt: Receipt) -> list[str]:
        """The parents whose keys are no longer those in the receipt."""
        keys = self._needs.keys
        return [each for each, old in receipt.parents.items() if each in keys and keys[each] != old]

    def _find_causes(self, node: Node, receipt: Receipt) -> Causes:
        """Find what has changed since the node earned this receipt."""
        needs = self._needs
        # A receipt made with --all knows no base.
        knows_base = receipt.base_key is not None
        base_moved = knows_base and not self._coverage.has_same_base(receipt)
        causes: Causes = defaultdict(set)
        changed_parents = self._changed_parents(receipt)
        if not changed_parents:
            causes["base" if base_moved else "branch"].add(node.name)
        for parent_id in changed_parents:
            name = needs.change.head.nodes[parent_id].name
            is_as_on_base = needs.keys[parent_id] == needs.base_keys.get(parent_id)
            if parent_id in self._causes:
                for changed_on, names in self._causes[parent_id].items():
                    causes[changed_on] |= names
            elif is_as_on_base and (base_moved or not knows_base):
                causes["base"].add(name)
            elif base_moved:
                causes[None].add(name)
            else:
                causes["branch"].add(name)
        return causes
