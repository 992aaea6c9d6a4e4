"""The sqlfluff settings that apply to a file.

Only the repository's own count. sqlfluff would also read the home folder's, and a laptop would
then disagree with CI.
"""

import configparser
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec
from sqlfluff.core import FluffConfig, Linter
from sqlfluff.core.config import load_config_string
from sqlfluff.core.config.toml import load_toml_file_config
from sqlfluff.core.config.validate import validate_config_dict
from sqlfluff.core.helpers.dict import nested_combine
from sqlfluff.core.rules import RulePack

from ciguard.lint.sqlfmt import uses_sqlfmt
from ciguard.model.dialects import sqlfluff_dialect
from ciguard.model.errors import CiguardError

# These are in sqlfluff's order, in which a later file wins.
_FILE_NAMES = ("setup.cfg", "tox.ini", "pep8.ini", ".sqlfluff", "pyproject.toml")

# sqlfluff takes any text for these, and then crashes on it.
_NUMBERS = {
    "core": ("large_file_skip_byte_limit", "max_line_length", "render_variant_limit"),
    "indentation": ("tab_space_size",),
}

# A project that chose no style gets sqlfluff's core rules, less the matters of taste. Lines may be
# long, commas may lead (LT04), and names keep the case that their source gave them (CP02).
_DEFAULTS: dict[str, Any] = {
    "core": {"rules": "core", "exclude_rules": "LT04,CP02", "max_line_length": 0}
}
# These rules are about what sqlfmt decides.
SQLFMT_RULES = "layout, capitalisation, jinja.padding"
_DEFAULTS_BESIDE_SQLFMT: dict[str, Any] = {"core": {"rules": "core", "exclude_rules": SQLFMT_RULES}}

# The sqlfluff settings that some files hold, by the path of each file.
_SettingsFiles = dict[Path, dict[str, Any]]


@dataclass(frozen=True)
class LintSettings:
    config: FluffConfig
    rules: RulePack
    # The project has sqlfluff settings of its own.
    configured: bool
    # The project leaves its layout to sqlfmt.
    has_sqlfmt: bool


class Styles:
    """Reads each folder's settings once. Paths are relative to the repository's root."""

    def __init__(self, root: Path, project_dir: Path, adapter: str) -> None:
        self.root = root
        self._project = project_dir.resolve().relative_to(root.resolve())
        self._dialect = sqlfluff_dialect(adapter)
        self.has_sqlfmt = uses_sqlfmt(root.resolve(), project_dir.resolve())
        self._read = cache(self._read_file)
        self._combined: dict[tuple[Path, ...], LintSettings] = {}

    def ignores(self, path: str) -> bool:
        """Whether a `.sqlfluffignore` or an `ignore_paths` in a folder above names the file."""
        file = Path(path)
        for folder in file.parents:
            if self._ignored_in(folder).match_file(file.relative_to(folder)):
                return True
        return False

    def for_file(self, path: str, text: str) -> LintSettings:
        """The settings for a file with this text, which may have directives of its own."""
        # A `local:` package beside the project follows the project, unless it has its own.
        files = self._files_above(Path(path).parent) or self._files_above(self._project)
        paths = tuple(files)
        if paths not in self._combined:
            self._combined[paths] = self._combine(files)
        if "sqlfluff:" in text:
            return _with_directives(self._combined[paths], path, text)
        return self._combined[paths]

    def _combine(self, files: _SettingsFiles) -> LintSettings:
        with _blaming(" or ".join(file.as_posix() for file in files)):
            defaults = _DEFAULTS_BESIDE_SQLFMT if self.has_sqlfmt else _DEFAULTS
            settings = nested_combine(*files.values()) if files else defaults
            dialect = settings.get("core", {}).get("dialect") or self._dialect
            # The templater named here never runs, but rules ask whether it is one for Jinja.
            overrides = {"templater": "jinja", "dialect": dialect}
            try:
                config = FluffConfig(settings, overrides=overrides)
            except KeyError as error:
                raise ValueError(f"{error.args[0]} {dialect!r}") from error
            return LintSettings(config, _validated_rules(config), bool(files), self.has_sqlfmt)

    def _files_above(self, folder: Path) -> _SettingsFiles:
        """The settings files in every folder from the repository's root down to this one."""
        files: _SettingsFiles = {}
        for ancestor in (*reversed(folder.parents), folder):
            files.update(self._files_in(ancestor))
        return files

    def _files_in(self, folder: Path) -> _SettingsFiles:
        files = [folder / name for name in _FILE_NAMES]
        return {file: self._read(file) for file in files if self._read(file)}

    def _read_file(self, file: Path) -> dict[str, Any]:
        path = self.root / file
        if not path.is_file():
            return {}
        with _blaming(file.as_posix()):
            # Other tools share the other files, and what is wrong for them is not our concern.
            if file.name != ".sqlfluff" and b"sqlfluff" not in path.read_bytes():
                return {}
            if file.suffix != ".toml":
                return load_config_string(path.read_text("utf-8-sig"), working_path=str(path))
            settings = load_toml_file_config(str(path))
            validate_config_dict(settings, file.as_posix())
            return settings

    def _ignored_in(self, folder: Path) -> GitIgnoreSpec:
        patterns: list[str] = []
        for settings in self._files_in(folder).values():
            listed = settings.get("core", {}).get("ignore_paths")
            if isinstance(listed, list):
                patterns += map(str, listed)
            elif listed:
                patterns += str(listed).split(",")
        file = folder / ".sqlfluffignore"
        with _blaming(file.as_posix()):
            if (self.root / file).is_file():
                patterns += (self.root / file).read_text("utf-8-sig").splitlines()
            return GitIgnoreSpec.from_lines(patterns)


def _with_directives(settings: LintSettings, path: str, text: str) -> LintSettings:
    """Apply the file's own `-- sqlfluff:` lines."""
    with _blaming(path):
        config = settings.config.copy()
        config.process_raw_file_for_config(text, path)
        config.set_value(["templater"], "jinja")
        return replace(settings, config=config, rules=_validated_rules(config))


def _validated_rules(config: FluffConfig) -> RulePack:
    """Load the rules that a config asks for, once its numbers have proved to be numbers."""
    for section, names in _NUMBERS.items():
        for name in names:
            value = config.get(name, section)
            if value and not isinstance(value, int):
                raise ValueError(f"{name} must be a whole number, not {value!r}")
    return Linter(config=config).get_rulepack()


@contextmanager
def _blaming(where: str) -> Iterator[None]:
    """Turn any refusal of the settings into an error that names their file."""
    try:
        yield
    # sqlfluff refuses settings with all of these.
    except (ValueError, KeyError, TypeError, AssertionError, OSError, configparser.Error) as error:
        cause = error.args[0] if isinstance(error, KeyError) else error
        raise CiguardError(
            f"The sqlfluff settings in {where} cannot be used: {' '.join(str(cause).split())}",
            "Change or remove the setting that the message names. "
            "See https://docs.sqlfluff.com/en/stable/configuration/",
        ) from error
