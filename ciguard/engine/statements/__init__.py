"""The guard's judgement: does this SQL write anywhere but the sandbox?

It reads tokens and does not parse, so a query with a syntax error, or with syntax that no parser
knows yet, reaches the warehouse and gets the warehouse's answer.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ciguard.dialects import column_key, sqlglot_dialect
from ciguard.engine.statements.commands import effects_of
from ciguard.engine.statements.effects import Effect, Refusal, Rename, Touch, Write
from ciguard.engine.statements.tokens import Name, split

__all__ = ["Refusal", "judge_sql"]

Inside = Callable[[str | None, str], bool]

# The schema that holds a session's temporary tables.
_SESSION_SCHEMAS = {"postgres": "pg_temp", "bigquery": "_session", "spark": "global_temp"}
# Here a write to a simple view changes the table under it, which may be production's.
_UPDATABLE_VIEWS = ("postgres", "mysql", "tsql", "oracle")


def judge_sql(
    sql: str, adapter: str, inside: Inside, temporary: set[str], views: set[str] | None = None
) -> Refusal | None:
    """Why this text must not run, or None. A certain reason wins over an uncertain one.

    `inside` says whether a database and schema belong to the sandbox. `temporary` holds the
    connection's temporary tables and `views` the run's views; the call keeps both up to date.
    """
    dialect = sqlglot_dialect(adapter)
    views = set() if views is None else views
    judge = _Judge(adapter, dialect, inside, set(temporary), views)
    doubt = None
    for statement in split(sql, dialect):
        for effect in effects_of(statement):
            refusal = judge.refusal(effect)
            if refusal and refusal.certain:
                return refusal
            doubt = doubt or refusal
    # Refused text makes no temporary table, and its name would then mean a lasting one.
    if doubt is None:
        temporary.clear()
        temporary.update(judge.temporary)
    return doubt


@dataclass
class _Judge:
    adapter: str
    dialect: str | None
    inside: Inside
    temporary: set[str]
    views: set[str]

    def refusal(self, effect: Effect) -> Refusal | None:
        if isinstance(effect, Refusal):
            return effect
        if isinstance(effect, Rename):
            return self._rename(effect.old, effect.new)
        if not self._allows(effect):
            return Refusal(f"{effect.verb} {effect.target}")
        key = self._key(effect.target)
        if effect.touch is Touch.ROWS and key in self.views:
            return Refusal(f"{effect.verb} the table under the view {effect.target}", False)
        if effect.touch is Touch.CREATE_VIEW and self.dialect in _UPDATABLE_VIEWS:
            self.views.add(key)
        elif effect.touch is Touch.CREATE_TEMPORARY and len(effect.target.parts) == 1:
            self.temporary.add(key)
        elif effect.touch is Touch.DROP:
            self.temporary.discard(key)
            self.views.discard(key)
        return None

    def _rename(self, old: Name, new: Name) -> Refusal | None:
        for names in (self.temporary, self.views):
            if self._key(old) in names:
                names.discard(self._key(old))
                names.add(self._key(new))
        return self.refusal(Write(f"renames {old} to", new, Touch.DEFINITION))

    def _allows(self, write: Write) -> bool:
        parts = write.target.parts
        path = parts if write.touch is Touch.SCHEMA else parts[:-1]
        if not path:
            return (
                write.touch is Touch.CREATE_TEMPORARY
                or parts[0].startswith("#")
                or self._key(write.target) in self.temporary
            )
        if path[-1].lower() == _SESSION_SCHEMAS.get(self.dialect or ""):
            return True
        return self.inside(".".join(path[:-1]) or None, path[-1])

    def _key(self, name: Name) -> str:
        schema = [part.lower() for part in name.parts[-2:-1]]
        return ".".join([*schema, column_key(self.adapter, name.parts[-1], name.quoted)])
