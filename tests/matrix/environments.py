"""One virtual environment for each dbt version and adapter, made on first use under .venvs/."""

import shutil
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

from filelock import FileLock

ROOT = Path(__file__).parents[2]
CIGUARD = ["--editable", str(ROOT)]
REQUIREMENTS = {
    "dbt-1.6": [*CIGUARD, *(f"dbt-{n}==1.6.*" for n in ("core", "duckdb", "postgres", "redshift"))],
    "dbt-1.8": [*CIGUARD, "dbt-core==1.8.*", "dbt-duckdb==1.8.*", "dbt-postgres==1.8.*"],
    "dbt-1.10": [
        *CIGUARD,
        *(f"dbt-{name}==1.10.*" for name in ("core", "duckdb", "snowflake")),
        "dbt-postgres==1.9.*",
    ],
    "dbt-1.11": [*CIGUARD, "dbt-core==1.11.*", "dbt-duckdb", "dbt-postgres"],
    "dbt-1.12": CIGUARD,
    "dbt-1.13": CIGUARD,
    # Later releases download their program from outside PyPI.
    "dbt-2": ["dbt-core==2.0.0a4"],
    "loom": [*CIGUARD, "dbt-core==1.11.*", "dbt-duckdb", "dbt-loom==0.9.6"],
    "duckdb-1.3": [*CIGUARD, "dbt-core==1.11.*", "dbt-duckdb", "duckdb==1.3.*"],
    "bigquery": [*CIGUARD, "dbt-core==1.11.*", "dbt-bigquery"],
    "bigquery-1.6": [
        *CIGUARD,
        # Left to choose, pip and uv take different releases.
        "dbt-core==1.6.19",
        "dbt-bigquery==1.6.*",
        # The adapter of that time patches a part of the client that has since gone.
        "google-cloud-bigquery==3.25.*",
    ],
    "cloud": [*CIGUARD, "dbt-core==1.11.*", "dbt-redshift", "dbt-snowflake"],
    "databricks": [*CIGUARD, "dbt-core==1.11.*", "dbt-databricks"],
    "spark": [*CIGUARD, "dbt-core==1.11.*", "dbt-spark[session]", "pyspark<4"],
    "spark-4": ["pyspark==4.3.*"],
    "zetasql": ["zetasql==0.1.5"],
    "emulator": ["crucible-emulator[server]==0.1.0a2"],
    # fakesnow imports a module that version 5 of the connector no longer has.
    "fakesnow": ["fakesnow[server]==0.12.1", "snowflake-connector-python<5"],
    "uv": ["uv"],
}
# Since 1.12, dbt requires an optional parser that downloads a binary from outside PyPI while it
# installs. So these are installed alone, and then everything else that they require.
ADAPTERS = ["dbt-duckdb", "dbt-postgres", "dbt-snowflake"]
ALONE = {
    "dbt-1.12": ["dbt-core==1.12.*", *ADAPTERS],
    "dbt-1.13": ["dbt-core>=1.13.0b1,<1.14", "dbt-state", *ADAPTERS],
}
# These are there already, or are that parser.
LEFT_OUT = ("dbt-core", "dbt-state")


def programs(name):
    """The folder with the environment's programs."""
    folder = ROOT / ".venvs" / name
    folder.parent.mkdir(exist_ok=True)
    stamp = folder / "requirements.stamp"
    wanted = repr((REQUIREMENTS[name], ALONE.get(name), (ROOT / "pyproject.toml").read_text()))
    with FileLock(folder.parent / f"{name}.lock"):
        if not stamp.exists() or stamp.read_text() != wanted:
            _make(folder, name)
            stamp.write_text(wanted)
    return folder / "bin"


def _make(folder, name):
    if not folder.exists():
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    requirements = list(REQUIREMENTS[name])
    if name in ALONE:
        _install(folder, "--no-deps", *ALONE[name])
        site = next(folder.glob("lib/*/site-packages"))
        for distribution in distributions(path=[str(site)]):
            if distribution.name in (*LEFT_OUT, *ADAPTERS):
                wanted = distribution.requires
                requirements += [line for line in wanted if not line.startswith(LEFT_OUT)]
    _install(folder, *requirements)


def _install(folder, *arguments):
    uv = shutil.which("uv")
    pip = [uv, "pip", "install"] if uv else [sys.executable, "-m", "pip"]
    python = ["--python", folder / "bin/python", *([] if uv else ["install"])]
    subprocess.run([*pip, *python, "--quiet", *arguments], check=True)
