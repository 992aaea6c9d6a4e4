"""Lets `readers` query the affected models in a kept sandbox, unless production would not."""

import re
from collections.abc import Mapping

from ciguard.columns.masking import sensitive_columns
from ciguard.model.errors import CiguardError, OutageError
from ciguard.model.gaps import Why
from ciguard.model.graph import with_ancestors, with_descendants
from ciguard.model.project import Node
from ciguard.model.wording import listing
from ciguard.run.cleanup import sandboxes
from ciguard.run.state import RunState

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
    allowed = _readers_by_node(state)
    granted: dict[str, dict[str, list[str]]] = {}
    for node_id, roles in allowed.items():
        place = ledger.place(node_id)
        if roles:
            granted.setdefault(place.schema, {})[place.identifier.lower()] = roles
    for schema in sandboxes(warehouse).get(state.kept.sandbox, []):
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
            state.facts.notices.append(error.message)
    ledger.note_readers(readers)
    withheld = [state.nodes[each].name for each in allowed if len(allowed[each]) < len(readers)]
    if withheld:
        state.facts.notices.append(
            f"Not all `readers` may query {listing(withheld)}, because of a sensitive column, "
            "or of a policy, a hook or `grants` there or upstream."
        )


def _readers_by_node(state: RunState) -> dict[str, list[str]]:
    """For each affected node that the sandbox has, the roles that may query it."""
    assert state.ledger
    head, facts = state.change.head, state.facts
    allowed: dict[str, list[str]] = {}
    for node_id in state.plan.to_build:
        has_passed = facts.results.get(node_id) in ("pass", "recorded")
        if not (has_passed and node_id in state.unspared and state.nodes[node_id].has_rows):
            continue
        # A receipt may hold for other code than the table was built from.
        if node_id in state.built_now or state.ledger.has_current(node_id, state.plan.fingerprints):
            allowed[node_id] = []
    upstream = [state.nodes[node_id] for node_id in with_ancestors(head, allowed)]
    protected = [node.id for node in upstream if _is_protected(state, node)]
    for node_id in allowed:
        is_known = node_id in facts.columns
        if not is_known or sensitive_columns(state.change, facts, state.settings, node_id):
            allowed[node_id] = []
        else:
            allowed[node_id] = list(state.settings.readers)
    privilege = state.connection.warehouse.read_privilege
    for reader in state.settings.readers:
        closed = [node.id for node in upstream if _grants_omit(node, privilege, reader)]
        for node_id in with_descendants(head, [*protected, *closed]) & allowed.keys():
            allowed[node_id] = [role for role in allowed[node_id] if role != reader]
    return allowed


def _is_protected(state: RunState, node: Node) -> bool:
    settings = [node.config, node.meta]
    for column in node.columns:
        settings += [column.meta, column.extra]
    if any(map(_names_protection, settings)):
        return True
    if any(gap.node == node.id and gap.why in _SKIPPED for gap in state.facts.unchecked):
        return True
    hooks = [*(node.config.get("pre-hook") or ()), *(node.config.get("post-hook") or ())]
    # Of a node that was not built here, it is not known what its hooks do.
    has_run = (
        state.facts.results.get(node.id) in ("pass", "recorded") and node.id not in state.deferred
    )
    return bool(hooks) and (not has_run or bool(_PROTECTION.search(str(hooks))))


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
