"""The environment as dbt sees it: from 1.12 on, a `.env` file fills in what is not set."""

import os
from collections.abc import Mapping
from pathlib import Path

from ciguard.dbt.core.installation import installed_version
from ciguard.model.errors import CiguardError

ENV_FILE = ".env"
_FIRST_DBT_WITH_ENV_FILE = (1, 12)


def dbt_environment(project_dir: Path) -> dict[str, str]:
    return {**_read_env_file(project_dir), **os.environ}


def dbt_option(name: str, variables: Mapping[str, str]) -> str | None:
    """Give the value that the variables set for one of dbt's options, such as PROFILE."""
    for prefix in ("DBT_ENGINE_", "DBT_"):
        if value := variables.get(prefix + name):
            return value
    return None


def _read_env_file(project_dir: Path) -> dict[str, str]:
    # dbt takes the nearest one upwards.
    candidates = (folder / ENV_FILE for folder in (project_dir, *project_dir.parents))
    file = next(filter(Path.is_file, candidates), None)
    if file is None or installed_version() < _FIRST_DBT_WITH_ENV_FILE:
        return {}
    from dotenv.main import DotEnv

    try:
        values = DotEnv(file, encoding="utf-8-sig", override=False).dict()
    except UnicodeDecodeError:
        raise CiguardError(f"{file} is not saved as UTF-8.", "Save it as UTF-8.") from None
    return {name: value for name, value in values.items() if value is not None}
