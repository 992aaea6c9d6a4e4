"""Finds the file and the line that an error of dbt's parse is about."""

import re
from pathlib import Path

from ciguard.jinja.error_lines import line_in_template
from ciguard.jinja.parsing import parse
from ciguard.model.project import Location
from ciguard.workspace.git import Tree

_BAD_VALUE = re.compile(r"depends on (doc) '([^']+)'|at path \['(\w+)'\]: '?([^' ]+)")
_PARSED = (".sql", ".py", ".yml", ".yaml")
_FILE_NAME = re.compile(r"[^\s(:'\"][^\n(:'\"]*?\.(?:sql|ya?ml|py|csv|md)\b")


def locate(error: BaseException, text: str, tree: Tree, project_dir: Path) -> Location | None:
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
    if location := _find_excerpt(text, tree, project_dir):
        return location
    return _find_value(text, tree, project_dir)


def locate_bad_bytes(error: UnicodeDecodeError, tree: Tree, project_dir: Path) -> Location | None:
    """Find the file that is not UTF-8. dbt does not name it, but the error holds its content."""
    content = error.object
    for path in tree.files():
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
    files = [tree.root / path for path in tree.files() if path.endswith(".sql")]
    # The project's own files come first.
    files.sort(key=lambda file: not file.is_relative_to(project_dir))
    for file in files:
        content = file.read_text(encoding="utf-8", errors="replace")
        if excerpt[1].strip() in content and parse(content) is None:
            return Location(file.relative_to(tree.root).as_posix(), line_in_template(text, content))
    return None


def _find_value(text: str, tree: Tree, project_dir: Path) -> Location | None:
    """Find the file of a missing doc block or a bad config, for which dbt names only the value."""
    match = _BAD_VALUE.search(text)
    if not match:
        return None
    key, value = [re.escape(group) for group in match.groups() if group]
    written = re.compile(rf"\b{key}\W+(?:\w+\W+)??{value}(?!\w)", re.IGNORECASE)
    for path in tree.files():
        file = tree.root / path
        if file.suffix in _PARSED and file.is_relative_to(project_dir) and file.is_file():
            content = file.read_text(encoding="utf-8", errors="replace")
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
        matches = [path for path in tree.files() if f"/{path}".endswith(f"/{ending}")]
        if matches:
            return min(matches, key=lambda path: (not path.startswith(prefix), len(path)))
    return None
