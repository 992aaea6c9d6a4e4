"""Show a report on GitHub: annotations, the job summary, the step's outputs and one comment."""

from ciguard.findings import Report


def publish(report: Report) -> None:
    """Does nothing unless the action has turned it on."""
