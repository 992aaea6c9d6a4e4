"""`ciguard check`: the gate."""

from ciguard.findings import Report
from ciguard.idle import idle_report
from ciguard.progress import Progress
from ciguard.workspace import Workspace


def run(workspace: Workspace, progress: Progress) -> Report:
    if report := idle_report("check", workspace):
        return report
    from ciguard import gate

    return gate.check(workspace, progress)
