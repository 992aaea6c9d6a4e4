"""Step 4: outputs, annotations, the job summary and the comment. The verdict is already in."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import job

from ciguard import reports
from ciguard.model.report import Report, RunError
from ciguard.reports import json_report, markdown, summary
from ciguard.reports.github_annotations import annotations, command, follow_lines
from ciguard.reports.github_comments import CommentError, PullRequest, marker
from ciguard.workspace.git import open_repository

FILES = {
    "json": "ciguard.json",
    "html": "ciguard.html",
    "markdown": "ciguard.md",
    "sarif": "ciguard.sarif",
    "junit": "ciguard.xml",
}
NO_REPORT = RunError("ciguard stopped before it wrote a report.", "The reason is in the job's log.")


def main() -> None:
    run = job.Run.load()
    report = read_report(run)
    job.set_outputs({**counts(report), **write_files(report)})
    request = job.event().get("pull_request")
    located = report
    if run and request:
        located = on_the_branch(report, run, request["head"]["sha"])
    for annotation in annotations(located):
        print(annotation)
    job.append("GITHUB_STEP_SUMMARY", markdown.render(report, markdown.SUMMARY_LIMIT, links()))
    if request and job.get_input("comment").lower() == "true":
        comment(report, request["number"], request["head"]["sha"])


def read_report(run: job.Run | None) -> Report:
    """Read the report that an earlier step wrote, or make one that says that none did."""
    if job.report_file().exists():
        report = json_report.parse(job.report_file().read_text(encoding="utf-8"))
    elif run:
        report = Report(run.command, error=NO_REPORT)
    else:
        report = Report("check", error=NO_REPORT)
    if run is None:
        return replace(report, directory=named_directory())
    return replace(report, directory=run.directory, notices=(*run.notices, *report.notices))


def named_directory() -> str:
    """Return the folder of a project that could not be opened, so that its comment is found."""
    return "/".join(Path(os.path.relpath(job.get_input("project-dir") or ".")).parts)


def counts(report: Report) -> dict[str, object]:
    return {
        "status": report.status,
        "errors": summary.count_severity(report, "error"),
        "warnings": summary.count_severity(report, "warning"),
        "unchecked": len(report.unchecked),
        "affected": len(summary.affected_nodes(report.nodes)),
    }


def write_files(report: Report) -> dict[str, Path]:
    paths = {}
    for format, name in FILES.items():
        paths[format] = job.folder() / name
        paths[format].write_text(reports.render(report, format), encoding="utf-8")
    return paths


def on_the_branch(report: Report, run: job.Run, tip: str) -> Report:
    """Move the findings to their lines on the branch.

    The trial merge was checked, but GitHub puts annotations on the branch's own files.
    """
    repository = open_repository(Path(run.project_dir))
    if not repository.resolve(tip):
        return report

    def versions(path: str) -> tuple[bytes, bytes]:
        return repository.read("HEAD", path) or b"", repository.read(tip, path) or b""

    return replace(report, findings=tuple(follow_lines(report.findings, versions)))


def links() -> markdown.Links:
    home = f"{os.environ['GITHUB_SERVER_URL']}/{os.environ['GITHUB_REPOSITORY']}"
    return markdown.Links(
        files=f"{home}/blob/{os.environ['GITHUB_SHA']}",
        run=f"{home}/actions/runs/{os.environ['GITHUB_RUN_ID']}",
    )


def comment(report: Report, number: int, tip: str) -> None:
    api_url, repository = os.environ["GITHUB_API_URL"], os.environ["GITHUB_REPOSITORY"]
    request = PullRequest(api_url, repository, number, job.get_input("token"))
    try:
        request.comment(marker(report.directory), partial(markdown.comment, report, links(), tip))
    except CommentError as error:
        print(command("notice", f"No comment was posted: {error}. See the job summary instead."))


if __name__ == "__main__":
    main()
