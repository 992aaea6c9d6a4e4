"""Checks that a dbt which ciguard can drive is installed, and that it starts."""

import os
import re
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path

from ciguard.dbt.core import dbt_2
from ciguard.model.errors import CiguardError

OLDEST = (1, 6)
NEWEST_TESTED = (1, 13)
# Earlier versions of dbt need a mashumaro that cannot be imported on Python 3.14.
OLDEST_ON_PYTHON_3_14 = (1, 12)
_NOT_ADAPTERS = frozenset({"base", "sql", "catalogs", "contracts", "events", "exceptions"})


def start_dbt() -> tuple[int, int]:
    """Start dbt and give its version, or raise CiguardError with the reason."""
    version = installed_version()
    inherited = set(os.environ)
    _start("dbt.cli.main", f"dbt-core {metadata.version('dbt-core')}")
    # On import, dbt 1.12 loads the current folder's `.env`, which need not be the project's.
    for name in set(os.environ) - inherited:
        del os.environ[name]
    return version


def started_dbt() -> str:
    """Start dbt, and say which one it is."""
    start_dbt()
    return untested_notice() or f"dbt-core {_installed_core()}"


def installed_version() -> tuple[int, int]:
    """Give dbt's version without the cost of importing it, and refuse one that cannot work."""
    installed = _installed_core()
    major, minor = map(int, re.findall(r"\d+", installed)[:2])
    python = sys.version_info[:2]
    if (major, minor) < OLDEST:
        raise CiguardError(
            f"dbt-core {installed} is installed, but ciguard needs {_dotted(OLDEST)} or later.",
            f"Run: pip install '{supported_dbt(python)}'",
        )
    if (major, minor) < _oldest_on(python):
        raise CiguardError(
            f"dbt-core {installed} cannot start on Python {_dotted(python)}, "
            f"which needs dbt {_dotted(OLDEST_ON_PYTHON_3_14)} or later.",
            f"Run `pip install '{supported_dbt(python)}'`, or use Python 3.13 or "
            "older. In GitHub Actions, choose the Python with actions/setup-python.",
        )
    return major, minor


def untested_notice() -> str | None:
    """Say so if the installed dbt is newer than any that ciguard was tested with."""
    if installed_version() <= NEWEST_TESTED:
        return None
    return (
        f"dbt-core {_installed_core()} is untested: this ciguard was tested with "
        f"{_dotted(OLDEST)} to {_dotted(NEWEST_TESTED)}."
    )


def supported_dbt(python: tuple[int, int]) -> str:
    """Give a pip requirement for the tested versions that start on this Python."""
    major, minor = NEWEST_TESTED
    return f"dbt-core>={_dotted(_oldest_on(python))},<{major}.{minor + 1}"


@cache
def _installed_core() -> str:
    """Give the version of dbt-core 1.x, or say what there is instead."""
    # Both install the package `dbt`, so beside dbt 2 the guard might watch code that never runs.
    if version := dbt_2.installed_in(sys.path):
        raise _dbt_2_error(f"dbt {version} is installed beside ciguard ({sys.prefix})")
    with suppress(metadata.PackageNotFoundError):
        return metadata.version("dbt-core")
    if version := dbt_2.on_path():
        raise _dbt_2_error(f"The `dbt` on PATH is dbt {version}")
    raise CiguardError(
        f"dbt is not installed in the Python environment of ciguard ({sys.prefix}).",
        "Install ciguard beside your dbt, or install dbt here: pip install dbt-core "
        "and your adapter, such as dbt-postgres.",
    )


def _dbt_2_error(found: str) -> CiguardError:
    requirement = supported_dbt(sys.version_info[:2])
    return CiguardError(
        f"{found}. ciguard cannot keep a build by dbt 2 away from production, since that has no "
        "Python adapters. It needs dbt-core 1.x for its own builds.",
        "Keep your dbt, and move ciguard to an environment of its own: `pip uninstall "
        f"dbt-ciguard`, then `uv tool install SOURCE --with dbt-ADAPTER --with '{requirement}'`. "
        "SOURCE is ciguard's folder or git URL. See docs/reference/setup.md.",
    )


def installed_distributions() -> list[str]:
    """List Python's version and every distribution's, from the names of their folders."""
    found: set[str] = set()
    for entry in sys.path:
        found.update(folder.name for folder in Path(entry).glob("*.*-info"))
    return [sys.version, *sorted(found)]


def installed_adapters() -> list[str]:
    # dbt's own __init__ would be run by find_spec("dbt.adapters"), so look at the folders.
    spec = find_spec("dbt")
    roots = {Path(entry, "dbt") for entry in sys.path}
    if spec and spec.submodule_search_locations:
        roots.update(map(Path, spec.submodule_search_locations))
    found = set()
    for root in roots:
        for file in root.glob("adapters/*/impl.py"):
            found.add(file.parent.name)
    return sorted(found - _NOT_ADAPTERS)


def require_adapter(adapter: str) -> None:
    if adapter not in installed_adapters():
        # The advice below would put dbt-core over the files of dbt 2.
        installed_version()
        raise CiguardError(
            f"The dbt adapter for {adapter} is not installed beside ciguard ({sys.prefix}).",
            f"Run: pip install dbt-{adapter}",
        )


def start_adapter(adapter: str) -> None:
    """Import an adapter now, since a failure during a parse would look like the project's fault."""
    require_adapter(adapter)
    _start(f"dbt.adapters.{adapter}", f"The dbt adapter for {adapter}")


def _start(module: str, name: str) -> None:
    try:
        import_module(module)
    except Exception as error:
        raise CiguardError(
            f"{name} cannot start on Python {_dotted(sys.version_info[:2])}: "
            f"{type(error).__name__}: {error}",
            f"Run `pip check` in {sys.prefix}. Install dbt and its adapter afresh, "
            "on a Python that they support.",
        ) from error


def _oldest_on(python: tuple[int, int]) -> tuple[int, int]:
    return OLDEST_ON_PYTHON_3_14 if python >= (3, 14) else OLDEST


def _dotted(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"
