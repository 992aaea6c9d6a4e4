"""`ciguard check`: the gate."""

from ciguard import gate
from ciguard.findings import Report
from ciguard.progress import Progress
from ciguard.workspace import Workspace


def run(workspace: Workspace, progress: Progress) -> Report:
    return gate.check(workspace, progress)
