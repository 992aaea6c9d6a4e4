"""`ciguard format`: tidy the changed SQL, and report the findings that are left."""

from ciguard.facts import Facts
from ciguard.findings import Report
from ciguard.progress import Progress
from ciguard.tidying import changed_sql, format_nodes, lint_change, lint_report, open_for_linting
from ciguard.workspace import Workspace


def run(workspace: Workspace, progress: Progress) -> Report:
    with open_for_linting(workspace, progress) as (engine, change):
        nodes = changed_sql(engine.workspace, change)
        facts = Facts(notices=format_nodes(engine, change, nodes).notices)
        lint_change(engine, change, facts, formatted=nodes)
        return lint_report("format", engine, change, facts)
