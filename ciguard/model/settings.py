"""What the user asked for, as plain data: `ciguard.yml` and the command line."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

GIB = 2**30


@dataclass(frozen=True)
class PluginFile:
    # This is relative to the repository's root, as messages show it.
    path: str
    location: Path
    # With --staged, this is what the index holds.
    source: bytes


@dataclass(frozen=True)
class Plugin:
    """An entry of `plugins` in ciguard.yml."""

    name: str
    # This is the file and line of the setting.
    named_at: str
    # These are its file or its folders on disk. They are empty until it has been looked for.
    locations: tuple[Path, ...] = ()
    # These are the Python files of a file or folder. An installed module has none.
    files: tuple[PluginFile, ...] = ()


@dataclass(frozen=True)
class RuleSettings:
    # None leaves the rule's default, and turns on a rule that is off until configured.
    severity: Literal["off", "warning", "error"] | None = None
    # Folders, files or globs, relative to the dbt project.
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    # What only this rule takes, such as `pattern`.
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class DiffSettings:
    enabled: bool = True
    # This many nodes are compared in one run.
    limit: int = 50
    # All of the base's builds and the comparisons may take this many seconds. None is no limit.
    timeout: float | None = 600
    # Two floats of eight bytes are the same if they differ by at most this fraction of the larger.
    tolerance: float = 1e-11


@dataclass(frozen=True)
class Settings:
    """The content of `ciguard.yml`."""

    base: str | None = None
    target: str | None = None
    adapter: str | None = None
    defer: str | None = None
    enforce: Literal["changed", "new", "all"] = "changed"
    hooks: Literal["safe", "all"] = "safe"
    # One run on BigQuery may bill this many bytes. None lifts the limit.
    budget: int | None = 100 * GIB
    price_per_tib: float = 6.25
    # Run changed incremental models and snapshots over the base's table too.
    rehearse: bool = True
    sensitive_key: str = "sensitive"
    rules: Mapping[str, RuleSettings] = field(default_factory=dict)
    # One statement may take this many seconds. None is no limit.
    timeout: float | None = None
    diff: DiffSettings = DiffSettings()
    # The commit that production runs, where that may be behind the base.
    deployed: str | None = None
    # dbt's selectors for what every run leaves out.
    exclude: tuple[str, ...] = ()
    # Build a package's models that read `graph` whenever the graph changes.
    graph_readers: bool = False
    # A dbt 2 on PATH parses the project too.
    dbt2: bool = True
    receipts: Literal["committed", "local"] = "committed"
    # Whether `test` formats.
    format: bool = True
    plugins: tuple[Plugin, ...] = ()
    # The roles that may query what `--keep` and `test` leave.
    readers: tuple[str, ...] = ()
    # What an earlier `check --keep` has left is reused for this many seconds.
    reuse: float = 24 * 3600


@dataclass(frozen=True)
class Options:
    """The command line, with the environment variables that stand in for it."""

    base: str | None = None
    all: bool = False
    project_dir: Path | None = None
    profiles_dir: Path | None = None
    target: str | None = None
    vars: str | None = None
    threads: int | None = None
    state: Path | None = None
    models: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    depth: int | None = None
    empty: bool = False
    # The length of the window, as dbt takes it: `7 days`.
    sample: str | None = None
    no_diff: bool = False
    expect_same: bool = False
    excepted: tuple[str, ...] = ()
    keep: str | None = None
    staged: bool = False
    verbose: bool = False


def compares_data(settings: Settings, options: Options) -> bool:
    return options.expect_same or (settings.diff.enabled and not options.no_diff)


def may_spare(settings: Settings, options: Options) -> bool:
    """Whether a run may leave unbuilt what follows an identical result."""
    asks_for_all = options.all or options.models or settings.enforce == "all"
    return compares_data(settings, options) and not (
        options.empty or options.sample or asks_for_all
    )
