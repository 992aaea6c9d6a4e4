"""JUnit XML: a case for each node, test and finding. What was not checked is skipped."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ciguard.model.report import Finding, NodeReport, Report, Unchecked
from ciguard.reports.escaping import for_log, one_line, shorten
from ciguard.reports.finding_lists import overviews
from ciguard.reports.names import Names
from ciguard.reports.summary import is_test, location, with_fix

# The findings of these rules say why a node's own result is `fail`.
_ABOUT_THE_RUN = ("build-failed", "test-failed", "unsafe-write", "over-budget")
_WHY_NOT_RUN = {
    "recorded": "A recorded result covers it.",
    "reused": "Its result from an earlier push still holds.",
    "spared": "It did not need building: its affected parents came out identical.",
}


def render(report: Report) -> str:
    all_cases = []
    suites = []
    for title, cases in _cases_by_suite(report).items():
        if cases:
            all_cases += cases
            suites.append(_suite(title, cases))
    root = _counted("testsuites", "ciguard", all_cases)
    root.extend(suites)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _cases_by_suite(report: Report) -> dict[str, list[Element]]:
    name = Names(report)
    ran = [node for node in report.nodes if node.action != "review"]
    causes: dict[str | None, list[Finding]] = {node.id: [] for node in ran}
    rule_cases = []
    for finding in report.findings:
        owner = finding.test or finding.node
        if finding.rule in _ABOUT_THE_RUN and owner in causes:
            causes[owner].append(finding)
        else:
            rule_cases.append(_finding_case(finding, name))
    build_cases = []
    test_cases = []
    for node in ran:
        case = _node_case(node, causes[node.id], name)
        if is_test(node):
            test_cases.append(case)
        else:
            build_cases.append(case)
    return {
        "run": [_run_case(report), *_overview_cases(report)],
        "build": build_cases,
        "tests": test_cases,
        "rules": rule_cases,
        "unchecked": [_unchecked_case(unchecked, name) for unchecked in report.unchecked],
    }


def _suite(title: str, cases: Sequence[Element]) -> Element:
    suite = _counted("testsuite", f"ciguard.{title}", cases)
    # Readers keep only one case of a name.
    seen: dict[str, int] = {}
    for case in cases:
        name = case.attrib["name"]
        seen[name] = seen.get(name, 0) + 1
        if seen[name] > 1:
            case.set("name", f"{name} ({seen[name]})")
        case.set("classname", f"ciguard.{title}")
    suite.extend(cases)
    return suite


def _counted(tag: str, name: str, cases: Sequence[Element]) -> Element:
    """Make an element whose attributes count these cases by outcome, and add up their time."""

    def having(outcome: str) -> str:
        return str(sum(case.find(outcome) is not None for case in cases))

    seconds = sum(float(case.attrib["time"]) for case in cases)
    return Element(
        tag,
        name=name,
        tests=str(len(cases)),
        failures=having("failure"),
        errors=having("error"),
        skipped=having("skipped"),
        time=f"{seconds:.3f}",
    )


def _run_case(report: Report) -> Element:
    """Make the case of the run itself. Many readers take a file without cases for a failure."""
    case = _case(f"ciguard {report.command} ran to its end")
    if report.error:
        _add(case, "error", with_fix(report.error))
    return case


def _overview_cases(report: Report) -> list[Element]:
    cases = []
    for title, text in overviews(report).items():
        case = _case(title)
        _add(case, "system-out", text)
        cases.append(case)
    return cases


def _node_case(node: NodeReport, findings: Sequence[Finding], name: Names) -> Element:
    case = _case(node.name, node.path, node.seconds)
    if findings:
        _add_findings(case, findings)
    elif node.result == "fail":
        _add(case, "failure", f"{node.name} failed.")
    elif node.result in _WHY_NOT_RUN:
        _add(case, "system-out", _WHY_NOT_RUN[node.result])
    elif node.skipped_for:
        _add(case, "skipped", f"It was skipped, because {name(node.skipped_for)} failed.")
    elif node.result != "pass":
        _add(case, "skipped", "It did not run.")
    return case


def _finding_case(finding: Finding, name: Names) -> Element:
    subject = finding.path or "the project"
    if finding.node:
        subject = name(finding.node, finding.column)
    case = _case(f"{finding.rule}: {subject}", finding.path)
    _add_findings(case, [finding])
    return case


def _unchecked_case(unchecked: Unchecked, name: Names) -> Element:
    subject = name(unchecked.node) if unchecked.node else "the project"
    case = _case(f"{unchecked.check}: {subject}")
    _add(case, "skipped", unchecked.reason)
    return case


def _case(name: str, path: str | None = None, seconds: float | None = None) -> Element:
    case = Element("testcase", name=for_log(one_line(name)), time=f"{seconds or 0:.3f}")
    if path:
        case.set("file", for_log(path))
    return case


def _add_findings(case: Element, findings: Sequence[Finding]) -> None:
    for severity, tag in (("error", "failure"), ("warning", "system-out")):
        texts = []
        for finding in findings:
            if finding.severity == severity:
                texts.append(f"{with_fix(finding)}\n{location(finding)}")
        if texts:
            _add(case, tag, "\n\n".join(texts))


def _add(case: Element, tag: str, text: str) -> None:
    """Give a case an outcome, such as `failure`, with this text."""
    outcome = SubElement(case, tag)
    outcome.text = for_log(text).strip()
    if tag != "system-out":
        outcome.set("message", shorten(outcome.text.partition("\n")[0], 200))
