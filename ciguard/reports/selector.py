"""The plan as an argument for plain dbt: `dbt build -s "$(ciguard plan --format selector)"`.

The shell drops the exit status there, and dbt takes an empty selector for everything.
So the output is never empty.
"""

from ciguard.model.report import Report
from ciguard.reports.summary import is_test, with_action

# This selects nothing, since no node is both a model and a seed.
NOTHING = "resource_type:model,resource_type:seed"
# dbt knows no such method and stops, so a plan that failed cannot end as a green build.
NO_PLAN = "ciguard_plan_failed:see_its_error"


def render(report: Report) -> str:
    if report.status != "pass":
        return NO_PLAN + "\n"
    built = [node for node in with_action(report.nodes, "build") if node.selector]
    with_tests = {node.id for node in built if not is_test(node)}
    selectors = []
    for node in built:
        # dbt adds a selected node's tests itself, and one argument holds only 128 KiB on Linux.
        if not is_test(node) or with_tests.isdisjoint(node.parents):
            selectors.append(str(node.selector))
    return " ".join(dict.fromkeys(selectors or [NOTHING])) + "\n"
