"""The pre-commit settings that `init` writes."""

import json
import shlex
import textwrap
from typing import Any

import yaml

CONFIG_FILE = ".pre-commit-config.yaml"


def hook_settings(directory: str) -> str:
    """An item for `repos:`. A local hook runs the ciguard that is installed beside dbt."""
    entry = "ciguard verify --staged"
    if directory:
        entry = json.dumps(f"{entry} --project-dir={shlex.quote(directory)}", ensure_ascii=False)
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
    """What to add to the end of the settings. None where no addition would be safe."""
    item = hook_settings(directory)
    before = _load(existing)
    if before is None:
        return None
    if "repos" not in before:
        items = ["repos:\n" + textwrap.indent(item, "  ")]
    elif _has_hook(before, directory):
        return ""
    else:
        items = [textwrap.indent(item, " " * width) for width in range(9)]
    wanted = {**before, "repos": [*(before.get("repos") or []), *yaml.safe_load(item)]}
    return next((each for each in items if _load(f"{existing}\n{each}") == wanted), None)


def _load(text: str) -> dict[str, Any] | None:
    try:
        content = yaml.safe_load(text) or {}
    except yaml.YAMLError:
        return None
    is_usable = isinstance(content, dict) and isinstance(content.get("repos") or [], list)
    return content if is_usable else None


def _has_hook(settings: dict[str, Any], directory: str) -> bool:
    repos = [repo for repo in settings["repos"] or [] if isinstance(repo, dict)]
    hooks = [hook for repo in repos for hook in repo.get("hooks") or [] if isinstance(hook, dict)]
    entries = [str(hook.get("entry", "")) for hook in hooks if hook.get("id") == "ciguard-verify"]
    # A repository with several projects has a hook for each.
    ours = f"--project-dir={shlex.quote(directory)} " if directory else ""
    return any("--project-dir" not in each or (ours and ours in f"{each} ") for each in entries)
