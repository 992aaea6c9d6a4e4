"""Runs the rules over a change, and decides which of their problems the change answers for."""

from dataclasses import dataclass, field, replace

from ciguard.columns.names import spellings
from ciguard.model.facts import Facts
from ciguard.model.gaps import Gap, Why
from ciguard.model.plan import Change
from ciguard.model.project import Location, Node
from ciguard.model.report import ColumnChange, Finding, Waiver
from ciguard.model.settings import Settings
from ciguard.rules.built_in.data import one_jump_for_each_edit
from ciguard.rules.built_in.dataflow import mark_notices, sensitive_unmarked
from ciguard.rules.built_in.reported import is_echo, with_likely_edit
from ciguard.rules.catalog import RULES, active_rules, rules_in_use
from ciguard.rules.checking import check, failing_closed
from ciguard.rules.context import Context, Subject
from ciguard.rules.declaration import Problem, Rule
from ciguard.rules.inspection import neighbours, touched_exposures
from ciguard.rules.order import by_importance
from ciguard.rules.scope import applies, is_on, severity_of
from ciguard.rules.waivers import Waivers, how_to_waive, waiver_notices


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
    rules = active_rules(settings)
    # A rule that takes nothing only describes the run's own findings.
    for_nodes = [rule for rule in rules if rule.takes and Context not in rule.takes]
    planned = [change.head.nodes[node_id] for node_id in change.plan.nodes]
    own_nodes = [node for node in planned if node.owned and not node.is_test]
    for node in (*own_nodes, *touched_exposures(context)):
        triage.apply(for_nodes, node)
    # A new mark upstream reaches nodes that are not otherwise affected.
    for node_id in sorted(context.exposed - change.plan.nodes.keys()):
        triage.apply([sensitive_unmarked], change.head.nodes[node_id])
    # Only a public rule can see the graph, and so find an unchanged node made worse.
    if public := [rule for rule in rules if rule.is_public]:
        for node_id in neighbours(context):
            triage.apply(public, change.head.nodes[node_id], is_neighbour=True)
    for rule in rules:
        if Context in rule.takes:
            triage.apply_to_change(rule)

    verdict = triage.tidied()
    findings = one_jump_for_each_edit(verdict.findings, change, facts)
    verdict.findings = [each for each in findings if not is_echo(each, findings)]
    verdict.notices += [*waiver_notices(context), *mark_notices(context)]
    for changes in context.column_changes.values():
        verdict.column_changes += changes
    return verdict


def judge_plan(change: Change, facts: Facts, settings: Settings) -> Verdict:
    """Applies the rules that need no warehouse."""
    triage = _Triage(Context(change, facts, settings))
    for rule in (RULES["contract-break"], RULES["relation-moved"]):
        if is_on(rule, settings):
            triage.apply_to_change(rule)
    return triage.tidied()


class _Triage:
    """Sorts each problem into a finding, old debt, a waived one or one that cannot be judged."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.head = context.change.head
        self.settings = context.settings
        self.positions = context.head.positions
        self.verdict = Verdict()
        for failure in context.facts.failures:
            self._add_failure(failure)

    def tidied(self) -> Verdict:
        """The verdict, with its findings in order, and all else once."""
        verdict, rules = self.verdict, rules_in_use(self.settings)
        verdict.findings = by_importance(verdict.findings, self.context.change, rules)
        verdict.waivers = list(dict.fromkeys(verdict.waivers))
        verdict.notices = list(dict.fromkeys(verdict.notices))
        listed_by_steps = {(gap.node, gap.check) for gap in self.context.facts.unchecked}
        gaps = dict.fromkeys(verdict.unchecked)
        verdict.unchecked = [gap for gap in gaps if (gap.node, gap.check) not in listed_by_steps]
        return verdict

    def apply(self, rules: list[Rule], node: Node, is_neighbour: bool = False) -> None:
        """Runs rules on a node. An unchanged neighbour answers only for what is made worse."""
        subject, waivers = Subject(self.context.head, node), Waivers(node)
        for rule in rules:
            outcomes = check(rule, subject)
            old_keys = self._old_keys(rule, subject) if outcomes else set()
            for outcome in outcomes:
                if isinstance(outcome, Gap):
                    if not is_neighbour:
                        self.verdict.unchecked.append(outcome)
                    continue
                is_new = not outcome.old and old_keys.isdisjoint(self._keys(outcome))
                waiver = waivers.find(rule.name, outcome.column)
                if is_neighbour and (waiver or not is_new):
                    continue
                if waiver:
                    self.verdict.waivers.append(waiver)
                elif is_new or self.context.debt_counts(node.id):
                    self._report(rule, node, outcome)
                else:
                    self._add_old_problem(rule, node, outcome)

    def _old_keys(self, rule: Rule, subject: Subject) -> set[tuple[str, str]]:
        """The keys of the problems that the base has, apart from those that it waived."""
        keys = set()
        if subject.before:
            waivers = Waivers(subject.before.node)
            for outcome in check(rule, subject.before):
                if isinstance(outcome, Problem) and not waivers.find(rule.name, outcome.column):
                    keys |= self._keys(outcome)
        return keys

    def _keys(self, problem: Problem) -> set[tuple[str, str]]:
        """What a problem is recognised by on the other side: its column's name and its key."""
        column_keys = spellings(self.head.adapter, problem.column or "")
        return {(column_key, problem.key or "") for column_key in column_keys}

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

    def apply_to_change(self, rule: Rule) -> None:
        """Runs a rule that sees the whole change. It tells new problems from old ones itself."""
        with failing_closed(rule):
            outcomes = list(rule.function(self.context))
        for node, outcome in outcomes:
            node = node and self.head.nodes.get(node.id, node)
            if node and not applies(rule, self.settings, self.head, node.path):
                continue
            if isinstance(outcome, Gap):
                self.verdict.unchecked.append(outcome)
            elif node and self._waive(rule, node, outcome.column, rule.fresh_waiver):
                continue
            elif outcome.old:
                self.verdict.debt += 1
            else:
                self._report(rule, node, outcome)

    def _waive(self, rule: Rule, node: Node, column: str | None, only_fresh: bool) -> bool:
        """Uses the node's waiver of a rule, and says whether it has one.

        A fresh waiver is one that this change adds or rewords: a planned full refresh excuses one
        change, and not all that follow it.
        """
        node = self._waiver_holder(node)
        waivers = Waivers(node).covering(rule.name, column)
        old = Waivers(self.context.base_node(node.id) if only_fresh else None)
        old_reasons = [waiver.reason for waiver in old.covering(rule.name, column)]
        for waiver in waivers:
            if waiver.reason not in old_reasons:
                self.verdict.waivers.append(waiver)
                return True
        if waivers:
            self.verdict.notices.append(
                f"{rule.name} is not waived on {node.name}: the reason was written for an earlier "
                "change. Reword it if it holds for this one."
            )
        return False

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

    def _add_failure(self, failure: Finding) -> None:
        """Takes in a finding of the run itself, and gives it its line and its severity."""
        rule = RULES[failure.rule]
        node = self.head.nodes.get(failure.node or "")
        if not applies(rule, self.settings, self.head, failure.path or ""):
            return
        may_be_meant = rule.name in ("rerun-changes-rows", "relation-moved")
        if node and may_be_meant and self._waive(rule, node, None, only_fresh=False):
            return
        # A waiver promises a step in production, so it excuses only what such a step cures.
        if node and failure.cure:
            if self._waive(rule, node, failure.column, only_fresh=True):
                return
            old = self.context.base_node(node.id)
            reason = f"a {failure.cure} is planned"
            how = how_to_waive(node, old, rule.name, reason, self.head.user_macros)
            failure = replace(failure, fix=f"{failure.fix} To waive it once that is planned: {how}")
        if failure.rule == "test-failed":
            failure = with_likely_edit(failure, self.context.change, self.context.facts)
        if failure.line is None and (location := self._locate(failure, node)):
            failure = replace(failure, path=location.path, line=location.line)
        severity = severity_of(rule, self.settings, failure.severity)
        self.verdict.findings.append(replace(failure, severity=severity))

    def _locate(self, failure: Finding, node: Node | None) -> Location | None:
        """The line of a failed test, or of the node's entry if the failure is in its YAML file."""
        test = self.head.nodes.get(failure.test or "")
        if test and failure.path in (None, test.path):
            return self.positions.of_test(test)
        if node and failure.path and failure.path == node.yaml_path:
            return self.positions.of(node, failure.column)
        return None

    def _report(self, rule: Rule, node: Node | None, problem: Problem) -> None:
        location = problem.location
        if location is None:
            assert node, "A problem that belongs to no node must have a location."
            if problem.line is None:
                location = self.positions.of(node, problem.column)
            else:
                location = Location(node.path, node.first_line + problem.line - 1)
        finding = Finding(
            rule.name,
            "warning" if problem.advisory else severity_of(rule, self.settings, problem.severity),
            problem.message,
            problem.fix,
            node=node.id if node else None,
            column=problem.column,
            path=location.path,
            line=location.line,
        )
        self.verdict.findings.append(finding)
