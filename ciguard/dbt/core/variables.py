"""Records what a run depends on besides its files: the environment's variables and the clock."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from itertools import pairwise
from typing import Any

from ciguard.dbt.core import patches

# Every way from a template to the time leads through `run_started_at` or one of these.
_CLOCK_METHODS = ("now", "utcnow", "today")


@dataclass
class VariableReads:
    """The names that `env_var()` was asked for, set or not."""

    by_project: set[str] = field(default_factory=set)
    # These are read by profiles.yml and packages.yml, the two files that may read secrets, or have
    # gone into a result in another way.
    otherwise: set[str] = field(default_factory=set)
    # Whether a parse has read the clock or another project's manifest, so that nothing made from
    # it may be kept.
    clock: bool = False


@contextmanager
def watch_reads() -> Iterator[VariableReads]:
    """Record each variable that a template reads in this block.

    dbt's own record leaves out some, such as those of descriptions and of packages' settings.
    """
    from dbt.context.secret import SecretContext

    reads = VariableReads()

    def generate_watched_builtins(generate_builtins: Any, context: Any) -> Any:
        builtins = generate_builtins(context)
        names = reads.otherwise if isinstance(context, SecretContext) else reads.by_project
        dbts_env_var = builtins["env_var"]

        def env_var(var: str, default: Any = None) -> Any:
            names.add(str(var))
            return dbts_env_var(var, default)

        return {**builtins, "env_var": env_var}

    with patches.JINJA_BUILTINS.around(generate_watched_builtins):
        yield reads


@contextmanager
def watch_clock(reads: VariableReads) -> Iterator[set[str | None]]:
    """Collect the ids of the files whose parse reads the clock, and None for a read outside any."""
    file_ids: set[str | None] = set()

    def watched(look_up: Any) -> Any:
        def watching(*arguments: Any, **keywords: Any) -> Any:
            if _reads_clock(arguments):
                file = _file_being_parsed()
                # The project's hooks are kept as templates, and rendered when they run.
                if file is None or file.parse_file_type != "hook":
                    file_ids.add(file and file.file_id)
                    reads.clock = True
            return look_up(*arguments, **keywords)

        return watching

    with (
        patches.JINJA_NAME.wrapped(watched),
        patches.JINJA_ATTRIBUTE.wrapped(watched),
        patches.JINJA_ITEM.wrapped(watched),
        patches.JINJA_CALL.wrapped(watched),
    ):
        yield file_ids


def _reads_clock(arguments: tuple[Any, ...]) -> bool:
    """A macro may have a method's name, as `dbt_date.now` does, and write nothing but SQL."""
    for owner, name in pairwise(arguments):
        if type(name) is not str:
            continue
        if name == "run_started_at":
            return True
        if name in _CLOCK_METHODS:
            return issubclass(owner if isinstance(owner, type) else type(owner), date)
    return False


def _file_being_parsed() -> Any:
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name == "parse_file":
            # Each of dbt's parsers has its own name for the first argument.
            return frame.f_locals[frame.f_code.co_varnames[1]].file
    return None
