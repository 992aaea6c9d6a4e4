"""`ciguard doctor`: tries each thing that the gate needs, and says how to mend what fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ciguard.backend.entry import (
    find_profile,
    open_backend,
    require_adapter,
    require_usable,
    started_dbt,
)
from ciguard.commands import Output
from ciguard.commands.preparation import open_project
from ciguard.model.errors import CiguardError, DeniedError, OutageError, ParseError
from ciguard.model.progress import Progress
from ciguard.model.sandbox import Sandbox, owner_id
from ciguard.model.settings import Options
from ciguard.redaction.secrets import Secrets
from ciguard.run.cleanup import claim
from ciguard.warehouses.access import Access
from ciguard.warehouses.protocol import Warehouse
from ciguard.workspace.git import open_repository
from ciguard.workspace.packages import require_installed
from ciguard.workspace.workspace import Workspace

LEAST_PRIVILEGE = (
    "Give the target a role that can create schemas and only read production (on DuckDB, a file "
    "of its own). ciguard cannot stop code that opens a connection of its own."
)
# The table has them in this order.
TOPICS = (
    "git",
    "project",
    "base",
    "dbt",
    "adapter",
    "profile",
    "packages",
    "parse",
    "connection",
    "schema",
    "production",
)
OK = "ok"
WARNING = "warning"
FAILED = "FAILED"
NOT_CHECKED = "-"


@dataclass(frozen=True)
class Diagnosis:
    mark: str
    text: str
    fix: str = ""


NOT_REACHED = Diagnosis(NOT_CHECKED, "Not checked: mend what failed first.")


class Examination:
    def __init__(self) -> None:
        self.answers: dict[str, Diagnosis] = {}

    @contextmanager
    def of(self, topic: str, success: str = "") -> Iterator[None]:
        """Examine one topic. A failure becomes its answer, and does not end the command."""
        try:
            yield
        except CiguardError as error:
            self.answers[topic] = Diagnosis(FAILED, error.message, error.fix)
        except ParseError as error:
            self.answers[topic] = Diagnosis(FAILED, error.message, f"Correct {_culprit(error)}.")
        else:
            self.answers.setdefault(topic, Diagnosis(OK, success))

    def ok(self, topic: str, text: str) -> None:
        self.answers[topic] = Diagnosis(OK, text)

    def passed(self, *topics: str) -> bool:
        return all(self._answer(topic).mark == OK for topic in topics)

    def failed(self, *topics: str) -> bool:
        return any(self._answer(topic).mark == FAILED for topic in topics)

    def table(self) -> str:
        rows = []
        for topic in TOPICS:
            answer = self._answer(topic)
            details = answer.text.splitlines()
            if answer.fix:
                details.append(f"Fix: {answer.fix}")
            heading = f"{answer.mark:<8}{topic:<12}"
            next_line = "\n" + " " * len(heading)
            rows.append(heading + next_line.join(details))
        return "\n".join(rows)

    def _answer(self, topic: str) -> Diagnosis:
        return self.answers.get(topic, NOT_REACHED)


def _culprit(error: ParseError) -> str:
    """Name what does not parse, as exactly as dbt has said it."""
    location = error.location
    if location is None:
        return "the project"
    if location.line:
        return f"{location.path}:{location.line}"
    return location.path


def run(options: Options, secrets: Secrets, progress: Progress) -> Output:
    examination = Examination()
    with examination.of("dbt"):
        examination.ok("dbt", started_dbt())
    workspace = _examine_repository(examination, options, secrets)
    if workspace:
        _examine_setup(examination, workspace)
    if workspace and examination.passed("dbt", "profile") and not examination.failed("adapter"):
        _examine_with_dbt(examination, workspace, progress)
    if examination.failed(*TOPICS):
        return Output(examination.table(), status=2)
    return Output(examination.table())


def _examine_repository(
    examination: Examination, options: Options, secrets: Secrets
) -> Workspace | None:
    """Examine git, the project and the base. Return the workspace if it opens."""
    workspace = None
    with examination.of("git"):
        start = options.project_dir
        if start is None or not start.is_dir():
            start = Path.cwd()
        repository = open_repository(start)
        examination.ok("git", f"{repository.version()}, in {repository.root}")
    if examination.passed("git"):
        with examination.of("project"):
            workspace = open_project(options, secrets)
            examination.ok("project", str(workspace.project_dir))
    if workspace:
        with examination.of("base"):
            examination.ok("base", f"{workspace.base.ref}, at {workspace.base.commit[:10]}")
    return workspace


def _examine_setup(examination: Examination, workspace: Workspace) -> None:
    """Examine the packages, the profile and the adapter, without parsing."""
    with examination.of("packages", "All that the project asks for are installed."):
        require_installed(workspace.project_dir)
    with examination.of("profile"):
        profile = find_profile(workspace)
        adapter = profile.adapter or workspace.settings.adapter
        if adapter:
            with examination.of("adapter", adapter):
                require_adapter(adapter)
        if examination.passed("adapter") or not profile.output:
            require_usable(profile)
        file = profile.directory / "profiles.yml"
        examination.ok("profile", f"`{profile.name}`, target `{profile.target}`, in {file}")


def _examine_with_dbt(examination: Examination, workspace: Workspace, progress: Progress) -> None:
    """Examine the connection, the role's rights and the parse."""
    # Only dbt can tell whether the profile renders, so that can still fail here.
    with examination.of("profile"), open_backend(workspace, progress) as backend:
        progress.phase("Trying the warehouse")
        opening = backend.connect(with_project=False)
        with examination.of("connection"), opening as connection:
            warehouse = connection.warehouse
            warehouse.ping()
            examination.ok("connection", "The warehouse answers.")
            with examination.of("schema", "The role can create and drop a temporary schema."):
                _try_creating_a_schema(warehouse, workspace)
            _report_access(examination, warehouse.production_access(backend.profile))
        if examination.passed("packages"):
            with examination.of("parse"):
                nodes = len(backend.head().nodes)
                examination.ok(
                    "parse", f"dbt reads the project. Models, tests and the like: {nodes}."
                )


def _report_access(examination: Examination, access: Access) -> None:
    if access.can_write is None:
        examination.answers["production"] = Diagnosis(NOT_CHECKED, f"Not checked: {access.detail}.")
    elif access.can_write:
        examination.answers["production"] = Diagnosis(WARNING, access.detail, LEAST_PRIVILEGE)
    else:
        examination.ok("production", access.detail)


def _try_creating_a_schema(warehouse: Warehouse, workspace: Workspace) -> None:
    """Create and drop the schema of a sandbox. Raises CiguardError if the role may not."""
    sandbox = Sandbox.for_one_run(owner_id(workspace.repository.user()))
    schema = sandbox.schema("doctor")
    with claim(warehouse, sandbox):
        try:
            warehouse.create_schema(schema)
        except CiguardError as error:
            # No grant would mend a warehouse that is down, or a disk that is full.
            if isinstance(error, DeniedError) or not isinstance(error, OutageError):
                error.fix = f"ciguard cannot work without that right. {warehouse.schema_grant()}"
            raise
        warehouse.drop_schema(schema)
