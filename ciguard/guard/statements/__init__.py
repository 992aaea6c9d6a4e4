"""The judge, which says whether a text of SQL writes anywhere but the sandbox.

It reads tokens and does not parse, so a query with a syntax error, or with syntax that no parser
knows yet, reaches the warehouse and gets the warehouse's answer. `sql.tokens` cuts the text into
statements, `commands` lists the effects of each, and this module weighs those effects.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal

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

__all__ = ["Objection", "Temporary", "judge_sql"]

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


# What is known of a connection's temporary objects. Each entry is an object's key with an ending
# that drops it, or with "view". Every one that exists has the entry for `Ending.DISCARD`.
Temporary = set[tuple[str, Ending | Literal["view"]]]


def judge_sql(
    sql: str, adapter: str, inside: Inside, temporary: Temporary, views: set[str] | None = None
) -> Objection | None:
    """Return the reason why this text must not run, or None if it may.

    `inside` says whether a database and schema belong to the sandbox. `temporary` holds the
    connection's temporary tables and `views` the run's views; the call keeps both up to date.
    """
    dialect = sqlglot_dialect(adapter)
    if views is None:
        views = set()
    judge = _Judge(adapter, dialect, inside, set(temporary), views)
    objection = judge.strongest_objection(effects_of_text(sql, dialect))
    # Refused text may be sent or not, so only what is safe either way is remembered of it.
    for key, is_view in judge.changed_views.items():
        if is_view:
            views.add(key)
        elif objection is None:
            views.discard(key)
    if objection is None:
        temporary.clear()
        temporary.update(judge.temporary)
    return objection


@dataclass
class _Judge:
    """Weighs the effects of one text in turn, and tracks the objects that they make and drop."""

    adapter: str
    dialect: str | None
    inside: Inside
    temporary: Temporary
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
                self._end(effect)
        return None

    def _write(self, write: Write) -> Objection | None:
        key = self._key(write.target, write.kind)
        if not self._allows(write, key):
            return Objection(f"{write.verb} {write.target}", target=str(write.target))
        is_view = self._is_lasting_view(key) or (key, "view") in self.temporary
        if write.touch is Touch.ROWS and is_view:
            what = f"{write.verb} the table under the view {write.target}"
            return Objection(what, target=str(write.target))
        if write.touch is Touch.DROP:
            self._forget({key})
            self.changed_views[key] = False
        elif write.touch is Touch.CREATE_TEMPORARY and len(write.target.parts) == 1:
            self._add_temporary(write, key)
        elif write.kind == "view" and write.touch is not Touch.DEFINITION:
            if self._in_session_schema(write.target):
                self.temporary.add((key, "view"))
            elif self.dialect in _UPDATABLE_VIEWS:
                self.changed_views[key] = True
        return None

    def _add_temporary(self, write: Write, key: str) -> None:
        self.temporary.add((key, Ending.DISCARD))
        if write.kind == "view":
            self.temporary.add((key, "view"))
        if write.until_commit:
            self.temporary.add((key, Ending.COMMIT))
        if self.dialect in _TRANSACTIONAL_DDL:
            self.temporary.add((key, Ending.ROLLBACK))

    def _rename(self, old: Name, new: Name) -> Objection | None:
        old_key, new_key = self._key(old), self._key(new)
        is_view = self._is_lasting_view(old_key)
        self.changed_views[old_key] = False
        self.changed_views[new_key] = is_view
        renamed = {(new_key, fact) for key, fact in self.temporary if key == old_key}
        self._forget({old_key})
        self.temporary |= renamed
        return self._write(Write(f"renames {old} to", new, Touch.DEFINITION))

    def _end(self, ending: Ending) -> None:
        """Forget the objects that this ending drops, whose names now mean lasting ones again."""
        self._forget({key for key, fact in self.temporary if fact is ending})
        # No later rollback undoes the making of what is left.
        self.temporary -= {(key, Ending.ROLLBACK) for key, _ in self.temporary}

    def _forget(self, keys: set[str]) -> None:
        self.temporary = {(key, fact) for key, fact in self.temporary if key not in keys}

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
            return write.touch is Touch.CREATE_TEMPORARY or (key, Ending.DISCARD) in self.temporary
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
