"""Lets `readers` query the affected models in a kept sandbox, unless production would not."""

import re
from collections.abc import Collection, Mapping

from ciguard.columns.masking import sensitive_columns
from ciguard.deploy.in_place import hooks_of
from ciguard.jinja.reads import reads_of_value
from ciguard.model.errors import CiguardError, OutageError
from ciguard.model.gaps import Why
from ciguard.model.graph import with_ancestors, with_descendants
from ciguard.model.project import Node
from ciguard.model.wording import listing
from ciguard.run.cleanup import detach_views, sandboxes
from ciguard.run.state import RunState
from ciguard.selection.analysis import Analyzer

# Adapters and packages have many names for these, such as `policy_tags`, `masking_policy`,
# `column_mask`, `row_access_policy` and `row_filter`.
_PROTECTION = re.compile(r"polic(y|ies)|mask|row[_ ](filter|access|level)|revoke", re.IGNORECASE)
_SKIPPED = (Why.HOOK_SKIPPED, Why.HOOK_ROLLED_BACK, Why.STATEMENT_SKIPPED)


def share(state: RunState) -> None:
    """Give the rights that hold now, and take back all others."""
    ledger, readers, warehouse = state.ledger, state.settings.readers, state.connection.warehouse
    if not (state.kept and ledger and (readers or ledger.has_readers)):
        return
    if readers:
        ledger.note_readers(readers)
    allowed = readers_by_node(state)
    granted: dict[str, dict[str, list[str]]] = {}
    for node_id, roles in allowed.items():
        place = ledger.place(node_id)
        if roles:
            granted.setdefault(place.schema, {})[place.identifier.lower()] = roles
    schemas = sandboxes(warehouse).get(state.kept.sandbox, [])
    # The copy of a view's rows is a new table, which default privileges may open to readers.
    detach_views(warehouse, schemas)
    for schema in schemas:
        names = warehouse.relations(warehouse.database, schema).keys()
        others = names - granted.get(schema.lower(), {}).keys()
        warehouse.set_readers(schema, dict.fromkeys(others, ()))
    for schema, by_name in granted.items():
        try:
            warehouse.let_in(schema, sorted(set().union(*by_name.values())))
            warehouse.set_readers(schema, by_name)
        except OutageError:
            raise
        except CiguardError as error:
            # A role that does not exist is no fault of the change's, and must leave no old right.
            warehouse.set_readers(schema, dict.fromkeys(by_name, ()))
            if error.message not in state.facts.notices:
                state.facts.notices.append(error.message)
    ledger.note_readers(readers)
    withheld = [state.nodes[each].name for each in allowed if len(allowed[each]) < len(readers)]
    if withheld:
        state.facts.notices.append(
            f"Not all `readers` may query {listing(withheld)}, because of a sensitive column, "
            "or of a policy, a hook or `grants` there or upstream."
        )


def readers_by_node(state: RunState) -> dict[str, list[str]]:
    """For each affected node that the sandbox has, the roles that may query it."""
    assert state.ledger
    facts = state.facts
    allowed: dict[str, list[str]] = {}
    for node_id in state.plan.to_build:
        has_passed = facts.results.get(node_id) in ("pass", "recorded")
        if not (has_passed and node_id in state.altered and state.nodes[node_id].has_rows):
            continue
        # A receipt may hold for other code than the table was built from.
        if node_id in state.built_now or state.ledger.has_current(node_id, state.plan.fingerprints):
            allowed[node_id] = []
    for reader, closed in _closed_by_reader(state, allowed).items():
        for node_id in allowed.keys() - closed:
            allowed[node_id].append(reader)
    for node_id in allowed:
        is_known = node_id in facts.columns
        if not is_known or sensitive_columns(state.change, facts, state.settings, node_id):
            allowed[node_id] = []
    return allowed


def _closed_by_reader(state: RunState, ids: Collection[str]) -> dict[str, set[str]]:
    """The nodes at or below a protection. One that the change removes holds until the merge."""
    head, base, plan = state.change.head, state.change.base, state.plan
    upstream = with_ancestors(head, ids)
    sides = [(head, upstream, {node_id: node_id for node_id in head.nodes})]
    if base:
        old_ids = [plan.base_ids[node_id] for node_id in upstream if node_id in plan.base_ids]
        sides.append((base, with_ancestors(base, old_ids), dict(plan.head_ids)))
    privilege = state.connection.warehouse.read_privilege
    closed: dict[str, set[str]] = {reader: set() for reader in state.settings.readers}
    for project, side_ids, head_ids in sides:
        analyzer, nodes = Analyzer(project), [project.nodes[each] for each in side_ids]
        end_hooks = project.packages[project.name].settings.get("on-run-end")
        if _hooks_protect(analyzer, project.name, end_hooks):
            return {reader: set(ids) for reader in closed}
        protected = []
        for node in nodes:
            if _declares_protection(analyzer, node) or _skips(state, node, head_ids.get(node.id)):
                protected.append(node.id)
        for reader in closed:
            omitting = [node.id for node in nodes if _grants_omit(node, privilege, reader)]
            below = with_descendants(project, [*protected, *omitting]) & head_ids.keys()
            closed[reader] |= with_descendants(head, [head_ids[each] for each in below])
    return closed


def _declares_protection(analyzer: Analyzer, node: Node) -> bool:
    settings = [node.config, node.meta]
    for column in node.columns:
        settings += [column.meta, column.extra]
    if any(map(_names_protection, settings)):
        return True
    return _hooks_protect(analyzer, node.package, hooks_of(node))


def _skips(state: RunState, node: Node, head_id: str | None) -> bool:
    """Whether a hook or a statement of either side's node has not run here, and may protect it."""
    if head_id is None:
        return bool(hooks_of(node))
    if any(gap.node == head_id and gap.why in _SKIPPED for gap in state.facts.unchecked):
        return True
    has_passed = state.facts.results.get(head_id) in ("pass", "recorded")
    ran = hooks_of(state.nodes[head_id]) if has_passed and head_id not in state.deferred else []
    return any(hook not in ran for hook in hooks_of(node))


def _hooks_protect(analyzer: Analyzer, package: str, hooks: object) -> bool:
    if not hooks:
        return False
    called = analyzer.walker(package).follow(reads_of_value(hooks)).named("macro")
    texts = [str(hooks), *(analyzer.project.macros[macro_id].code for macro_id in called)]
    return any(map(_PROTECTION.search, texts))


def _names_protection(settings: object) -> bool:
    if not isinstance(settings, Mapping):
        return False
    for key, value in settings.items():
        if (value and _PROTECTION.search(str(key))) or _names_protection(value):
            return True
    return False


def _grants_omit(node: Node, privilege: str, reader: str) -> bool:
    grants = node.config.get("grants") or {}
    for name, roles in grants.items():
        if name.removeprefix("+").lower() in (privilege.lower(), "all"):
            listed = [roles] if isinstance(roles, str) else roles or ()
            if reader.lower() in [str(role).lower() for role in listed]:
                return False
    return bool(grants)
