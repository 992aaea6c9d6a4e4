"""What production's jobs would meet before they build anything: their parse and their selectors."""

import posixpath
from collections.abc import Iterator

from ciguard.backend.parses import Parses
from ciguard.dbt.core.parse_errors import MissingVariableError
from ciguard.dbt.core.parser import Parsed, Parser, choose
from ciguard.dbt.core.runner import Runner
from ciguard.deploy.relations import Relations, is_protected
from ciguard.model.errors import CiguardError, ParseError
from ciguard.model.facts import Facts
from ciguard.model.gaps import Why
from ciguard.model.plan import Change
from ciguard.model.report import Finding
from ciguard.model.wording import listing
from ciguard.selection.structure import is_restructured, may_parse_otherwise, reads_target
from ciguard.workspace.workspace import Workspace
from ciguard.yaml.tree import Document


def parse_for_production(
    workspace: Workspace, parser: Parser, parses: Parses, change: Change
) -> Facts:
    target = parser.users_profile.production_target(workspace.settings.defer)
    if target == parser.profile.target or not may_parse_otherwise(change):
        return Facts()
    if target is None:
        if parser.users_profile.outputs or not reads_target(change.head):
            return Facts()
        cause = "no profile here has its target, and ciguard.yml has no `defer` to name it"
        return Facts(unchecked=[Why.PRODUCTION_UNPARSED.gap(target="production", error=cause)])
    try:
        failure = parses.failure_on(target, parser.head)
        if failure is None:
            return Facts(failures=list(_histories_left(parses, change, target)))
        is_old = change.base and parses.failure_on(target, parser.base)
    except MissingVariableError as error:
        return Facts(unchecked=[Why.PRODUCTION_NEEDS_VARIABLE.gap(target=target, name=error.name)])
    except CiguardError as error:
        return Facts(unchecked=[Why.PRODUCTION_UNPARSED.gap(target=target, error=error.message)])
    if is_old:
        return Facts(unchecked=[Why.PRODUCTION_NEVER_PARSED.gap(target=target)])
    location = failure.location
    finding = Finding(
        "parse-error",
        "error",
        f"The project does not parse for the target `{target}`, so nothing would run there: "
        f"{failure.message}",
        f"Look for what depends on `target`. `dbt parse --target {target}` shows the error.",
        path=location.path if location else None,
        line=location.line if location else None,
    )
    return Facts(failures=[finding])


def _histories_left(parses: Parses, change: Change, target: str) -> Iterator[Finding]:
    """Yield a finding for each node that keeps rows, and whose table moves only in production."""
    # A gap without a node is about the macros that name all tables.
    unseen = {gap.node for gap in change.plan.unchecked if gap.check == "target"}
    if change.base is None or not unseen:
        return
    seen = {history.node for history in Relations(change).histories({})}
    base_ids = {}
    for node in change.head.nodes.values():
        base_id = change.plan.base_ids.get(node.id, node.id)
        if node.owned and node.keeps_rows and base_id not in seen and unseen & {node.id, None}:
            base_ids[node.id] = base_id
    try:
        moved = parses.moved_on(target, base_ids) if base_ids else {}
    except ParseError:
        # Main does not parse for that target, and the gaps say what was not seen.
        return
    for node_id, places in moved.items():
        node = change.head.nodes[node_id]
        old, new = (f"`{place.schema}.{place.identifier}`" for place in places)
        if old == new:
            new = f"the database `{places[1].database}`"
        loss = "It starts afresh, and loses the rows that its sources no longer have."
        if is_protected(node):
            loss = "It needs a migration: it starts without its history."
        yield Finding(
            "relation-moved",
            "warning",
            f"On the target `{target}`, {node.name} moves from {old} to {new}. {loss}",
            "Copy the old table to the new place before production's next run, and keep it.",
            node_id,
            path=node.path,
        )


def emptied_selectors(
    workspace: Workspace, runner: Runner, parses: Parses, change: Change
) -> Iterator[Finding]:
    """Yield a finding for each selector that chooses nodes on the base, and none on the head."""
    path = posixpath.join(workspace.directory, "selectors.yml")
    head = parses.head()
    if change.base is None or not head.config.selectors:
        return
    if path not in workspace.changes.paths and not is_restructured(change):
        return
    for name in head.config.selectors:
        if _chosen(runner, head, name) or not (before := _chosen(runner, parses.base, name)):
            continue
        nodes = [change.base.nodes[node_id] for node_id in before & change.base.nodes.keys()]
        names = [node.name for node in nodes if not node.is_test] or [node.name for node in nodes]
        yield Finding(
            "selector-emptied",
            "warning",
            f"The selector `{name}` chose {listing(names or before)}, and now chooses nothing. "
            "A job that uses it would do no work.",
            "Give it the new tag, name or folder, or delete it together with its job.",
            path=path,
            line=_line_of(
                name, Document(path, (head.checkout.tree.root / path).read_text("utf-8"))
            ),
        )


def _line_of(name: str, selectors: Document) -> int | None:
    for item in selectors.root.list_at("selectors"):
        if item.text("name") == name:
            return selectors.line(item.start)
    return None


def _chosen(runner: Runner, parsed: Parsed, name: str) -> set[str]:
    """One that dbt cannot apply, as where it compares with a `state`, chooses nothing."""
    chosen, _ = choose(runner, parsed, "--selector", name, "--indirect-selection", "eager")
    return chosen
