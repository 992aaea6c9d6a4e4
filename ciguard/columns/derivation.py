"""What each output of a qualified query is computed from.

sqlglot resolves the names. Its own `lineage` is not used, since it misses flows that would be
leaks (`union by name`, whole rows, recursive CTEs) and follows columns into counts.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from enum import Enum

from sqlglot import exp
from sqlglot.optimizer.scope import Scope, traverse_scope

from ciguard.columns.values import UNKNOWN, Row, Value, combine, stack

_COUNTS = (exp.Count, exp.CountIf, exp.ApproxDistinct, exp.Exists)
# These pick columns without naming them.
_UNNAMED = (exp.Columns, exp.PositionalColumn, exp.Parameter)
_INPUTS = (exp.Column, *_UNNAMED, exp.TableColumn, exp.Star, exp.Select, exp.SetOperation)


class Deriver:
    """Works out the row of a query from the rows of the tables that it reads.

    `tables` has the parents' rows by name, and `fields` the values of their structs' fields by
    parent and dotted name. `foreign` is the value of a column of any other table.
    """

    def __init__(
        self, tables: Mapping[str, Row], fields: Mapping[tuple[str, str], Value], foreign: Value
    ) -> None:
        self._foreign = foreign
        self._tables = tables
        self._fields = fields
        self._rows: dict[Scope, Row] = {}
        # What is known so far of each recursive CTE, by the id of its union.
        self._recursive: dict[int, Row] = {}

    def outputs(self, query: exp.Expr) -> Row:
        """The row that the whole query gives."""
        scopes = traverse_scope(query)
        if not scopes:
            return Row(rest=UNKNOWN)
        # Inner queries come first, so a long chain of CTEs needs no deep recursion.
        for scope in scopes:
            self._row(scope)
        return self._row(scopes[-1])

    def _row(self, scope: Scope) -> Row:
        if scope not in self._rows:
            self._rows[scope] = self._work_out(scope)
        return self._rows[scope]

    def _work_out(self, scope: Scope) -> Row:
        query = scope.expression
        if isinstance(query, exp.Select):
            return self._select(scope, query)
        if isinstance(query, exp.SetOperation):
            return self._set_operation(scope, query)
        inner = [*scope.subquery_scopes, *scope.derived_table_scopes]
        if inner and (isinstance(query, exp.Subquery) or isinstance(query.this, exp.Subquery)):
            return self._row(inner[0])
        # What remains is a table function, such as unnest.
        return Row(rest=self._computed(scope, query))

    def _select(self, scope: Scope, query: exp.Select) -> Row:
        columns: list[tuple[str, Value]] = []
        # These starred rows have further columns, whose names are not known.
        open_rows: list[Row] = []
        for output in query.expressions:
            if not output.is_star or isinstance(output, exp.Subquery):
                columns.append((output.alias_or_name, self._value(scope, output)))
                continue
            for row in self._starred(scope, output):
                columns += row.columns
                if row.rest:
                    open_rows.append(row)
        if not open_rows:
            return Row(tuple(columns))
        if len(open_rows) == 1:
            return replace(open_rows[0], columns=tuple(columns))
        return Row(tuple(columns), combine(row.rest for row in open_rows if row.rest))

    def _starred(self, scope: Scope, star: exp.Expr) -> list[Row]:
        """The rows that a star stands for, where sqlglot could not expand it."""
        if isinstance(star, exp.Dot):
            return [Row(rest=self._computed(scope, star.this))]
        if any(part.args.get("replace") or part.args.get("rename") for part in star.walk()):
            return [Row(rest=UNKNOWN)]
        if table := star.text("table"):
            return [self._source(scope, table)]
        return [self._source(scope, name) for name in scope.selected_sources]

    def _set_operation(self, scope: Scope, query: exp.SetOperation) -> Row:
        first, second = scope.set_operation_scopes
        left = self._row(first)
        if isinstance(query, exp.Except):
            return left
        by_name = bool(query.args.get("by_name"))
        clause = query.find_ancestor(exp.With)
        if not (clause and clause.recursive and isinstance(query.parent, exp.CTE)):
            return stack(left, self._row(second), by_name)
        row = left
        # Each round of a recursive CTE can move a value on by one column.
        for _ in range(len(left.columns) + 1):
            self._recursive[id(query)] = row
            for inner in second.traverse():
                self._rows.pop(inner, None)
            row = stack(left, self._row(second), by_name)
        return row

    def _source(self, scope: Scope | None, name: str) -> Row:
        """The row of a name in `from`, of this query or of one around it."""
        while scope:
            for pivot in scope.pivots:
                if pivot.alias == name:
                    return self._pivoted(scope, pivot)
            if name in scope.sources:
                return self._read(scope, scope.sources[name])
            scope = scope.parent
        return Row(rest=UNKNOWN)

    def _read(self, scope: Scope, source: exp.Table | Scope) -> Row:
        """The row of a subquery, a CTE, a table function or a table."""
        if isinstance(source, Scope):
            union = source.expression.parent
            if source.is_cte and isinstance(union, exp.SetOperation):
                return self._recursive.get(id(union), Row(rest=UNKNOWN))
            return self._row(source)
        if not source.db and source.name in scope.cte_sources:
            return self._read(scope, scope.cte_sources[source.name])
        if isinstance(source.this, exp.Func):
            value = self._computed(scope, source.this)
            if not value.origins:
                # A function that takes no column, such as read_csv, reads a table of its own.
                value = combine([value, self._foreign])
            return Row(rest=value)
        row = self._tables.get(source.name, Row(rest=self._foreign))
        return _with_column_aliases(row, source.alias_column_names)

    def _pivoted(self, scope: Scope, pivot: exp.Pivot) -> Row:
        """The row of a pivot or an unpivot. Any new column may hold any of the pivoted values."""
        source = _pivot_source(scope, pivot)
        if source is None:
            return Row(rest=UNKNOWN)
        row = self._read(scope, source)
        # These are the columns whose values move into new ones.
        used: list[str] = []
        for expression in pivot.fields if pivot.unpivot else pivot.expressions:
            used += [part.name for part in _carried(expression) if isinstance(part, exp.Column)]
        kept = tuple((name, value) for name, value in row.columns if name not in used)
        others = [combine(row.get(name) for name in used if row.may_have(name))]
        if row.rest:
            others.append(row.rest)
        return Row(kept, combine(others))

    def _value(self, scope: Scope, expression: exp.Expr) -> Value:
        expression = expression.unalias()
        while isinstance(expression, exp.Paren):
            expression = expression.this
        if isinstance(expression, exp.Column) and not expression.is_star:
            return self._column(scope, expression)
        if _is_field(expression):
            return self._field(self._value(scope, expression.this), expression.name)
        return self._computed(scope, expression)

    def _column(self, scope: Scope, column: exp.Column) -> Value:
        if column.table:
            return self._source(scope, column.table).get(column.name)
        if column.name in scope.selected_sources:
            return self._source(scope, column.name).whole()
        if isinstance(column.find_ancestor(exp.Select, exp.From, exp.Join), exp.From | exp.Join):
            return UNKNOWN
        # sqlglot qualified all that it could, so this belongs to a source with unnamed columns.
        candidates = []
        for name in scope.selected_sources:
            row = self._source(scope, name)
            if row.may_have(column.name):
                candidates.append(row.get(column.name))
        if not candidates:
            return UNKNOWN
        return combine(candidates, column.name)

    def _field(self, struct: Value, name: str) -> Value:
        """The value of a struct's field: the parent's own field if known, else the whole struct."""
        paths = [(node, f"{column}.{name}".lower()) for node, column in sorted(struct.origins)]
        if struct.unchanged and paths and all(path in self._fields for path in paths):
            return combine((self._fields[path] for path in paths), unchanged=True)
        return combine([struct], name)

    def _computed(self, scope: Scope, expression: exp.Expr) -> Value:
        """The value of an expression that computes something from its inputs."""
        values = [self._input(scope, part) for part in _carried(expression)]
        return combine(values, _shape(expression))

    def _input(self, scope: Scope, part: exp.Expr) -> Value:
        """The value of a column, a row or a subquery that an expression reads."""
        if isinstance(part, _UNNAMED):
            return UNKNOWN
        if isinstance(part, exp.TableColumn):
            return self._source(scope, part.name).whole()
        if isinstance(part, exp.Query):
            for subquery in scope.subquery_scopes:
                if subquery.expression is part:
                    return self._row(subquery).whole()
            return UNKNOWN
        if part.is_star:
            return combine(row.whole() for row in self._starred(scope, part))
        return self._value(scope, part)


def _with_column_aliases(row: Row, aliases: list[str]) -> Row:
    """The row with its first columns renamed, as in `from orders as o (key, total)`."""
    renamed = [(alias, value) for alias, (_, value) in zip(aliases, row.columns, strict=False)]
    return replace(row, columns=(*renamed, *row.columns[len(aliases) :]))


def _pivot_source(scope: Scope, pivot: exp.Pivot) -> exp.Table | Scope | None:
    """The table or the subquery that a pivot reads. A chain of pivots is not followed."""
    holder = pivot.parent
    if holder is None or len(holder.args["pivots"]) > 1:
        return None
    if isinstance(holder, exp.Table):
        return holder
    for subquery in scope.derived_table_scopes:
        if subquery.expression.parent is holder:
            return subquery
    return None


def _is_field(part: exp.Expr) -> bool:
    return isinstance(part, exp.Dot) and isinstance(part.expression, exp.Identifier)


def _is_input(part: exp.Expr) -> bool:
    return isinstance(part, _INPUTS) or _is_field(part)


def _is_dead_end(part: exp.Expr) -> bool:
    """Whether it is a count, or a partition, which like `group by` only sorts rows."""
    if part.arg_key == "partition_by":
        return True
    while isinstance(part, exp.Window | exp.Filter):
        part = part.this
    return isinstance(part, _COUNTS)


def _carried(expression: exp.Expr) -> Iterator[exp.Expr]:
    """The inputs whose values reach the result."""
    for part in expression.dfs(prune=lambda part: _is_dead_end(part) or _is_input(part)):
        if _is_input(part) and not _is_dead_end(part):
            yield part


def _shape(expression: exp.Expr) -> tuple[object, ...]:
    """Describes an expression without the names of the columns that it carries."""
    carried = {id(part) for part in _carried(expression) if isinstance(part, exp.Column)}
    shape = []
    for part in expression.dfs(prune=lambda part: id(part) in carried):
        if id(part) not in carried:
            literals = [arg for arg in part.args.values() if isinstance(arg, str | bool | Enum)]
            shape.append((part.key, *literals))
    return tuple(shape)
