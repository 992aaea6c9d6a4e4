"""The pre-commit settings that `init` writes."""

import re
import shlex
import shutil
import sys
import textwrap
from pathlib import Path
from typing import Any

import yaml

from ciguard.scaffold.writer import Writer, scalar
from ciguard.workspace.workspace import Workspace

CONFIG_FILE = ".pre-commit-config.yaml"
# An editor's PATH may lack ciguard, so `init` notes its place in the settings of the clone.
_PROGRAM_KEY = "ciguard.program"
_PROGRAM = (
    f"""sh -c 'exec "$(command -v ciguard || git config {_PROGRAM_KEY} || echo ciguard)" "$@"'"""
)
# Such a hook finds ciguard only on the PATH.
_PLAIN_ENTRY = re.compile(r"""^[ -]*entry: +["']?ciguard verify""", re.MULTILINE)


def write_hook(writer: Writer, workspace: Workspace) -> None:
    """Add the commit hook to the pre-commit settings, or else ask the user to add it."""
    program = Path(shutil.which(sys.argv[0]) or Path(sys.executable).with_name("ciguard"))
    workspace.repository.run("config", "--local", _PROGRAM_KEY, program.absolute().as_posix())
    path = writer.root / CONFIG_FILE
    existing = path.read_text("utf-8", "replace") if path.exists() else ""
    text = addition(existing, workspace.directory)
    writer.extend(path, text or "")
    if text is None:
        item = textwrap.indent(hook_settings(workspace.directory).rstrip(), " " * 5)
        writer.next_steps.append(f"Add this under `repos:` in {CONFIG_FILE}:\n{item}")
    if _PLAIN_ENTRY.search(existing):
        writer.next_steps.append(
            f"The hook in {CONFIG_FILE} refuses commits from an editor whose PATH lacks ciguard. "
            "Remove it, and run `ciguard init` again."
        )
    writer.next_steps.append("Turn the hook on in this clone: `pre-commit install`.")


def hook_settings(directory: str) -> str:
    """Return an item for `repos:`. The hook is local, so it runs the ciguard beside dbt."""
    entry = f"{_PROGRAM} ciguard verify --staged"
    if directory:
        entry = scalar(f"{entry} --project-dir={shlex.quote(directory)}")
    return (
        "- repo: local\n"
        "  hooks:\n"
        "    - id: ciguard-verify\n"
        "      name: ciguard verify\n"
        f"      entry: {entry}\n"
        "      language: system\n"
        "      always_run: true\n"
        "      pass_filenames: false\n"
        "      stages: [pre-commit]\n"
    )


def addition(existing: str, directory: str) -> str | None:
    """Return what to add to the end of the settings, or None if no addition would be safe."""
    item = hook_settings(directory)
    before = _load(existing)
    if before is None:
        return None
    if "repos" not in before:
        candidates = ["repos:\n" + textwrap.indent(item, "  ")]
    elif _has_hook(before, directory):
        return ""
    else:
        candidates = [textwrap.indent(item, " " * width) for width in range(9)]
    # The right indentation is the one with which the file gains the hook and nothing else.
    wanted = {**before, "repos": [*_list_at(before, "repos"), *yaml.safe_load(item)]}
    for candidate in candidates:
        if _load(f"{existing}\n{candidate}") == wanted:
            return candidate
    return None


def _load(text: str) -> dict[str, Any] | None:
    """Parse the settings, or return None if they are not what pre-commit expects."""
    try:
        content = yaml.safe_load(text)
    except yaml.YAMLError:
        return None
    if not content:
        return {}
    if isinstance(content, dict) and isinstance(_list_at(content, "repos"), list):
        return content
    return None


def _has_hook(settings: dict[str, Any], directory: str) -> bool:
    """Tell whether this project has its hook. With several projects, each has its own."""
    for repo in _list_at(settings, "repos"):
        for hook in _list_at(repo, "hooks") if isinstance(repo, dict) else ():
            if not isinstance(hook, dict) or hook.get("id") != "ciguard-verify":
                continue
            # The published hook has its options in `args`.
            line = f"{hook.get('entry', '')} {shlex.join(map(str, _list_at(hook, 'args')))} "
            own_option = rf"--project-dir[= ]{re.escape(shlex.quote(directory))}/? "
            if "--project-dir" not in line or re.search(own_option, line):
                return True
    return False


def _list_at(mapping: dict[str, Any], key: str) -> Any:
    """Return the key's value, or an empty list where the key is missing or left blank."""
    return mapping.get(key) or []
