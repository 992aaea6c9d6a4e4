"""JUnit XML: a case for each node, test and finding. What was not checked is skipped."""

from collections import Counter
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ciguard.model.report import Finding, NodeReport, Report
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
    suites = [_suite(title, cases) for title, cases in _cases_by_suite(report).items() if cases]
    root = _counted(Element("testsuites", name="ciguard"), suites)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _cases_by_suite(report: Report) -> dict[str, list[Element]]:
    name = Names(report)
    # Many readers take a file without cases for a failure, so the run itself is one.
    stop = {"error": with_fix(report.error)} if report.error else {}
    run = [_case(f"ciguard {report.command} ran to its end", stop)]
    run += [_case(title, {"system-out": text}) for title, text in overviews(report).items()]
    suites = {"run": run, "build": [], "tests": [], "rules": [], "unchecked": []}
    ran = [node for node in report.nodes if node.action != "review"]
    causes: dict[str | None, list[Finding]] = {node.id: [] for node in ran}
    for finding in report.findings:
        owner = finding.test or finding.node
        if finding.rule in _ABOUT_THE_RUN and owner in causes:
            causes[owner].append(finding)
            continue
        subject = name(finding.node, finding.column) if finding.node else finding.path
        title = f"{finding.rule}: {subject or 'the project'}"
        suites["rules"].append(_case(title, _of_findings([finding]), finding.path))
    for node in ran:
        outcomes = _of_findings(causes[node.id]) or _of_result(node, name)
        case = _case(node.name, outcomes, node.path, node.seconds)
        suites["tests" if is_test(node) else "build"].append(case)
    for gap in report.unchecked:
        subject = name(gap.node) if gap.node else "the project"
        suites["unchecked"].append(_case(f"{gap.check}: {subject}", {"skipped": gap.reason}))
    return suites


def _suite(title: str, cases: Sequence[Element]) -> Element:
    # Readers keep only one case of a name.
    seen: Counter[str] = Counter()
    for case in cases:
        name = case.attrib["name"]
        seen[name] += 1
        if seen[name] > 1:
            case.set("name", f"{name} ({seen[name]})")
        case.set("classname", f"ciguard.{title}")
    return _counted(Element("testsuite", name=f"ciguard.{title}"), cases)


def _counted(parent: Element, children: Sequence[Element]) -> Element:
    """Give the parent its children, the counts of their cases by outcome, and their time."""
    parent.extend(children)
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for attribute, tag in tags.items():
        parent.set(attribute, str(len(list(parent.iter(tag)))))
    seconds = sum(float(case.attrib["time"]) for case in parent.iter("testcase"))
    parent.set("time", f"{seconds:.3f}")
    return parent


def _of_result(node: NodeReport, name: Names) -> dict[str, str]:
    if node.result == "fail":
        return {"failure": f"{node.name} failed."}
    if node.result in _WHY_NOT_RUN:
        return {"system-out": _WHY_NOT_RUN[node.result]}
    if node.skipped_for:
        return {"skipped": f"It was skipped, because {name(node.skipped_for)} failed."}
    return {} if node.result == "pass" else {"skipped": "It did not run."}


def _of_findings(findings: Sequence[Finding]) -> dict[str, str]:
    outcomes = {}
    for severity, tag in (("error", "failure"), ("warning", "system-out")):
        if found := [finding for finding in findings if finding.severity == severity]:
            outcomes[tag] = "\n\n".join(f"{with_fix(each)}\n{location(each)}" for each in found)
    return outcomes


def _case(
    name: str, outcomes: Mapping[str, str], path: str | None = None, seconds: float | None = None
) -> Element:
    """Make a case. `outcomes` has the text of each of its tags, such as `failure`."""
    case = Element("testcase", name=for_log(one_line(name)), time=f"{seconds or 0:.3f}")
    if path:
        case.set("file", for_log(path))
    for tag, text in outcomes.items():
        outcome = SubElement(case, tag)
        outcome.text = for_log(text).strip()
        if tag != "system-out":
            outcome.set("message", shorten(outcome.text.partition("\n")[0], 200))
    return case
