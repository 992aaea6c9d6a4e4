"""The counts and sentences that every format shares."""

from collections import Counter
from collections.abc import Container, Iterable

from ciguard.model.project import TEST_KINDS
from ciguard.model.report import (
    Action,
    ColumnChange,
    ExposureReport,
    Finding,
    NodeReport,
    Report,
    RunError,
)
from ciguard.model.wording import count, size, some
from ciguard.reports.grouping import by_text, group_findings, group_unchecked, grouped
from ciguard.reports.names import Names

VERDICTS = {"pass": "Passed", "fail": "Failed", "error": "Could not finish"}
_GATES = ("check", "test", "verify")
_SPARED = "Spared {}, whose affected parents came out identical."


def is_test(node: NodeReport) -> bool:
    return node.kind in TEST_KINDS


def with_action(nodes: Iterable[NodeReport], action: Action) -> list[NodeReport]:
    return [node for node in nodes if node.action == action]


def affected_nodes(nodes: Iterable[NodeReport]) -> list[NodeReport]:
    """Return what is built for the change's sake, without tests and mere ancestors."""
    return [node for node in with_action(nodes, "build") if not is_test(node)]


def own_tests(report: Report) -> list[NodeReport]:
    """Return the tests that run for a reason of their own, and not merely with their model."""
    built = {node.id for node in with_action(report.nodes, "build")}
    changed = {node.id for node in report.nodes if node.changed}
    tests = []
    for test in filter(is_test, report.nodes):
        has_changed_alone = test.changed and changed.isdisjoint(test.parents)
        if has_changed_alone or built.isdisjoint(test.parents):
            tests.append(test)
    return tests


def location(finding: Finding) -> str:
    if finding.path and finding.line:
        return f"{finding.path}:{finding.line}"
    return finding.path or ""


def with_fix(problem: Finding | RunError) -> str:
    return f"{problem.message}\nFix: {problem.fix}" if problem.fix else problem.message


def count_kinds(nodes: Iterable[NodeReport]) -> str:
    """Count the nodes by kind, as in `3 models, 1 seed`."""
    kinds = Counter("test" if is_test(node) else node.kind for node in nodes)
    tests_last = sorted(kinds, key=lambda kind: (kind == "test", kind))
    return ", ".join(count(kinds[kind], kind) for kind in tests_last)


def count_severity(report: Report, severity: str) -> int:
    return sum(finding.severity == severity for finding in report.findings)


def is_plan(report: Report) -> bool:
    """Tell whether the report is of a plan that could be made. Nothing in that has passed yet."""
    return report.command == "plan" and report.status == "pass"


def sample(report: Report) -> str:
    """The warning with which the report of a sample opens. Any other report has none."""
    if not report.sample:
        return ""
    return f"This is a sample: the last {report.sample} of each input that has an `event_time`."


def headline(report: Report) -> str:
    """Give the verdict, as in `Failed: 2 errors, 1 warning`. What is said once counts once."""
    problems = Counter[str](group[0].severity for group in group_findings(report.findings))
    parts = [count(problems[level], level) for level in ("error", "warning") if problems[level]]
    if report.unchecked:
        parts.append(f"{len(group_unchecked(report)):,} not checked")
    verdict = "Planned" if is_plan(report) else VERDICTS[report.status]
    return f"{verdict}: {', '.join(parts)}" if parts else verdict


def _work_done(report: Report) -> list[str]:
    """Say what became of the nodes, in short sentences."""
    if report.command == "plan":
        return [_work_planned(report)] if is_plan(report) else []
    if not report.nodes and report.status == "pass" and report.command in _GATES:
        return ["Nothing to build."]
    with_failing_rows = {found.test for found in report.findings if found.rule == "test-failed"}

    def outcome(node: NodeReport) -> str | None:
        if node.result == "pass" and node.id in with_failing_rows:
            return "warned"
        return "review" if node.action == "review" else node.result

    by_outcome = grouped(report.nodes, outcome)
    passed = by_outcome.get("pass", [])
    sentences = []
    built = [count_kinds(affected_nodes(passed)), _count_ancestors(passed)]
    if any(built):
        sentences.append(f"Built {' and '.join(filter(None, built))}.")
    reviewed = "Linted {}." if report.command in ("lint", "format") else "Reviewed {}."
    groups = {
        "{} passed.": list(filter(is_test, passed)),
        "{} warned.": by_outcome.get("warned"),
        "{} failed.": by_outcome.get("fail"),
        "Skipped {}.": by_outcome.get("skipped"),
        _SPARED: by_outcome.get("spared"),
        "Recorded results cover {}.": by_outcome.get("recorded"),
        "Reused {}.": by_outcome.get("reused"),
        reviewed: with_action(report.nodes, "review"),
    }
    return sentences + [form.format(count_kinds(nodes)) for form, nodes in groups.items() if nodes]


def work_and_cost(report: Report) -> str:
    """Add the bill, as in `1.5 GiB billed, about $0.01`, if the warehouse bills by the byte."""
    sentences = _work_done(report)
    if billed := [node for node in report.nodes if node.bytes_billed is not None]:
        total = sum(node.bytes_billed or 0 for node in billed)
        sentences.append(f"{bill(total, sum(node.cost or 0 for node in billed))}.")
    return " ".join(sentences)


def spared(report: Report) -> str:
    """Say how many nodes and tests did not have to run, and why. The text is empty if none."""
    nodes = [node for node in report.nodes if node.result == "spared"]
    return _SPARED.format(count_kinds(nodes)) if nodes else ""


def skips(report: Report) -> list[str]:
    """Say for each failure what was skipped for it."""
    name = Names(report)
    sentences = []
    for cause, nodes in grouped(report.nodes, lambda node: node.skipped_for).items():
        # A model's own tests go without saying.
        models = some([node.name for node in nodes if not is_test(node)], 4)
        if cause and models:
            skipped = count_kinds(nodes)
            sentences.append(f"Skipped {skipped}, because {name(cause)} failed: {models}")
    return sentences


def _work_planned(report: Report) -> str:
    work = {
        "build": count_kinds(affected_nodes(report.nodes)),
        "run": count_kinds(filter(is_test, with_action(report.nodes, "build"))),
        "first build": _count_ancestors(report.nodes),
        "review": count_kinds(with_action(report.nodes, "review")),
    }
    clauses = [f"{verb} {what}" for verb, what in work.items() if what]
    return f"Would {'; '.join(clauses)}." if clauses else "Nothing to build."


def _count_ancestors(nodes: Iterable[NodeReport]) -> str:
    """Count the nodes that are built only for those below them. The text is empty if none is."""
    ancestors = with_action(nodes, "parent")
    kind = "needed" if any(ancestor.affected for ancestor in ancestors) else "unchanged"
    return count(len(ancestors), f"{kind} ancestor") if ancestors else ""


def comparison(report: Report) -> str:
    """Name the base and the target, as in `Compared with main (1a2b3c4), on target staging.`"""
    parts = []
    if report.base:
        commit = (report.base_commit or "")[:7]
        aside = "" if report.base.startswith(commit) else f" ({commit})"
        parts.append(f"compared with {report.base}{aside}")
    if report.target:
        parts.append(f"on target {report.target}")
    text = ", ".join(parts)
    return f"{text[0].upper()}{text[1:]}." if text else ""


def bill(bytes_billed: int, dollars: float | None) -> str:
    text = f"{size(bytes_billed)} billed"
    if not dollars:
        return text
    if dollars < 0.01:
        return f"{text}, under $0.01"
    return f"{text}, about ${dollars:,.2f}"


def effort(node: NodeReport) -> str:
    """Give a node's time, as in `1.2s`, and its bytes where they are billed."""
    parts = []
    if node.seconds:
        decimals = 2 if node.seconds < 1 else 1
        parts.append(f"{node.seconds:.{decimals}f}s")
    if node.bytes_billed is not None:
        parts.append(size(node.bytes_billed))
    return ", ".join(parts)


def debt(report: Report) -> str:
    if not report.debt:
        return ""
    verb = "does" if report.debt == 1 else "do"
    return f"{count(report.debt, 'older finding')} {verb} not count against this change."


def column_change(change: ColumnChange) -> str:
    if change.change == "renamed":
        doubt = " (a guess)" if change.guessed else ""
        return f"`{change.before}` renamed to `{change.after}`{doubt}"
    if change.change == "retyped":
        return f"`{change.column}` changed its type from {change.before} to {change.after}"
    return f"`{change.column}` {change.change}"


def column_changes_by_node(report: Report) -> dict[str, str]:
    """List each node's column changes, by its id. The columns that are gone come first."""
    texts = {}
    for node_id, own in grouped(report.column_changes, lambda change: change.node).items():
        own.sort(key=lambda change: change.change not in ("removed", "renamed"))
        texts[node_id] = some([column_change(change) for change in own], 8)
    return texts


def column_change_lines(report: Report, limit: int, without: Container[str] = ()) -> list[str]:
    """List each node's column changes, with one line for the nodes that have the same."""
    name = Names(report)
    changes = column_changes_by_node(report)
    return by_text({name(each): own for each, own in changes.items() if each not in without}, limit)


def exposure(affected: ExposureReport) -> str:
    """Name an exposure with its type and its owner."""
    details = ", ".join(filter(None, (affected.type, affected.owner)))
    return f"{affected.name} ({details})"


def removals(report: Report) -> list[str]:
    """Say of each node that is gone whether it was renamed or removed."""
    name = Names(report)
    lines = []
    for removed in report.removed:
        if removed.renamed_to:
            lines.append(f"{removed.name} renamed to {name(removed.renamed_to)}")
        else:
            lines.append(f"{removed.name} removed ({removed.path})")
    return lines
