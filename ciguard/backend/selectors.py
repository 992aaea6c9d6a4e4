"""What dbt's selectors choose: the user's for ciguard, and those of production's jobs."""

import json
import posixpath
import re
from collections.abc import Iterator

from ciguard.backend.parses import Parses
from ciguard.dbt.core.parser import Parsed
from ciguard.dbt.core.runner import Runner
from ciguard.model.errors import CiguardError
from ciguard.model.plan import Change
from ciguard.model.report import Finding
from ciguard.model.wording import listing
from ciguard.selection.structure import is_restructured
from ciguard.yaml.tree import Document

_MATCHES_NOTHING = re.compile("does not match any|No nodes selected")


def select(parses: Parses, selector: str, may_be_idle: bool) -> set[str]:
    """Give the ids of the head's nodes that a selector stands for."""
    chosen, cause = _choose(parses.runner, parses.head, "--select", selector)
    # Under the flag `warn_error`, dbt raises where a selector matches nothing.
    if not cause or _MATCHES_NOTHING.search(cause):
        if chosen or may_be_idle:
            return chosen
        cause = "it matches nothing in the project"
    raise CiguardError(
        f"The selector `{selector}` cannot be used: {cause}.",
        "Give --exclude, or `exclude` in ciguard.yml, a selector that `dbt ls --select` takes, "
        "such as tag:nightly.",
    )


def emptied_selectors(parses: Parses, change: Change) -> Iterator[Finding]:
    """Yield a finding for each selector that chooses nodes on the base, and none on the head."""
    workspace, runner, head = parses.workspace, parses.runner, parses.head
    path = posixpath.join(workspace.directory, "selectors.yml")
    if change.base is None or not head.config.selectors:
        return
    if path not in workspace.changes.paths and not is_restructured(change):
        return
    for name in head.config.selectors:
        if _chosen(runner, head, name) or not (before := _chosen(runner, parses.base, name)):
            continue
        nodes = [change.base.nodes[node_id] for node_id in before & change.base.nodes.keys()]
        names = [node.name for node in nodes if not node.is_test] or [node.name for node in nodes]
        text = (head.checkout.tree.root / path).read_text("utf-8")
        yield Finding(
            "selector-emptied",
            "warning",
            f"The selector `{name}` chose {listing(names or before)}, and now chooses nothing. "
            "A job that uses it would do no work.",
            "Give it the new tag, name or folder, or delete it together with its job.",
            path=path,
            line=_line_of(name, Document(path, text)),
        )


def _line_of(name: str, selectors: Document) -> int | None:
    for item in selectors.root.list_at("selectors"):
        if item.text("name") == name:
            return selectors.line(item.start)
    return None


def _chosen(runner: Runner, parsed: Parsed, name: str) -> set[str]:
    """One that dbt cannot apply, as where it compares with a `state`, chooses nothing."""
    chosen, _ = _choose(runner, parsed, "--selector", name, "--indirect-selection", "eager")
    return chosen


def _choose(runner: Runner, parsed: Parsed, *options: str) -> tuple[set[str], str]:
    """Give the ids that `dbt ls` lists with these options, and its error if it has one."""
    command = ["ls", *options, "--output", "json", "--output-keys", "unique_id"]
    directory = parsed.checkout.project_dir
    result = runner.invoke(command, directory, parsed.profile, manifest=parsed.manifest)
    chosen = {json.loads(line)["unique_id"] for line in result.result or ()}
    return chosen, str(result.exception or "").strip()
