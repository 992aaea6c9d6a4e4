"""What a run on this target cannot see of a change."""

from collections.abc import Iterable, Iterator

from ciguard.canonical.code import canonical_code
from ciguard.canonical.jinja import canonical_value
from ciguard.jinja.reads import reads_of_value, refs_in
from ciguard.model.gaps import Gap, Why
from ciguard.model.project import Node
from ciguard.model.reasons import Reason
from ciguard.model.wording import listing
from ciguard.selection.analysis import NAMING_CONFIG
from ciguard.selection.differences import Differences
from ciguard.selection.refs import RefIndex
from ciguard.selection.written_config import written_config

# These settings bear on no node's result. Each is reported under the name of this check.
_CHECK_BY_SETTING = {"on-run-end": "hook", "query-comment": "query-comment"}


def blind_spots(differences: Differences, changed: Iterable[Node]) -> Iterator[Gap]:
    """Yield what goes unchecked. `changed` has the planned nodes whose own inputs differ."""
    yield from _branches_on_target(differences, changed)
    for key, node in sorted(differences.head.disabled.items()):
        if node.owned and (gap := _disabled_change(differences, key, node)):
            yield gap.at(node.id)
    yield from _dangling_refs(differences)
    yield from _settings_beside_nodes(differences)
    yield from _analyses(differences)


def _branches_on_target(differences: Differences, changed: Iterable[Node]) -> Iterator[Gap]:
    head, analyzer = differences.head, differences.head_analyzer
    for node in changed:
        if node.owned and _has_unseen_branches(differences, node):
            yield Why.BRANCHES_ON_TARGET.gap(node.id, target=head.target)
    if analyzer.naming.reads.branches_on_target:
        old_naming = differences.base_analyzer.naming
        for change in differences.changes_within(head.name, analyzer.naming, old_naming):
            yield Why.NAMED_BY_TARGET.gap(change=change.text, target=head.target)


def _has_unseen_branches(differences: Differences, node: Node) -> bool:
    """A name that depends on the target counts only where the node's config has changed."""
    analysis = differences.head_analyzer.analysis(node)
    if analysis.whole.reads.branches_on_target:
        return True
    names = [written for key in NAMING_CONFIG for written in analysis.config.get(key, ())]
    is_named_by_target = any(written.reads.branches_on_target for written in names)
    return is_named_by_target and differences.is_reconfigured(node)


def _disabled_change(differences: Differences, key: str, node: Node) -> Gap | None:
    """Say how the change bears on a node that is disabled in the head, if it does."""
    base, target = differences.base, differences.head.target
    if key in base.nodes:
        if node.is_test:
            return _lost_parent(differences, base.nodes[key])
        return Why.DISABLED.gap(target=target)
    old = base.disabled.get(key)
    if old is None or (node != old and _differs(differences, node, old)):
        why = Why.TEST_STILL_DISABLED if node.is_test else Why.STILL_DISABLED
        return why.gap(state="edited" if old else "new", target=target)
    if node.is_test:
        return None
    if changes := _changes_on_other_targets(differences, node, old):
        return Why.DISABLED_HERE.gap(change=changes[0].text, target=target)
    return None


def _differs(differences: Differences, node: Node, old: Node) -> bool:
    """Say whether a disabled node has other code or other written config than it had."""
    now = written_config(differences.head, node)
    before = written_config(differences.base, old)
    return differences.is_edited(node, old) or now != before


def _lost_parent(differences: Differences, test: Node) -> Gap | None:
    """Say which removed nodes a test of the base names, if that is what disabled it.

    dbt only warns of a test that names a missing node, and never runs it again. A test that is
    switched off on purpose is left to the review of the node that it tests.
    """
    head, base = differences.head, differences.base
    gone = {each for each in test.parents if each not in head.nodes and each not in head.disabled}
    went_with_its_subjects = test.test and test.test.generic and gone.issuperset(test.subjects)
    if not gone or went_with_its_subjects:
        return None
    names = listing(base.nodes[parent].name for parent in gone)
    return Why.TEST_LOST_PARENT.gap(names=names)


def _changes_on_other_targets(differences: Differences, node: Node, old: Node) -> list[Reason]:
    """List the changes to a disabled node's macros and vars, if Jinja may enable it elsewhere."""
    now = differences.head_analyzer.analysis(node)
    may_be_enabled = any(written.computed for written in now.config.get("enabled", ()))
    if not may_be_enabled or node.package not in differences.base.packages:
        return []
    before = differences.base_analyzer.analysis(old)
    return differences.changes_within(node.package, now.whole, before.whole)


def _dangling_refs(differences: Differences) -> Iterator[Gap]:
    """Yield the nodes that name a removed node where dbt does not notice it.

    dbt resolves no ref in a disabled node, nor one in a branch that its parse does not take.
    """
    head, base = differences.head, differences.base
    before = {**base.disabled, **base.nodes}
    now = {**head.disabled, **head.nodes}
    if before.keys() <= now.keys():
        return
    lost = RefIndex(before[key] for key in before.keys() - now.keys())
    present = RefIndex(now.values())
    for _, node in sorted(now.items()):
        if not node.owned or node.is_test or not any(map(lost.resolve, refs_in(node.code))):
            continue
        refs = differences.head_analyzer.analysis(node).whole.reads.refs
        if dangling := [ref for ref in refs if lost.resolve(ref) and not present.resolve(ref)]:
            names = listing(".".join(ref.arguments) for ref in dangling)
            yield Why.DANGLING_REF.gap(node.id, names=names, target=head.target)


def _settings_beside_nodes(differences: Differences) -> Iterator[Gap]:
    """Yield the changes to settings that bear on no node's result, and so select nothing."""
    for name, package in differences.head.packages.items():
        if package.origin != "own":
            continue
        old_package = differences.base.packages.get(name)
        old_settings = old_package.settings if old_package else {}
        for key, check in _CHECK_BY_SETTING.items():
            value = package.settings.get(key)
            if not value:
                continue
            if canonical_value(value) != canonical_value(old_settings.get(key)):
                yield Why.SETTING_CHANGED.gap(name=key, package=name).at(None, check)
                continue
            reads = reads_of_value(value)
            now = differences.head_analyzer.walker(name).follow(reads)
            before = differences.base_analyzer.walker(name).follow(reads)
            for change in differences.changes_within(name, now, before):
                yield Why.SETTING_AFFECTED.gap(change=change.text, name=key).at(None, check)


def _analyses(differences: Differences) -> Iterator[Gap]:
    """Yield the new and edited files under dbt's `analysis-paths`."""

    def canonical(code: str) -> str:
        return canonical_code(code, "sql", differences.head.adapter)

    for analysis_id, code in sorted(differences.head.analyses.items()):
        old = differences.base.analyses.get(analysis_id)
        if old is None:
            verb = "is new"
        elif code != old and canonical(code) != canonical(old):
            verb = "changed"
        else:
            continue
        name = analysis_id.split(".", 2)[2]
        yield Why.ANALYSIS.gap(name=name, state=verb)
