"""`ciguard doctor`: tries each thing that the gate needs, and says how to mend what fails."""

from collections.abc import Iterator
from contextlib import contextmanager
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
OK, WARNING, FAILED, NOT_CHECKED = "ok", "warning", "FAILED", "-"
_MARK_WIDTH, _TOPIC_WIDTH = 8, 12


class Examination:
    def __init__(self) -> None:
        self.marks = dict.fromkeys(TOPICS, NOT_CHECKED)
        self._texts = dict.fromkeys(TOPICS, "Not checked: mend what failed first.")

    @contextmanager
    def of(self, topic: str) -> Iterator[None]:
        """Examine one topic. A failure becomes its answer, and does not end the command."""
        try:
            yield
        except CiguardError as error:
            self.answer(topic, error.message, FAILED, error.fix)
        except ParseError as error:
            # This names what does not parse, as exactly as dbt has said it.
            culprit = error.location.path if error.location else "the project"
            if error.location and error.location.line:
                culprit += f":{error.location.line}"
            self.answer(topic, error.message, FAILED, f"Correct {culprit}.")

    def answer(self, topic: str, text: str, mark: str = OK, fix: str = "") -> None:
        lines = text.splitlines()
        if fix:
            lines.append(f"Fix: {fix}")
        self.marks[topic] = mark
        self._texts[topic] = ("\n" + " " * (_MARK_WIDTH + _TOPIC_WIDTH)).join(lines)

    def table(self) -> str:
        rows = []
        for topic, mark in self.marks.items():
            rows.append(mark.ljust(_MARK_WIDTH) + topic.ljust(_TOPIC_WIDTH) + self._texts[topic])
        return "\n".join(rows)


def run(options: Options, secrets: Secrets, progress: Progress) -> Output:
    examination = Examination()
    marks = examination.marks
    with examination.of("dbt"):
        examination.answer("dbt", started_dbt())
    with examination.of("git"):
        start = options.project_dir
        repository = open_repository(start if start and start.is_dir() else Path.cwd())
        examination.answer("git", f"{repository.version()}, in {repository.root}")
        with examination.of("project"):
            workspace = open_project(options, secrets)
            examination.answer("project", str(workspace.project_dir))
    if marks["project"] == OK:
        _examine_setup(examination, workspace)
    if marks["dbt"] == marks["profile"] == OK and marks["adapter"] != FAILED:
        _examine_with_dbt(examination, workspace, progress)
    return Output(examination.table(), status=2 if FAILED in marks.values() else 0)


def _examine_setup(examination: Examination, workspace: Workspace) -> None:
    """Examine the base, the packages, the profile and the adapter, without parsing."""
    with examination.of("base"):
        examination.answer("base", f"{workspace.base.ref}, at {workspace.base.commit[:10]}")
    with examination.of("packages"):
        require_installed(workspace.project_dir)
        examination.answer("packages", "All that the project asks for are installed.")
    with examination.of("profile"):
        profile = find_profile(workspace)
        if adapter := profile.adapter or workspace.settings.adapter:
            with examination.of("adapter"):
                require_adapter(adapter)
                examination.answer("adapter", adapter)
        if examination.marks["adapter"] == OK or not profile.output:
            require_usable(profile)
        file = profile.directory / "profiles.yml"
        examination.answer("profile", f"`{profile.name}`, target `{profile.target}`, in {file}")


def _examine_with_dbt(examination: Examination, workspace: Workspace, progress: Progress) -> None:
    """Examine the connection, the role's rights and the parse."""
    # Only dbt can tell whether the profile renders, so that can still fail here.
    with examination.of("profile"), open_backend(workspace, progress) as backend:
        progress.phase("Trying the warehouse")
        opening = backend.connect(with_project=False)
        with examination.of("connection"), opening as connection:
            warehouse = connection.warehouse
            warehouse.ping()
            examination.answer("connection", "The warehouse answers.")
            with examination.of("schema"):
                _try_creating_a_schema(warehouse, workspace)
                examination.answer("schema", "The role can create and drop a temporary schema.")
            access = warehouse.production_access(backend.profile)
            if access.can_write is None:
                examination.answer("production", f"Not checked: {access.detail}.", NOT_CHECKED)
            elif access.can_write:
                examination.answer("production", access.detail, WARNING, LEAST_PRIVILEGE)
            else:
                examination.answer("production", access.detail)
        if examination.marks["packages"] == OK:
            with examination.of("parse"):
                size = f"Models, tests and the like: {len(backend.head().nodes)}"
                examination.answer("parse", f"dbt reads the project. {size}.")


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
