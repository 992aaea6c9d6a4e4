"""Puts a change, the facts about it and the rules' verdict together in one Report."""

import posixpath
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace

from ciguard.columns.unnamed import UNNAMED, is_unnamed
from ciguard.deploy.command import exact_selector
from ciguard.deploy.needs import after_the_merge
from ciguard.model.diff import Diff
from ciguard.model.digest import digest
from ciguard.model.errors import CiguardError
from ciguard.model.facts import Caveats, Facts
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import blockers, in_order
from ciguard.model.origins import edits_of, origins
from ciguard.model.plan import Change, Plan, PlannedNode
from ciguard.model.project import Node
from ciguard.model.reasons import Because
from ciguard.model.report import (
    ColumnChange,
    ExposureReport,
    Finding,
    NodeReport,
    Report,
    Unchecked,
)
from ciguard.model.settings import RuleSettings, Settings
from ciguard.model.wording import TIB, count
from ciguard.selection.properties import enforces_contract
from ciguard.selection.receipt_keys import WrittenInputs
from ciguard.workspace.plugin_files import edited_plugin_files
from ciguard.workspace.settings_file import SETTINGS_FILE
from ciguard.workspace.workspace import Workspace

_NOTICE = (
    "An unnamed column may have its name from a row, as in a pivot. "
    "`ciguard docs` and `ciguard diff` show the names."
)


def plan_report(
    command: str, workspace: Workspace, change: Change, facts: Facts, caveats: Caveats
) -> Report:
    """Report what is affected and why, and what became of it, without a verdict."""
    plan = change.plan
    reached = [exposure for exposure in change.head.exposures if exposure.id in plan.exposures]
    exposures = [ExposureReport(it.id, it.name, it.type, it.owner, it.parents) for it in reached]
    gaps = (*_plans_gaps(plan, facts), *_unseen_edits(workspace), *facts.unchecked)
    return replace(
        workspace.blank_report(command),
        target=change.head.target,
        nodes=tuple(_nodes(change, facts, workspace.settings)),
        unchecked=Unchecked.each_once(gaps),
        removed=plan.removed,
        exposures=tuple(exposures),
        notices=(*_notices(workspace, caveats), *facts.notices),
    )


def with_plans_verdict(report: Report, change: Change, facts: Facts, settings: Settings) -> Report:
    """Add to a plan what needs neither a warehouse nor receipts: contracts and moved tables."""
    deploy = after_the_merge(change, facts)
    has_contracts = change.base and any(map(enforces_contract, change.base.nodes.values()))
    # The rules take longer to import than most plans take to make.
    if not (facts.failures or has_contracts or deploy.left_behind or deploy.histories):
        return report
    from ciguard.rules.catalog import RULES
    from ciguard.rules.judge import judge_plan

    verdict = judge_plan(change, facts, settings)
    return replace(
        report,
        findings=tuple(verdict.findings),
        waivers=tuple(verdict.waivers),
        notices=(*report.notices, *verdict.notices),
        deploy=deploy,
        rule_titles={finding.rule: RULES[finding.rule].summary for finding in verdict.findings},
    )


def make_report(
    command: str, workspace: Workspace, change: Change, facts: Facts, caveats: Caveats
) -> Report:
    """Report the plan together with the verdict of all the rules."""
    from ciguard.rules.catalog import rules_in_use
    from ciguard.rules.judge import judge

    verdict = judge(change, facts, workspace.settings)
    report = plan_report(command, workspace, change, facts, caveats)
    _require_results(report, facts)
    known = rules_in_use(workspace.settings)
    rules = {finding.rule for finding in verdict.findings}
    diffs = []
    for node_id in in_order(change.head, facts.diffs):
        diffs.append(replace(facts.diffs[node_id], origins=origins(change, facts.diffs, [node_id])))
    report = replace(
        report,
        findings=tuple(verdict.findings),
        unchecked=tuple(dict.fromkeys(report.unchecked + Unchecked.each_once(verdict.unchecked))),
        column_changes=tuple(verdict.column_changes),
        nodes=tuple(_with_code_digests(report.nodes, change, diffs)),
        sample=workspace.options.sample if facts.sampled else None,
        diffs=tuple(diffs),
        diff_cost=next(iter(facts.diff_costs), None),
        deploy=after_the_merge(change, facts),
        waivers=tuple(verdict.waivers),
        notices=(*report.notices, *verdict.notices),
        debt=verdict.debt,
        rule_titles={name: known[name].summary for name in sorted(rules)},
    )
    return _with_unnamed_counted(report)


def lint_report(
    command: str,
    workspace: Workspace,
    change: Change,
    facts: Facts,
    caveats: Caveats,
    linted: Sequence[Node],
) -> Report:
    """Report the verdict of the `lint` rule alone."""
    from ciguard.rules.catalog import rules_in_use
    from ciguard.rules.judge import judge

    settings = workspace.settings
    known = rules_in_use(settings)
    others = {name: RuleSettings("off") for name in known if name != "lint"}
    verdict = judge(change, facts, replace(settings, rules={**settings.rules, **others}))
    notices = [*caveats.about_dbt, *facts.notices]
    if not linted:
        notices = ["No SQL file has changed."]
    elif caveats.stand_in:
        notices.append("The profile is missing or incomplete here, so a stand-in was used.")
    not_linted = {entry.node for entry in facts.unchecked}
    nodes = []
    for node in linted:
        if node.id in not_linted:
            continue
        reasons = tuple(reason.text for reason in change.plan.nodes[node.id].reasons)
        nodes.append(NodeReport(node.id, node.name, node.kind, node.path, "review", reasons))
    return replace(
        workspace.blank_report(command),
        target=change.head.target,
        nodes=tuple(nodes),
        findings=tuple(verdict.findings),
        unchecked=Unchecked.each_once(facts.unchecked),
        waivers=tuple(verdict.waivers),
        notices=tuple(notices),
        debt=verdict.debt,
        rule_titles={"lint": known["lint"].summary},
    )


def _plans_gaps(plan: Plan, facts: Facts) -> Iterator[Gap]:
    """Yield what the plan leaves out. A node that another one needs is built all the same."""
    for gap in plan.unchecked:
        is_built = gap.check == "build" and gap.node in facts.parents
        yield Why.ONLY_A_PARENT.gap(gap.node) if is_built else gap


def _unseen_edits(workspace: Workspace) -> Iterator[Gap]:
    """dbt's manifest has no trace of the catalogs, and both sides get the head's dbt-loom."""
    for name, check in (("catalogs.yml", "catalog"), ("dbt_loom.config.yml", "build")):
        file = posixpath.join(workspace.directory, name)
        if not workspace.options.all and file in workspace.changes.paths:
            yield Why.CATALOGS_CHANGED.gap(name=file).at(None, check)


def _require_results(report: Report, facts: Facts) -> None:
    """Raise if `check` has no result for a node that it planned, lest that count as passed."""
    for node in report.nodes:
        if report.command == "check" and node.action != "review" and node.id not in facts.results:
            raise CiguardError(
                f"{node.name} was planned, but has no result.",
                "Run again with --verbose to see dbt's own log.",
            )


def _nodes(change: Change, facts: Facts, settings: Settings) -> Iterator[NodeReport]:
    """Yield the planned nodes and the unchanged parents built for them, parents first."""
    shown = {}
    for node_id, reader in facts.parents.items():
        shown[node_id] = PlannedNode(node_id, "parent", (Because.NEEDED.reason(name=reader),))
    for node_id, planned in change.plan.nodes.items():
        # A spared node that a child needs is built like any unchanged parent.
        is_due = planned.action == "build" and node_id not in facts.spared
        if is_due or node_id not in shown:
            shown[node_id] = planned
    skipped_for = {}
    for node_id, root in blockers(change.head, facts.results).items():
        if facts.results.get(node_id) == "skipped" and facts.results[root] == "fail":
            skipped_for[node_id] = root
    for node_id in in_order(change.head, shown):
        planned = shown[node_id]
        node = change.head.nodes[node_id]
        billed = facts.bytes_billed.get(node_id)
        is_planned = planned.action == "build" or node_id in change.plan.left_out
        yield NodeReport(
            id=node_id,
            name=node.name,
            kind=node.kind,
            path=node.path,
            action=planned.action,
            reasons=tuple(reason.text for reason in planned.reasons),
            result=facts.results.get(node_id),
            parents=tuple(dict.fromkeys(_shown_parents(node, change, shown))),
            changed=planned.changed,
            affected=is_planned and node_id not in change.plan.unaffected,
            ephemeral=node.is_ephemeral,
            selector=exact_selector(node),
            seconds=facts.seconds.get(node_id),
            bytes_billed=billed,
            cost=None if billed is None else billed / TIB * settings.price_per_tib,
            skipped_for=skipped_for.get(node_id),
            shared_code=tuple(reason.text for reason in planned.reasons if reason.edit),
            edits=edits_of(change, node_id),
        )


def _with_code_digests(
    nodes: Iterable[NodeReport], change: Change, diffs: Iterable[Diff]
) -> Iterator[NodeReport]:
    """The written inputs are the same on every machine, and hold nothing of the environment."""
    inputs = WrittenInputs(change.head, change.plan.ignoring_graph)
    wanted = {origin for diff in diffs for origin in diff.origins}
    for node in nodes:
        if node.id in wanted:
            code = [inputs.as_text(change.head.nodes[node.id]), sorted(inputs.shared.items())]
            node = replace(node, code_digest=digest(code))
        yield node


def _shown_parents(node: Node, change: Change, shown: Container[str]) -> Iterator[str]:
    """Yield the parents that the report has. A source over a seed or model stands for it."""
    for parent_id in node.parents:
        parent = change.head.nodes[parent_id]
        if parent_id in shown:
            yield parent_id
        elif parent.kind == "source" and not node.is_test:
            yield from (underlying for underlying in parent.parents if underlying in shown)


def _notices(workspace: Workspace, caveats: Caveats) -> Iterator[str]:
    settings_file = posixpath.join(workspace.directory, SETTINGS_FILE)
    if not workspace.options.all and settings_file in workspace.changes.paths:
        yield f"This change edits {settings_file}, which holds ciguard's own settings."
    if not workspace.options.all and (edited := edited_plugin_files(workspace)):
        yield f"This change edits the team's own rules, in {', '.join(edited)}."
    yield from caveats.about_dbt
    if caveats.base_problem:
        yield (
            "Everything counts as new, because the commit to compare with cannot be used: "
            f"{caveats.base_problem}"
        )
    if caveats.stand_in:
        yield "The profile is missing or incomplete here, so a stand-in was used for parsing."
    if caveats.placeholders:
        names = ", ".join(caveats.placeholders)
        yield f"These variables are not set, and got a placeholder: {names}."


def _with_unnamed_counted(report: Report) -> Report:
    if not UNNAMED.search(repr(report)):
        return report
    return replace(
        report,
        findings=tuple(_findings(report.findings)),
        column_changes=tuple(_changes(report.column_changes)),
        notices=(*report.notices, _NOTICE),
    )


def _findings(findings: Iterable[Finding]) -> Iterator[Finding]:
    """Make one finding of those that differ only in the number of their column."""
    alike: Counter[Finding] = Counter()
    for finding in findings:
        if is_unnamed(finding.column or ""):
            message = UNNAMED.sub("(unnamed)", finding.message)
            fix = UNNAMED.sub("(unnamed)", finding.fix)
            alike[replace(finding, message=message, fix=fix, column=None)] += 1
        else:
            alike[finding] = 1
    for finding, number in alike.items():
        more = f" That goes for {count(number, 'unnamed column')}." if number > 1 else ""
        yield replace(finding, message=finding.message + more)


def _changes(changes: Iterable[ColumnChange]) -> Iterator[ColumnChange]:
    alike: Counter[ColumnChange] = Counter()
    for change in changes:
        if is_unnamed(change.column):
            alike[replace(change, column="")] += 1
        else:
            yield change
    for change, number in alike.items():
        yield replace(change, column=f"({count(number, 'unnamed column')})")
