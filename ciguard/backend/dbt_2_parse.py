"""Has dbt 2 parse the project too, since it refuses much that dbt-core only warns of."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ciguard.dbt.cache import CachedResult
from ciguard.dbt.core import dbt_2
from ciguard.model.facts import Facts
from ciguard.model.gaps import Why
from ciguard.model.profile import Profile
from ciguard.model.report import Finding
from ciguard.model.wording import count
from ciguard.redaction.messages import tidy
from ciguard.workspace.files import file_states
from ciguard.workspace.package_files import DECLARATION_FILES, LOCK_FILE
from ciguard.workspace.workspace import Workspace

if TYPE_CHECKING:
    from ciguard.backend.parses import Parses
    from ciguard.dbt.core.parser import Checkout

# A parse would download the packages that the first name, and write to the others. Without them, it
# reads the packages that are installed.
_HIDDEN = (*DECLARATION_FILES, LOCK_FILE, ".gitignore", "dbt_internal_packages", "target", "logs")
_VARIABLES = {
    "DO_NOT_TRACK": "1",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "DBT_DISABLE_VERSION_CHECK": "true",
    "DBT_ALLOW_EXPERIMENTAL_ADAPTERS": "true",
    "DBT_LOG_LEVEL": "error",
    "RUST_BACKTRACE": "0",
}
_PLACE = re.compile(r"\n *(--> .*|\(in .*\))")
_FIX = (
    "Change what the message names, and run `dbt parse` to see that dbt 2 reads the project. If "
    "production does not run dbt 2, set `dbt2: false` in ciguard.yml."
)


def dbt_2_version(workspace: Workspace, profile: Profile) -> str | None:
    """The version of the dbt 2 that is to parse the project, if there is one."""
    program = shutil.which("dbt")
    if program is None or not workspace.settings.dbt2:
        return None
    # Behind a shim, dbt 1.x takes seconds to tell its version.
    entry = CachedResult(workspace, profile, "dbt2", file_states(Path(program)))
    version = entry.read()
    if version is None:
        version = (dbt_2.on_path() or "").encode()
        entry.write(version, ())
    return version.decode() or None


def parse_with_dbt_2(parses: "Parses") -> Facts:
    """Find the errors that dbt 2 has for the head and not for the base."""
    workspace, head = parses.workspace, parses.head
    if not dbt_2_version(workspace, parses.users_profile):
        if not dbt_2.is_required_by(workspace.project_dir):
            return Facts()
        cause = "none is on PATH" if workspace.settings.dbt2 else "`dbt2` is off in ciguard.yml"
        return Facts(unchecked=[Why.NO_DBT_2.gap(cause=cause)])
    parses.runner.progress.phase("Parsing the project with dbt 2")
    found = list(_errors(parses, parses.head_files))
    # It would have to download the models of other projects, and so finds none of them.
    others = {node_id.split(".")[1] for node_id in head.manifest.external_node_unique_ids}
    searches = [f"Searched for '{name}." for name in others]
    errors = new = [each for each in found if not any(text in each.message for text in searches)]
    if errors and parses.has_base:
        old = Counter(_identity(error, {}) for error in _errors(parses, parses.base_files))
        kept = {path: _kept_lines(path, parses) for path in {error.path for error in errors}}
        new = []
        # Of several errors that read alike, those on the lines that the change wrote are the new.
        for error in sorted(errors, key=lambda error: error.line not in kept[error.path]):
            identity = _identity(error, workspace.changes.renames)
            old[identity] -= 1
            if old[identity] < 0:
                new.append(error)
    facts = Facts(failures=new)
    if len(errors) < len(found):
        facts.unchecked.append(Why.DBT_2_WITHOUT_MESH.gap())
    if len(new) < len(errors):
        shared = count(len(errors) - len(new), "error")
        facts.unchecked.append(Why.DBT_2_REFUSES_BASE.gap(count=shared))
    return facts


def _errors(parses: "Parses", checkout: "Checkout") -> Iterator[Finding]:
    workspace, runner, profile = parses.workspace, parses.runner, parses.profile
    scratch = Path(tempfile.mkdtemp(dir=runner.scratch))
    project_dir = _linked_copy(checkout, scratch / "tree")
    command = ["dbt", "parse", "--log-format=otel", f"--project-dir={project_dir}"]
    command += [f"--target-path={scratch / 'target'}", f"--log-path={scratch / 'logs'}"]
    command += [f"--profiles-dir={profile.directory}", f"--profile={profile.name}"]
    command.append(f"--target={profile.target}")
    if workspace.options.vars:
        command.append(f"--vars={workspace.options.vars}")
    flags = runner.flags()
    variables = {name: value for name, value in os.environ.items() if name not in flags}
    parse = subprocess.run(
        command,
        cwd=project_dir,
        env=variables | _VARIABLES,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if parse.returncode == 0:
        return
    records = [json.loads(line) for line in parse.stdout.split("\n") if line.startswith("{")]
    logged = [each for each in records if each.get("body") and each["severity_text"] == "ERROR"]
    unexplained: Any = {"body": parse.stderr or f"it ended with the status {parse.returncode}."}
    for record in logged or [unexplained]:
        text = tidy(_PLACE.sub("", workspace.secrets.scrub(record["body"])))
        attributes = record.get("attributes", {})
        path = line = None
        if name := attributes.get("relative_path"):
            file = (project_dir / name).resolve()
            # The base's packages may be links to the head's.
            for root in (checkout.tree.root, workspace.repository.root):
                if file.is_file() and file.is_relative_to(root.resolve()):
                    path = file.relative_to(root.resolve()).as_posix()
                    line = attributes.get("code_line") or None
                    break
        message = f"dbt 2 refuses the project: {text}"
        yield Finding("parse-error", "error", message, _FIX, path=path, line=line)


def _linked_copy(checkout: "Checkout", folder: Path) -> Path:
    """Give a project's folder that is made of links. Paths that leave it still lead somewhere."""
    original = checkout.tree.root
    for part in (*checkout.project_dir.relative_to(original).parts, ""):
        folder.mkdir()
        for entry in original.iterdir():
            if entry.name != part and entry.name not in _HIDDEN:
                (folder / entry.name).symlink_to(entry, entry.is_dir())
        original, folder = original / part, folder / part
    return folder


def _identity(error: Finding, renames: Mapping[str, str]) -> tuple[str, str]:
    """An error stays the same when its line, or its item's place in a list, changes."""
    path = error.path or ""
    return renames.get(path, path), re.sub(r"\b\d+\b", "", error.message)


def _kept_lines(path: str | None, parses: "Parses") -> set[int]:
    """The numbers of the lines in a file of the head that the base has too."""
    files = [side.tree.root / (path or "") for side in (parses.base_files, parses.head_files)]
    kept: set[int] = set()
    if all(file.is_file() for file in files):
        old, new = (file.read_bytes().splitlines() for file in files)
        for _, start, size in SequenceMatcher(None, old, new).get_matching_blocks():
            kept.update(range(start + 1, start + size + 1))
    return kept
