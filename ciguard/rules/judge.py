"""Runs the rules over a change, and decides which of their problems the change answers for."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from ciguard.columns.names import spellings
from ciguard.model.errors import CiguardError
from ciguard.model.facts import Facts, LintViolation
from ciguard.model.gaps import Gap, Why
from ciguard.model.plan import Change
from ciguard.model.project import Location, Node
from ciguard.model.report import ColumnChange, Finding, Severity, Waiver
from ciguard.model.settings import Settings
from ciguard.rules.built_in.data import one_jump_for_each_edit
from ciguard.rules.built_in.dataflow import sensitive_unmarked
from ciguard.rules.built_in.orphans import (
    OrphanExplainer,
    files_to_search,
    old_orphans,
    orphans,
    yaml_orphan,
)
from ciguard.rules.built_in.sql_text import lint_problem, lint_rule
from ciguard.rules.catalog import RULES, rules_in_use
from ciguard.rules.checking import check
from ciguard.rules.context import Context, Subject
from ciguard.rules.declaration import Problem, Rule
from ciguard.rules.inspection import neighbouring_nodes, touched_exposures
from ciguard.rules.metric_filters import dangling_references
from ciguard.rules.notices import mark_notices, waiver_notices
from ciguard.rules.order import by_importance
from ciguard.rules.scope import applies, judges, severity_of
from ciguard.rules.suspects import with_likely_edit
from ciguard.rules.waivers import Waivers, how_to_waive
from ciguard.yaml.positions import Positions


@dataclass
class Verdict:
    """All that the rules have to say about a change."""

    findings: list[Finding] = field(default_factory=list)
    unchecked: list[Gap] = field(default_factory=list)
    # This counts the problems that the base has too and that the change need not mend.
    debt: int = 0
    # These are the waivers that spared a finding.
    waivers: list[Waiver] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    column_changes: list[ColumnChange] = field(default_factory=list)


def judge(change: Change, facts: Facts, settings: Settings) -> Verdict:
    """Applies the rules to a change and to what the run has learned about it."""
    context = Context(change, facts, settings)
    triage = _Triage(context)
    for failure in (*facts.failures, *dangling_references(change)):
        triage.add_failure(failure)
    for node, rules in _nodes_to_judge(context):
        subject = context.subject(node)
        for rule in rules:
            triage.apply(rule, subject)
    triage.add_neighbours()
    for rule in RULES.values():
        triage.apply_to_change(rule)
    triage.add_orphans()
    triage.add_lint()

    verdict = triage.tidied()
    verdict.findings = one_jump_for_each_edit(verdict.findings, change, facts)
    verdict.findings = [each for each in verdict.findings if not _is_echo(each, verdict.findings)]
    verdict.unchecked = _not_yet_listed(verdict.unchecked, facts.unchecked)
    verdict.notices += waiver_notices(context)
    verdict.notices += mark_notices(context)
    for changes in context.column_changes.values():
        verdict.column_changes += changes
    return verdict


def judge_plan(change: Change, facts: Facts, settings: Settings) -> Verdict:
    """Applies the rules that need no warehouse."""
    triage = _Triage(Context(change, facts, settings))
    for failure in facts.failures:
        triage.add_failure(failure)
    triage.apply_to_change(RULES["contract-break"])
    triage.apply_to_change(RULES["relation-moved"])
    return triage.tidied()


def _nodes_to_judge(context: Context) -> Iterator[tuple[Node, Iterable[Rule]]]:
    """The user's nodes that the change answers for, each with the rules that it must meet."""
    nodes, planned = context.change.head.nodes, context.change.plan.nodes
    rules = rules_in_use(context.settings).values()
    for node_id in planned:
        node = nodes[node_id]
        if node.owned and not node.is_test:
            yield node, rules
    for exposure in touched_exposures(context):
        yield exposure, rules
    # A new mark upstream reaches nodes that are not otherwise affected.
    for node_id in sorted(context.exposed - planned.keys()):
        yield nodes[node_id], [sensitive_unmarked]


def _is_echo(failure: Finding, findings: list[Finding]) -> bool:
    """Whether an expression fails for want of a column whose removal is an error already."""
    if failure.rule != "expression-failed":
        return False
    words = re.findall(r"\w+", failure.message.lower())
    for other in findings:
        is_removal = other.rule == "column-removed" and other.severity == "error"
        if is_removal and other.node == failure.node and (other.column or "").lower() in words:
            return True
    return False


def _not_yet_listed(unchecked: list[Gap], listed: list[Gap]) -> list[Gap]:
    """The unchecked things, each once, without those that a step of the run has listed itself."""
    known = {(gap.node, gap.check) for gap in listed}
    return [gap for gap in dict.fromkeys(unchecked) if (gap.node, gap.check) not in known]


class _Triage:
    """Sorts each problem into a finding, old debt, a waived one or one that cannot be judged."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.head = context.change.head
        self.positions = Positions(self.head)
        self.verdict = Verdict()

    def tidied(self) -> Verdict:
        """The verdict, with its findings in order, and each waiver and notice once."""
        verdict, rules = self.verdict, rules_in_use(self.context.settings)
        verdict.findings = by_importance(verdict.findings, self.context.change, rules)
        verdict.waivers = list(dict.fromkeys(verdict.waivers))
        verdict.notices = list(dict.fromkeys(verdict.notices))
        return verdict

    def apply(self, rule: Rule, subject: Subject) -> None:
        """Runs a rule on one of the head's nodes, and on its base too if it finds anything."""
        node = subject.node
        outcomes = self._run(rule, subject)
        if not outcomes:
            return
        waivers = Waivers(node)
        old = self._old_problems(rule, subject.before)
        for outcome in outcomes:
            if isinstance(outcome, Gap):
                self.verdict.unchecked.append(outcome)
            elif waiver := waivers.find(rule.name, outcome.column):
                self.verdict.waivers.append(waiver)
            elif self._is_new(outcome, old) or self._debt_counts(node.id):
                self._report(rule, node, outcome)
            else:
                self._add_old_problem(rule, node, outcome)

    def _is_new(self, problem: Problem, old_keys: set[tuple[str, str]]) -> bool:
        return not problem.old and old_keys.isdisjoint(self._keys(problem))

    def _add_old_problem(self, rule: Rule, node: Node, problem: Problem) -> None:
        """Counts a problem as old debt, unless only the base's unknown columns could prove it."""
        reads_columns = rule.drift or problem.drift
        if not reads_columns or self.context.knows_base_columns(node.id):
            self.verdict.debt += 1
        elif node.id in self.context.change.plan.edited:
            self._report(rule, node, problem)
        elif rule.drift:
            self.verdict.unchecked.append(Why.DRIFT_MAY_BE_OLD.gap(node.id))
        else:
            self.verdict.unchecked.append(Why.BREAK_MAY_BE_OLD.gap(node.id, name=rule.name))

    def add_neighbours(self) -> None:
        """Reports what the change makes worse in unchanged nodes, by rules that see the graph."""
        settings = self.context.settings
        rules = []
        for rule in rules_in_use(settings).values():
            if rule.is_public and (rule.is_plugin or rule.name in settings.rules):
                rules.append(rule)
        if not rules:
            return
        for node in neighbouring_nodes(self.context):
            subject = self.context.subject(node)
            for rule in rules:
                self._add_new_problems(rule, subject)

    def _add_new_problems(self, rule: Rule, subject: Subject) -> None:
        problems = [found for found in self._run(rule, subject) if isinstance(found, Problem)]
        if not problems:
            return
        waivers = Waivers(subject.node)
        old = self._old_problems(rule, subject.before)
        for problem in problems:
            if self._is_new(problem, old) and not waivers.find(rule.name, problem.column):
                self._report(rule, subject.node, problem)

    def apply_to_change(self, rule: Rule) -> None:
        """Runs a rule that sees the whole change, if it is one."""
        if Context not in rule.takes:
            return
        with _failing_closed(rule, "the change"):
            outcomes = list(rule.function(self.context))
        for node, outcome in outcomes:
            node = self.head.nodes.get(node.id, node)
            if not self._applies(rule, node.path):
                continue
            if isinstance(outcome, Gap):
                self.verdict.unchecked.append(outcome)
                continue
            holder = self._waiver_holder(node)
            if rule.fresh_waiver:
                waiver = self._fresh_waiver(rule, holder, outcome.column)
            else:
                waiver = Waivers(holder).find(rule.name, outcome.column)
            if waiver:
                self.verdict.waivers.append(waiver)
            else:
                self._report(rule, node, outcome)

    def _waiver_holder(self, node: Node) -> Node:
        """The node itself, or what the head has in place of a node that is gone."""
        if node.id in self.head.nodes:
            return node
        if node.id in self.head.disabled:
            return self.head.disabled[node.id]
        base_ids = self.context.change.plan.base_ids
        for other in self.head.nodes.values():
            is_version = other.version and other.declared_name == node.declared_name
            if base_ids.get(other.id) == node.id or (is_version and other.package == node.package):
                return other
        return node

    def add_failure(self, failure: Finding) -> None:
        """Takes in a finding of the run itself, and gives it its line and its severity."""
        rule = RULES[failure.rule]
        node = self.head.nodes.get(failure.node or "")
        if not self._applies(rule, failure.path or ""):
            return
        may_be_meant = rule.name in ("rerun-changes-rows", "relation-moved")
        if may_be_meant and (meant := Waivers(node).find(rule.name, None)):
            self.verdict.waivers.append(meant)
            return
        # A waiver promises a step in production, so it excuses only what such a step cures.
        if node and failure.cure:
            waiver = self._fresh_waiver(rule, node, failure.column)
            if waiver:
                self.verdict.waivers.append(waiver)
                return
            old = self.context.base_node(node.id)
            reason = f"a {failure.cure} is planned"
            how = how_to_waive(node, old, rule.name, reason, self.head.user_macros)
            failure = replace(failure, fix=f"{failure.fix} To waive it once that is planned: {how}")
        if failure.rule == "test-failed":
            failure = with_likely_edit(failure, self.context.change, self.context.facts)
        if failure.line is None:
            location = self._locate(failure, node)
            if location:
                failure = replace(failure, path=location.path, line=location.line)
        severity = severity_of(rule, self.context.settings, failure.severity)
        self.verdict.findings.append(replace(failure, severity=severity))

    def add_orphans(self) -> None:
        change = self.context.change
        paths = [path for path in files_to_search(change) if self._applies(yaml_orphan, path)]
        with _failing_closed(yaml_orphan, "the YAML files"):
            found = list(orphans(self.head, self.positions, paths))
            if not found:
                return
            old = old_orphans(change, paths)
            explainer = OrphanExplainer(change)
            for name, location in found:
                # An orphan belongs to no affected model, so `enforce` never makes an old one count.
                if name in old:
                    self.verdict.debt += 1
                else:
                    self._report(yaml_orphan, None, explainer.problem(name, location))

    def add_lint(self) -> None:
        for violation in self.context.facts.lint:
            node = self.head.nodes[violation.node]
            if not node.owned or not self._applies(lint_rule, violation.path):
                continue
            if waiver := Waivers(node).find(lint_rule.name, None):
                self.verdict.waivers.append(waiver)
            elif violation.old and self.context.base and not self._old_lint_counts(violation):
                self.verdict.debt += 1
            else:
                self._report(lint_rule, node, lint_problem(violation, node))

    def _old_lint_counts(self, violation: LintViolation) -> bool:
        """An edit of one line must not make its author reformat the whole file."""
        if violation.formattable:
            return self.context.settings.enforce == "all" and self._debt_counts(violation.node)
        return self._debt_counts(violation.node)

    def _applies(self, rule: Rule, path: str) -> bool:
        return applies(rule, self.context.settings, self.head, path)

    def _run(self, rule: Rule, subject: Subject) -> list[Problem | Gap]:
        node = subject.node
        if not judges(rule, self.context.settings, subject.project, node):
            return []
        with _failing_closed(rule, node.name):
            return list(check(rule, subject))

    def _old_problems(self, rule: Rule, before: Subject | None) -> set[tuple[str, str]]:
        """The keys of the problems that the base has too, apart from those that it waived."""
        if before is None:
            return set()
        waivers = Waivers(before.node)
        keys = set()
        for outcome in self._run(rule, before):
            if isinstance(outcome, Problem) and not waivers.find(rule.name, outcome.column):
                keys |= self._keys(outcome)
        return keys

    def _keys(self, problem: Problem) -> set[tuple[str, str]]:
        """What a problem is recognised by on the other side: its column's name and its key."""
        column_keys = spellings(self.head.adapter, problem.column or "")
        return {(column_key, problem.key or "") for column_key in column_keys}

    def _debt_counts(self, node_id: str) -> bool:
        """Whether `enforce` makes the change answer for this node's old debt."""
        enforce, plan = self.context.settings.enforce, self.context.change.plan
        if node_id in self.context.facts.proved_same:
            return False
        if enforce == "all":
            return node_id in plan.nodes
        return enforce == "changed" and node_id in plan.edited

    def _fresh_waiver(self, rule: Rule, node: Node, column: str | None) -> Waiver | None:
        """The waiver of a failure, if this change adds or rewords it.

        A planned full refresh excuses one change, and not all that follow it.
        """
        waivers = Waivers(node).covering(rule.name, column)
        old = Waivers(self.context.base_node(node.id)).covering(rule.name, column)
        for waiver in waivers:
            if all(waiver.reason != earlier.reason for earlier in old):
                return waiver
        if waivers:
            self.verdict.notices.append(
                f"{rule.name} is not waived on {node.name}: the reason was written for an earlier "
                "change. Reword it if it holds for this one."
            )
        return None

    def _locate(self, failure: Finding, node: Node | None) -> Location | None:
        """The line of a failed test, or of the node's entry if the failure is in its YAML file."""
        test = self.head.nodes.get(failure.test or "")
        if test and failure.path in (None, test.path):
            return self.positions.of_test(test)
        if node and failure.path and failure.path == node.yaml_path:
            return self.positions.of(node, failure.column)
        return None

    def _entry_line(self, node: Node, column: str | None) -> Location:
        if node.kind == "exposure":
            file = self.positions.file(node.path)
            for item in file.root.list_at("exposures"):
                if item.text("name") == node.name:
                    return file.locate(item)
        return self.positions.of(node, column)

    def _report(self, rule: Rule, node: Node | None, problem: Problem) -> None:
        location = problem.location
        if location is None:
            assert node, "A problem that belongs to no node must have a location."
            if problem.line is None:
                location = self._entry_line(node, problem.column)
            else:
                location = Location(node.path, node.first_line + problem.line - 1)
        severity: Severity = "warning"
        if not problem.advisory:
            severity = severity_of(rule, self.context.settings, problem.severity)
        finding = Finding(
            rule.name,
            severity,
            problem.message,
            problem.fix,
            node=node.id if node else None,
            column=problem.column,
            path=location.path,
            line=location.line,
        )
        self.verdict.findings.append(finding)


@contextmanager
def _failing_closed(rule: Rule, where: str) -> Iterator[None]:
    """Stops the run if a rule crashes, since a rule that did not run must not count as passed."""
    try:
        yield
    except CiguardError:
        raise
    except Exception as error:
        raise CiguardError(
            f"The rule {rule.name} crashed on {where}: {type(error).__name__}: {error}",
            f"Report this as a bug in ciguard. Until it is mended, set `{rule.name}: off` under "
            "`rules:` in ciguard.yml.",
        ) from error
