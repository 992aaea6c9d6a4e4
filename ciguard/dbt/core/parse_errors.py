"""Turns what dbt raises during a parse into a finding with its line, or into a reason to stop."""

import re
from pathlib import Path

from ciguard.jinja.error_lines import line_in_template
from ciguard.jinja.parsing import parse
from ciguard.model.errors import CiguardError, ParseError
from ciguard.model.project import Location
from ciguard.redaction.messages import tidy
from ciguard.redaction.secrets import Secrets
from ciguard.workspace.git import Tree

_MISSING_VARIABLE = re.compile(r"Env var required but not provided: '([^']+)'")
_BAD_VALUE = re.compile(r"depends on (doc) '([^']+)'|at path \['(\w+)'\]: '?([^' ]+)")
_PARSED = (".sql", ".py", ".yml", ".yaml")
_FILE_NAME = re.compile(r"[^\s(:'\"][^\n(:'\"]*?\.(?:sql|ya?ml|py|csv|md)\b")


class ProfileError(CiguardError):
    """The profile does not render, or does not suit its adapter."""


class MissingVariableError(CiguardError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"The environment variable {name} is not set, and the dbt project or profile needs it.",
            f"Set it, for example: export {name}=...",
        )
        self.name = name


def parse_failure(
    error: BaseException, tree: Tree, project_dir: Path, secrets: Secrets, logged: list[str]
) -> CiguardError | ParseError:
    """Give a ParseError where the project is at fault, and otherwise a CiguardError.

    `logged` holds the causes that dbt leaves out of its error.
    """
    causes = dict.fromkeys((str(error), *logged))
    # The text is cut below, and what remains of a secret could not be recognised on its way out.
    text = secrets.scrub("\n".join(causes))
    # dbt goes on to list the value of every var, and those may be secret.
    message = tidy(text.partition("Vars supplied to")[0].rstrip(": \n"))
    kind = type(error).__name__
    if missing := _MISSING_VARIABLE.search(str(error)):
        return MissingVariableError(missing[1])
    if kind == "DbtProfileError" or "Credentials in profile" in text:
        fix = "Change that entry in profiles.yml. `dbt debug` shows which file dbt reads."
        return ProfileError(f"The dbt profile cannot be used: {message}", fix)
    if kind == "UninstalledPackagesFoundError":
        return CiguardError("The project's packages are not installed.", "Run `dbt deps`.")
    if "This version of dbt is not supported" in text:
        return CiguardError(message, "Install a version of dbt that the project allows.")
    if kind == "DbtUsageException" and "is not valid YAML" in text:
        return CiguardError("--vars is not a YAML mapping.", "Write it as --vars '{name: value}'.")
    if kind == "DbtUsageException":
        fix = "Give that option a value that dbt takes, or unset its `DBT_` environment variable."
        return CiguardError(message, fix)
    if isinstance(error, MemoryError | OSError):
        fix = "Check that the project's files can be read, and the free disk space and memory."
        return CiguardError(f"dbt could not read the project: {message}", fix)
    if isinstance(error, UnicodeDecodeError):
        location = _locate_bad_bytes(error, tree, project_dir)
        file = "The file" if location else "A file"
        return ParseError(f"{file} is not saved as UTF-8, which is all that dbt reads.", location)
    if isinstance(error, RecursionError):
        return ParseError("A YAML or Jinja file is nested too deeply for dbt to read.", None)
    return ParseError(message, _locate(error, text, tree, project_dir))


def _locate(error: BaseException, text: str, tree: Tree, project_dir: Path) -> Location | None:
    """Find the file that the error or its text names, or else one that holds what it quotes."""
    node = getattr(error, "node", None)
    names = [getattr(node, "original_file_path", None), getattr(error, "path", None)]
    names += _FILE_NAME.findall(text)
    if type(error).__name__ == "DbtProjectError":
        names.append("dbt_project.yml")
    for name in filter(None, names):
        if path := _find_file(str(name).replace("\\", "/"), tree, project_dir):
            content = (tree.root / path).read_text(encoding="utf-8", errors="replace")
            return Location(path, line_in_template(text, content, is_yaml=path.endswith("ml")))
    return _find_excerpt(text, tree, project_dir) or _find_value(text, tree, project_dir)


def _locate_bad_bytes(error: UnicodeDecodeError, tree: Tree, project_dir: Path) -> Location | None:
    """Find the file that is not UTF-8. dbt does not name it, but the error holds its content."""
    content = error.object
    for path in tree.paths:
        file = tree.root / path
        same_size = file.is_file() and file.stat().st_size == len(content)
        if same_size and file.is_relative_to(project_dir) and file.read_bytes() == content:
            return Location(path, content[: error.start].count(b"\n") + 1)
    return None


def _find_excerpt(text: str, tree: Tree, project_dir: Path) -> Location | None:
    """Find the file of a broken macro, for which dbt shows only the line."""
    excerpt = re.search(r"\bline \d+\n +(\S.*)", text)
    if not excerpt:
        return None
    # The project's own files come first.
    for folder in dict.fromkeys((project_dir, tree.root)):
        for path, content in tree.texts(folder, (".sql",)):
            if excerpt[1].strip() in content and parse(content) is None:
                return Location(path, line_in_template(text, content))
    return None


def _find_value(text: str, tree: Tree, project_dir: Path) -> Location | None:
    """Find the file of a missing doc block or a bad config, for which dbt names only the value."""
    match = _BAD_VALUE.search(text)
    if not match:
        return None
    key, value = [re.escape(group) for group in match.groups() if group]
    written = re.compile(rf"\b{key}\W+(?:\w+\W+)??{value}(?!\w)", re.IGNORECASE)
    for path, content in tree.texts(project_dir, _PARSED):
        if found := written.search(content):
            return Location(path, content.count("\n", 0, found.start()) + 1)
    return None


def _find_file(name: str, tree: Tree, project_dir: Path) -> str | None:
    """Give the repository's path for a name in dbt's message.

    dbt names a file from the project, a package or a resource folder, amid other words.
    """
    prefix = "".join(f"{part}/" for part in project_dir.relative_to(tree.root).parts)
    words = name.replace(f"{tree.root.as_posix()}/", "").split(" ")
    for start in range(len(words)):
        ending = " ".join(words[start:]).removeprefix("./")
        matches = [path for path in tree.paths if f"/{path}".endswith(f"/{ending}")]
        if matches:
            return min(matches, key=lambda path: (not path.startswith(prefix), len(path)))
    return None
