"""Lets a name without a schema find what the run has made in the sandbox."""

from itertools import chain, pairwise

from ciguard.guard.enforcer import Enforcer
from ciguard.guard.overlay_state import Overlay
from ciguard.guard.statements.pieces import SESSION_CONTROL
from ciguard.model.sandbox import Sandbox
from ciguard.sql.tokens import Cursor


def can_search_sandbox(overlay: Overlay, enforcer: Enforcer) -> bool:
    """Whether the connections' search path can be made to lead to the sandbox.

    It must not with `hooks: all`, where it would lead a hook's bare `create` into the sandbox.
    """
    if not enforcer.asks_database or enforcer.guard.run_all_hooks:
        return False
    # On DuckDB the target may be an attached database, in which no bare name is looked for.
    [(database,)] = enforcer.running.rows("select current_database()")
    return str(database).lower() == overlay.database


def needs_search_path(overlay: Overlay, statement: Cursor) -> bool:
    """Whether a statement may have a bare name of something that the run has made.

    A wrong yes, as for a CTE with a model's name, costs only a question to the database.
    """
    verb = statement.at(0).peek()
    if verb in SESSION_CONTROL or not overlay.is_searched:
        return False
    pairs = pairwise(statement.tokens)
    names = {token.strip("\"'").lower() for before, token in pairs if before != "."}
    # The overlay does not know the names of indexes.
    is_unknown = verb == "show" or (verb == "drop" and "index" in names)
    return is_unknown or bool(overlay.routines()) or overlay.has_any(names)


def with_sandbox_first(overlay: Overlay, path: str, always_searched: str) -> list[str] | None:
    """Return the entries of a search path, each after its sandbox schemas, or None to leave it.

    `always_searched` is the schema that `$user` stands for, or that the database searches last.
    """
    if not overlay.is_searched:
        return None
    always_searched = always_searched.lower()
    entries = [entry.strip() for entry in path.split(",") if entry.strip(' "')]
    schemas = []
    for entry in entries:
        database, schema = split_entry(entry)
        if database not in ("", overlay.database):
            return None
        schemas.append(always_searched if schema == "$user" else schema)

    homes = {schema: _homes(overlay, schema) for schema in {*schemas, always_searched}}
    all_homes = set(chain.from_iterable(homes.values()))
    wanted = []
    for entry, schema in zip(entries, schemas, strict=True):
        # The sandbox schemas that an earlier call put on the path are placed anew.
        if schema not in all_homes:
            wanted += [*homes[schema], entry]
    wanted += homes[always_searched]
    wanted = list(dict.fromkeys(wanted))
    return None if wanted == entries else wanted


def split_entry(entry: str) -> tuple[str, str]:
    """Return the database and the schema of a search path's entry, unquoted and in lower case."""
    database, _, schema = entry.rpartition(".")
    return database.strip('"').lower(), schema.strip('"').lower()


def _homes(overlay: Overlay, schema: str) -> list[str]:
    """Return the sandbox schemas that hold objects of a real one, with this side's own first."""
    if not schema:
        return []
    made = sorted(overlay.made.copy().items(), key=lambda item: item[1] in overlay.inherited)
    homes = []
    for key, moved in (*made, *overlay.nodes.items()):
        if (key.database, key.schema) == (overlay.database, schema):
            homes.append(moved.place.schema)
    return [home for home in dict.fromkeys(homes) if Sandbox.of_schema(home)]
