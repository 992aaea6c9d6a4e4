"""SQL Server and Fabric, whose statements need no semicolon between them."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from ciguard.guard.statements.effects import (
    Dynamic,
    Effects,
    Objection,
    Rename,
    Touch,
    not_understood,
    write,
)
from ciguard.sql.tokens import NESTING, Cursor, Name, parent_of, words

# Whatever acts begins with one of the words in _STARTS, so what follows these need not be read.
HARMLESS = words(
    "if else while begin end set declare print throw raiserror waitfor goto save revert with"
)
# The first words of the statements that can act. They are reserved, so none is a name.
_STARTS = words(
    "alter backup create dbcc delete deny drop exec execute grant insert kill merge reconfigure "
    "restore revoke select setuser shutdown truncate update updatetext writetext"
)
_TWO_WORD_STARTS = {
    ("enable", "trigger"),
    ("disable", "trigger"),
    ("copy", "into"),
    ("rename", "object"),
    ("add", "sensitivity"),
}
_READING_PROCEDURES = words(
    "sp_describe_first_result_set sp_describe_undeclared_parameters sp_getapplock "
    "sp_releaseapplock sp_set_session_context sp_help sp_helptext sp_helpindex sp_helpconstraint "
    "sp_helpdb sp_columns sp_tables sp_pkeys sp_fkeys sp_depends sp_who sp_who2"
)
_PROPERTY = "@name @value @level0type @level0name"
# The system procedures whose effects can be read, each with its parameters in order.
_PARAMETERS = {
    "sp_executesql": "@stmt",
    "sp_rename": "@objname @newname @objtype",
    "sp_refreshview": "@viewname",
    "sp_refreshsqlmodule": "@name",
    "sp_recompile": "@objname",
    "sp_addextendedproperty": _PROPERTY,
    "sp_updateextendedproperty": _PROPERTY,
    "sp_dropextendedproperty": "@name @level0type @level0name",
}


def statements(batch: Cursor) -> Iterator[Cursor]:
    """Cut the text before each statement that can act."""
    start = depth = 0
    for position, token in enumerate(batch.tokens):
        depth += NESTING.get(token, 0)
        if depth <= 0 and position > start and token.isalpha() and _starts(batch.at(position)):
            yield batch.part(start, position)
            start = position
    yield batch.part(start, len(batch.tokens))


def _starts(cursor: Cursor) -> bool:
    """Whether a statement that can act starts at the cursor."""
    before, word, after = cursor.peek(-1), cursor.peek(), cursor.peek(1)
    if word not in _STARTS:
        return (word, after) in _TWO_WORD_STARTS
    # These are a column's name, or parts of another statement: a merge's actions, `for update`,
    # `create or alter`, `drop column`, a `merge join` and a foreign key's `on delete cascade`.
    return not (
        before in ("then", "for", "or", ".", ",")
        or after in ("column", "constraint", "join")
        or (word, after) == ("drop", "period")
        or (before == "on" and after in ("cascade", "set"))
        or (before, after, cursor.peek(2)) == ("on", "no", "action")
    )


def with_constants(batch: list[Cursor]) -> Iterator[Cursor]:
    """Put a variable's value in its place, if it is declared with a string and never assigned."""
    values: dict[str, str] = {}
    assigned: set[str] = set()
    for statement in batch:
        for variable in _variables(statement):
            name = variable.peek()
            if literal := _declared_string(variable):
                values[name] = literal
            elif _may_be_assigned(variable):
                assigned.add(name)
    for statement in batch:
        tokens = list(statement.tokens)
        for variable in _variables(statement):
            name = variable.peek()
            if name in values and name not in assigned and variable.peek(-1) != "declare":
                tokens[variable.position] = values[name]
        yield Cursor(tokens, statement.offsets, statement.dialect)


def _variables(statement: Cursor) -> Iterator[Cursor]:
    for position, token in enumerate(statement.tokens):
        if token[0] == "@":
            yield statement.at(position)


def _declared_string(variable: Cursor) -> str | None:
    """Return the string literal that a variable is declared with here, if it fits the type."""
    if variable.peek(-1) != "declare":
        return None
    cursor = variable.at(variable.position + 1)
    cursor.take("as")
    # A type without a length holds one character.
    length = {"sysname": "128"}.get(cursor.next(), "1")
    if cursor.take("("):
        length = cursor.next()
        cursor.take(")")
    if not cursor.take("="):
        return None
    value = cursor.string()
    if value is None or not (cursor.word() or cursor.peek() in ("", ",")):
        return None
    # A longer value is cut short, and what is left may mean something else.
    fits = length == "max" or (length.isdecimal() and len(value) <= int(length))
    return cursor.tokens[cursor.position - 1] if fits else None


def _may_be_assigned(variable: Cursor) -> bool:
    is_output = variable.peek(1) in ("=", "out", "output") or variable.peek(2) == "="
    earlier = variable.at(variable.position)
    while earlier.peek(-1) == "," and earlier.peek(-2).startswith("@"):
        earlier.position -= 2
    return is_output or earlier.peek(-1) == "into"


def _rows(verb: str, cursor: Cursor) -> Effects:
    if cursor.take("statistics"):
        yield write("updates the statistics of", cursor.name())
        return
    if cursor.take("top"):
        cursor.skip_parentheses()
        cursor.take("percent")
    cursor.skip(("into", "from"))
    target = _table(cursor)
    tables: list[Name | None] = []
    if target and len(target.parts) == 1:
        tables = list(_tables_called(str(target).lower(), cursor))
    for table in tables or [target]:
        yield write(verb, table, Touch.ROWS)


def _table(cursor: Cursor) -> Name | None:
    """Read a table's name. A table variable lasts for the batch, so it counts as temporary."""
    if cursor.peek().startswith("@"):
        return Name((f"#{cursor.next()}",))
    return cursor.name()


def _tables_called(alias: str, cursor: Cursor) -> Iterator[Name]:
    """Yield the tables that the `from` clause calls so, as in `delete d from orders as d`."""
    found = cursor.seek("from")
    while found not in ("", "where"):
        if table := _table(cursor):
            is_explicit = cursor.take("as")
            called = cursor.at(cursor.position).name()
            names = [str(called).lower()]
            if not is_explicit:
                names.append(table.parts[-1].lower())
            if alias in names:
                yield table
        found = cursor.seek("join", ",", "where")


def _execute(cursor: Cursor) -> Effects:
    if cursor.peek() == "(":
        arguments = cursor.arguments()
        sql = arguments[0].only_string() if arguments else None
        # A following `at` sends the string to another server.
        yield Dynamic(sql, sent_by="execute" if cursor.peek() == "at" else None)
        return
    if cursor.peek(1) == "=":
        cursor.position += 2  # A variable takes the status.
    procedure = _local_procedure(cursor.name())
    if procedure in _PARAMETERS:
        yield from _system_procedure(procedure, _arguments(procedure, cursor))
    elif procedure not in _READING_PROCEDURES:
        yield not_understood(cursor)


def _local_procedure(name: Name | None) -> str:
    """Return a procedure's lower-case name, or "" if it has any qualifier other than `sys`.

    With a database before it, a system procedure acts in that database.
    """
    if name is None:
        return ""
    *qualifier, procedure = [part.lower() for part in name.parts]
    return procedure if qualifier in ([], ["sys"]) else ""


def _arguments(procedure: str, cursor: Cursor) -> dict[str, Cursor]:
    """Return a cursor at the value of each argument, by the name of its parameter."""
    in_order = iter(_PARAMETERS[procedure].split())
    # An argument that is not given reads as neither a string nor a name.
    arguments: dict[str, Cursor] = defaultdict(lambda: cursor.part(0, 0))
    while True:
        parameter = next(in_order, "")
        if cursor.peek(1) == "=":
            parameter = cursor.next()
            cursor.next()
        arguments[parameter] = cursor.at(cursor.position)
        if cursor.string() is None:
            cursor.next()
        if not cursor.take(","):
            return arguments


def _system_procedure(procedure: str, arguments: dict[str, Cursor]) -> Effects:
    first = arguments[_PARAMETERS[procedure].split()[0]]
    if procedure == "sp_executesql":
        yield Dynamic(first.string())
    elif procedure.endswith("extendedproperty"):
        if (arguments["@level0type"].string() or "").lower() == "schema":
            schema = arguments["@level0name"].name_in_string()
            yield write("changes a property in the schema", schema, Touch.SCHEMA)
        else:
            yield Objection("changes a property of the whole database")
    elif procedure != "sp_rename":
        yield write("refreshes", first.name_in_string())
    elif (arguments["@objtype"].string() or "").lower() in ("column", "index", "statistics"):
        yield write("alters", parent_of(first.name_in_string()))
    else:
        old, new = first.name_in_string(), arguments["@newname"].name_in_string()
        yield write("renames", old)
        if old and new:
            yield Rename(old, old.sibling(Name(new.parts[-1:])))


def _dbcc(cursor: Cursor) -> Effects:
    if cursor.take("checkident", "("):
        yield write("resets the identity of", cursor.name_in_string() or cursor.name())
    elif cursor.peek() not in ("show_statistics", "useroptions"):
        yield not_understood(cursor)


def _rename(cursor: Cursor) -> Effects:
    """Yield the write of `rename object`, whose new name stays in the schema of the old."""
    cursor.take("object")
    cursor.take(":", ":")
    yield write("renames", cursor.name())


def _switch_trigger(cursor: Cursor) -> Effects:
    # Without `on`, it is the end of `alter table t disable trigger all`.
    if cursor.seek("on"):
        yield write("switches a trigger of", cursor.name())


# By a statement's first word, the function that reads on from just after that word.
READERS: dict[str, Callable[[Cursor], Effects]] = {
    "dbcc": _dbcc,
    "delete": partial(_rows, "deletes from"),
    "disable": _switch_trigger,
    "enable": _switch_trigger,
    "exec": _execute,
    "execute": _execute,
    "insert": partial(_rows, "inserts into"),
    "merge": partial(_rows, "merges into"),
    "rename": _rename,
    "update": partial(_rows, "updates"),
}
