"""Is a dbt that ciguard can drive installed? Answered without the cost of importing it."""

import re
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from ciguard.errors import CiguardError

OLDEST = (1, 6)
NEWEST = (1, 12)
_NOT_ADAPTERS = frozenset({"base", "sql", "catalogs", "contracts", "events", "exceptions"})


def dbt_version() -> tuple[int, int]:
    try:
        installed = metadata.version("dbt-core")
    except metadata.PackageNotFoundError:
        raise CiguardError(
            f"dbt is not installed in the Python environment of ciguard ({sys.prefix}).",
            "Install ciguard beside your dbt, or install dbt here: pip install dbt-core "
            "and your adapter, such as dbt-postgres.",
        ) from None
    major, minor = map(int, re.findall(r"\d+", installed)[:2])
    if not OLDEST <= (major, minor) <= NEWEST:
        oldest, newest = ("{}.{}".format(*version) for version in (OLDEST, NEWEST))
        raise CiguardError(
            f"dbt-core {installed} is installed, but ciguard works with {oldest} to {newest}.",
            f"Install a version in that range: pip install 'dbt-core>={oldest},<={newest}.999'",
        )
    return major, minor


def installed_adapters() -> list[str]:
    # dbt's own __init__ would be run by find_spec("dbt.adapters"), so look at the folders.
    spec = find_spec("dbt")
    roots = {*(spec.submodule_search_locations or () if spec else ())}
    roots |= {str(Path(entry, "dbt")) for entry in sys.path}
    found = {file.parent.name for root in roots for file in Path(root).glob("adapters/*/impl.py")}
    return sorted(found - _NOT_ADAPTERS)


def require_adapter(adapter: str) -> None:
    if adapter not in installed_adapters():
        raise CiguardError(
            f"The dbt adapter for {adapter} is not installed beside ciguard ({sys.prefix}).",
            f"Run: pip install dbt-{adapter}",
        )
