"""Runs dbt in this process, unmoved by the user's own defaults for it."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ciguard.dbt.core.installation import installed_version
from ciguard.model.profile import Profile
from ciguard.model.progress import Progress
from ciguard.model.settings import Options
from ciguard.redaction.secrets import Secrets

# Each of these changes what dbt selects, builds or counts as failed, or where it writes.
_CLEARED_FLAGS = """
    ARTIFACT_STATE_PATH DEBUG DEFER DEFER_STATE DEFER_TO_STATE EMPTY EVENT_TIME_END
    EVENT_TIME_START EXCLUDE EXCLUDE_RESOURCE_TYPES FAVOR_STATE FAVOR_STATE_MODE FULL_REFRESH
    INTROSPECT MACRO_DEBUGGING MANAGE_STATE NO_PRINT PARTIAL_PARSE_FILE_DIFF
    PARTIAL_PARSE_FILE_PATH QUIET RESOURCE_TYPES SAMPLE SELECT SELECTOR STATE STORE_FAILURES
    TARGET_PATH UPLOAD_TO_ARTIFACTS_INGEST_API USE_V2_PARSER WARN_ERROR WARN_ERROR_OPTIONS
"""
_FIXED_FLAGS = {
    "CACHE_SELECTED_ONLY": "true",
    "FAIL_FAST": "false",
    "INDIRECT_SELECTION": "empty",
    "LOG_LEVEL": "none",
    "LOG_LEVEL_FILE": "none",
    "POPULATE_CACHE": "true",
    "PRINT": "false",
    "SEND_ANONYMOUS_USAGE_STATS": "false",
    "USE_COLORS": "false",
    "WRITE_JSON": "false",
}
_FIRST_RUN = {"is_incremental": lambda: False}


@contextmanager
def environment(values: Mapping[str, str | None]) -> Iterator[None]:
    """Set variables, or with None remove them, for a while."""

    def apply(changes: Mapping[str, str | None]) -> None:
        for name, value in changes.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in values}
    apply(values)
    try:
        yield
    finally:
        apply(before)


@contextmanager
def working_in(folder: Path) -> Iterator[None]:
    """Move the process to a folder for a while.

    Use it only around a call into dbt or a driver, which find relative paths in no other way.
    """
    before = Path.cwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


@dataclass(frozen=True)
class Runner:
    options: Options
    secrets: Secrets
    progress: Progress
    # This folder lives as long as the run.
    scratch: Path
    # This is the project's folder, where relative paths in profiles, sources and SQL start.
    folder: Path

    def invoke(
        self,
        command: Sequence[str],
        project_dir: Path,
        profile: Profile,
        manifest: Any = None,
        listener: Callable[[Any], None] | None = None,
        folder: Path | None = None,
    ) -> Any:
        """Run one of dbt's commands, and give its result.

        The result holds dbt's failure too. Only an interrupt is raised.
        """
        from dbt.cli.main import dbtRunner

        arguments = [*command, "--project-dir", str(project_dir)]
        arguments += ["--profiles-dir", str(profile.directory), "--profile", profile.name]
        arguments += ["--target", profile.target]
        arguments += ["--target-path", str(self.scratch / "target")]
        if installed_version() >= (1, 13):
            # A project's `flags` can ask for dbt State, which skips nodes or clones old tables.
            arguments.append("--no-manage-state")
        if self.options.vars:
            arguments += ["--vars", self.options.vars]
        if self.options.threads and command[0] != "ls":
            arguments += ["--threads", str(self.options.threads)]
        callbacks = [listener] if listener else []
        if self.options.verbose:
            callbacks.append(self._echo)
        with working_in(folder or self.folder), environment(self.flags()):
            result = dbtRunner(manifest=manifest, callbacks=callbacks).invoke(arguments)
        if isinstance(result.exception, KeyboardInterrupt):
            raise result.exception
        return result

    def show_if_verbose(self, text: str) -> None:
        """Show text that may quote rows. Such text has no other way out."""
        if self.options.verbose and text.strip():
            self.progress.say(text)

    def flags(self) -> dict[str, str | None]:
        """Give the variables to set while dbt runs. Those to remove have the value None."""
        flags: dict[str, str | None] = dict.fromkeys(_CLEARED_FLAGS.split())
        flags.update(_FIXED_FLAGS)
        flags["LOG_PATH"] = str(self.scratch / "logs")
        variables: dict[str, str | None] = {"DO_NOT_TRACK": "1"}
        for name, value in flags.items():
            variables[f"DBT_{name}"] = value
            variables[f"DBT_ENGINE_{name}"] = None
        return variables

    def _echo(self, event: Any) -> None:
        if event.info.level != "debug":
            self.show_if_verbose(event.info.msg)


def compile_node(config: Any, manifest: Any, node: Any) -> None:
    """Compile a node outside any command, as on its first run, into its `compiled_code`."""
    from dbt.compilation import Compiler

    Compiler(config).compile_node(node, manifest, dict(_FIRST_RUN), write=False)


def template_renderer(config: Any, manifest: Any, node: Any) -> Callable[[str], str]:
    """Give a function that renders any template as this node's code, on its first run."""
    from dbt.context.providers import generate_runtime_model_context

    environment = _jinja().get_environment(node)
    environment.keep_trailing_newline = True
    context = generate_runtime_model_context(node, config, manifest)
    context.update(_FIRST_RUN)

    def render(template: str) -> str:
        return str(environment.from_string(template, globals=context).render(context))

    return render


def render_end_hook(config: Any, manifest: Any, hook: Any) -> str:
    """Give a hook's SQL as a parse renders it: `execute` is false, and the adapter does nothing."""
    from dbt.context.context_config import ContextConfig
    from dbt.context.providers import generate_parser_model_context
    from dbt.hooks import get_hook_dict

    settings = ContextConfig(config, hook.fqn, hook.resource_type, hook.package_name)
    context = generate_parser_model_context(hook, config, manifest, settings)
    context.update(schemas=[hook.schema], database_schemas=[(hook.database, hook.schema)])
    template = _jinja().get_environment(hook).from_string(hook.raw_code, globals=context)
    return str(get_hook_dict(template.render(context).strip())["sql"])


def _jinja() -> Any:
    from dbt.clients import jinja

    # dbt 1.8 moved most of this module to another package.
    if hasattr(jinja, "get_environment"):
        return jinja
    from dbt_common.clients import jinja as common

    return common
