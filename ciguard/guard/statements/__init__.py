"""The judge, which says whether a text of SQL writes anywhere but the sandbox.

It reads tokens and does not parse, so a query with a syntax error, or with syntax that no parser
knows yet, reaches the warehouse and gets the warehouse's answer. `sql.tokens` cuts the text into
statements, `commands` lists the effects of each, and this module weighs those effects.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum

from ciguard.guard.statements.commands import effects_of_text
from ciguard.guard.statements.effects import (
    Effect,
    Ending,
    Objection,
    Rename,
    Storage,
    Touch,
    Write,
)
from ciguard.model.dialects import column_key, sqlglot_dialect
from ciguard.sql.lexer import TRANSACT_SQL
from ciguard.sql.tokens import Name

__all__ = ["Objection", "judge_sql"]

# Says whether a database and a schema belong to the sandbox.
Inside = Callable[[str | None, str], bool]

# The schema that holds a session's temporary tables.
_SESSION_SCHEMAS = {
    "postgres": "pg_temp",
    "bigquery": "_session",
    "spark": "global_temp",
    "databricks": "global_temp",
}
# In these dialects a write to a simple view changes the table under it, which may be production's.
_UPDATABLE_VIEWS = ("postgres", "mysql", "oracle", "teradata", *TRANSACT_SQL)
# In these dialects a rollback undoes the making of a table.
_TRANSACTIONAL_DDL = ("postgres", "redshift", "duckdb", "sqlite")
# In these dialects a name that starts with # is temporary.
_HASH_NAMES = ("redshift", *TRANSACT_SQL)
# dbt-athena gives each table a new folder with such a name.
_RANDOM_FOLDER = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def judge_sql(
    sql: str, adapter: str, inside: Inside, temporary: set[str], views: set[str] | None = None
) -> Objection | None:
    """Return the reason why this text must not run, or None if it may.

    `inside` says whether a database and schema belong to the sandbox. `temporary` holds the
    connection's temporary tables and `views` the run's views; the call keeps both up to date.
    """
    dialect = sqlglot_dialect(adapter)
    if views is None:
        views = set()
    judge = _Judge(adapter, dialect, inside, TemporaryObjects(temporary), views)
    objection = judge.strongest_objection(effects_of_text(sql, dialect))
    # Refused text may be sent or not, so only what is safe either way is remembered of it.
    for key, is_view in judge.changed_views.items():
        if is_view:
            views.add(key)
        elif objection is None:
            views.discard(key)
    if objection is None:
        temporary.clear()
        temporary.update(judge.temporary.entries)
    return objection


class Trait(Enum):
    EXISTS = "exists"
    VIEW = "view"
    UNCOMMITTED = "uncommitted"
    UNTIL_COMMIT = "until-commit"


class TemporaryObjects:
    """A connection's temporary objects, which the caller keeps as a set of strings."""

    def __init__(self, entries: set[str]) -> None:
        # An entry is a trait, a space and an object's key.
        self.entries = set(entries)

    def has(self, key: str, trait: Trait = Trait.EXISTS) -> bool:
        return _entry(trait, key) in self.entries

    def add(self, key: str, *traits: Trait) -> None:
        for trait in traits:
            self.entries.add(_entry(trait, key))

    def remove(self, key: str) -> None:
        for trait in Trait:
            self.entries.discard(_entry(trait, key))

    def rename(self, old: str, new: str) -> None:
        traits = [trait for trait in Trait if self.has(old, trait)]
        self.remove(old)
        self.add(new, *traits)

    def end(self, ending: Ending) -> None:
        """Forget the objects that this ending drops, whose names now mean lasting ones again."""
        for key in self._keys_with(_ENDED[ending]):
            self.remove(key)
        for key in self._keys_with(Trait.UNCOMMITTED):
            self.entries.discard(_entry(Trait.UNCOMMITTED, key))

    def _keys_with(self, trait: Trait) -> list[str]:
        prefix = _entry(trait, "")
        return [entry.removeprefix(prefix) for entry in self.entries if entry.startswith(prefix)]


def _entry(trait: Trait, key: str) -> str:
    return f"{trait.value} {key}"


# The trait of the objects that each ending drops.
_ENDED = {
    Ending.COMMIT: Trait.UNTIL_COMMIT,
    Ending.ROLLBACK: Trait.UNCOMMITTED,
    Ending.DISCARD: Trait.EXISTS,
}


@dataclass
class _Judge:
    """Weighs the effects of one text in turn, and tracks the objects that they make and drop."""

    adapter: str
    dialect: str | None
    inside: Inside
    temporary: TemporaryObjects
    views: set[str]
    # Whether a name is a view's, for those that this text has changed.
    changed_views: dict[str, bool] = field(default_factory=dict)

    def strongest_objection(self, effects: Iterable[Effect]) -> Objection | None:
        """Return the first certain objection, or else the first uncertain one."""
        first_doubt = None
        for effect in effects:
            objection = self._objection(effect)
            if objection and objection.certain:
                return objection
            if first_doubt is None:
                first_doubt = objection
        return first_doubt

    def _objection(self, effect: Effect) -> Objection | None:
        match effect:
            case Objection():
                return effect
            case Write():
                return self._write(effect)
            case Rename(old, new):
                return self._rename(old, new)
            case Storage(path) if not self._is_own_folder(path):
                return Objection("keeps a table's files outside the temporary schemas")
            case Ending():
                self.temporary.end(effect)
        return None

    def _write(self, write: Write) -> Objection | None:
        key = self._key(write.target, write.kind)
        if not self._allows(write, key):
            return Objection(f"{write.verb} {write.target}", target=str(write.target))
        if write.touch is Touch.ROWS and self._is_view(key):
            what = f"{write.verb} the table under the view {write.target}"
            return Objection(what, target=str(write.target))
        if write.touch is Touch.DROP:
            self.temporary.remove(key)
            self.changed_views[key] = False
        elif write.touch is Touch.CREATE_TEMPORARY and len(write.target.parts) == 1:
            self._add_temporary(write, key)
        elif write.kind == "view" and write.touch is not Touch.DEFINITION:
            if self._in_session_schema(write.target):
                self.temporary.add(key, Trait.VIEW)
            elif self.dialect in _UPDATABLE_VIEWS:
                self.changed_views[key] = True
        return None

    def _add_temporary(self, write: Write, key: str) -> None:
        self.temporary.add(key, Trait.EXISTS)
        if write.kind == "view":
            self.temporary.add(key, Trait.VIEW)
        if write.until_commit:
            self.temporary.add(key, Trait.UNTIL_COMMIT)
        if self.dialect in _TRANSACTIONAL_DDL:
            self.temporary.add(key, Trait.UNCOMMITTED)

    def _rename(self, old: Name, new: Name) -> Objection | None:
        old_key, new_key = self._key(old), self._key(new)
        is_view = self._is_lasting_view(old_key)
        self.changed_views[old_key] = False
        self.changed_views[new_key] = is_view
        self.temporary.rename(old_key, new_key)
        return self._write(Write(f"renames {old} to", new, Touch.DEFINITION))

    def _is_view(self, key: str) -> bool:
        return self._is_lasting_view(key) or self.temporary.has(key, Trait.VIEW)

    def _is_lasting_view(self, key: str) -> bool:
        return self.changed_views.get(key, key in self.views)

    def _allows(self, write: Write, key: str) -> bool:
        """Whether the target of a write is temporary or lies in the sandbox."""
        parts = write.target.parts
        if write.touch is Touch.SCHEMA:
            schema_path = parts
        else:
            schema_path = parts[:-1]
            if parts[-1].startswith("#") and self.dialect in _HASH_NAMES:
                return not schema_path or self.dialect in TRANSACT_SQL
        if not schema_path:
            return write.touch is Touch.CREATE_TEMPORARY or self.temporary.has(key)
        if self._in_session_schema(write.target):
            return True
        database = ".".join(schema_path[:-1])
        return self.inside(database or None, schema_path[-1])

    def _in_session_schema(self, name: Name) -> bool:
        if len(name.parts) < 2:
            return False
        return name.parts[-2].lower() == _SESSION_SCHEMAS.get(self.dialect or "")

    def _is_own_folder(self, path: str) -> bool:
        """Whether files under this path belong to the run alone."""
        folders = path.rstrip("/").split("/")
        if ".." in folders:
            return False
        if self.dialect == "athena" and _RANDOM_FOLDER.fullmatch(folders[-1]):
            return True
        return any(self.inside(None, folder) for folder in folders)

    def _key(self, name: Name, kind: str = "") -> str:
        """Return a string that is equal for all spellings of one object's name."""
        key = column_key(self.adapter, name.parts[-1], name.quoted)
        # On Postgres `pg_temp.t` and `t` are the same table.
        is_schema_implied = self.dialect == "postgres" and self._in_session_schema(name)
        if len(name.parts) > 1 and not is_schema_implied:
            key = f"{name.parts[-2].lower()}.{key}"
        # A function may have the name of a table.
        if kind in ("function", "procedure"):
            key += "()"
        return key
