"""What a comparison says of two tables."""

import duckdb
import pytest

from ciguard.diff.comparison import can_compare, compare, count_rows
from ciguard.diff.pair import NotComparableError, Pair, Table
from ciguard.model.diff import ColumnDiff, IgnoredColumn, NullCounts, RowCounts
from ciguard.model.facts import BuiltColumn
from tests.diff.databases import Database, rows

KEYS = pytest.mark.parametrize("key", [("id",), None], ids=["by key", "whole rows"])
ORDERS = "select n as id, n * 10 as amount, 'open' as status from generate_series(1, 20) as s (n)"
BASE_SCHEMA, HEAD_SCHEMA = "ciguard_1_main_base", "ciguard_2_main"


def double(text):
    return f"cast('{text}' as float8)"


def test_the_same_rows_in_another_order_are_identical_after_two_statements(db):
    compared = db.compare(ORDERS, f"{ORDERS} order by n desc", key=("id",))

    assert (compared.diff.status, compared.is_exact) == ("identical", True)
    assert compared.diff.rows == RowCounts(20, 20, 0, 0, 0)
    assert len(db.statements) == 2


def test_a_key_tells_added_removed_and_changed_rows(db):
    head = (
        "select n as id, case when n <> 5 then n * 10 + n % 2 * 40 end as amount, 'open' as status "
        "from generate_series(3, 21) as s (n)"
    )

    diff = db.diff(ORDERS, head, key=("ID",))

    assert (diff.status, diff.key) == ("differs", ("id",))
    assert diff.rows == RowCounts(20, 19, added=1, removed=2, changed=9)
    assert diff.columns == (ColumnDiff("amount", 9, NullCounts(0, 1), 0.23),)


def test_the_sum_of_another_tables_key_is_left_out(db):
    base = "select n as id, n as Person_ID, n as paid from generate_series(1, 20) as s (n)"

    diff = db.diff(base, base.replace(", n as", ", 2 * n as"), key=("id",))

    assert [column.sum_change for column in diff.columns] == [None, 1.0]
    assert [column.why_no_sum for column in diff.columns] == ["the column is a key", None]


def test_without_a_key_the_columns_that_differ_are_still_found(db):
    diff = db.diff(ORDERS, ORDERS.replace("* 10", "* 100"))

    assert (diff.key, diff.rows) == (None, RowCounts(20, 20, 18 + 2, 18 + 2, None))
    assert diff.columns == (ColumnDiff("amount", None, NullCounts(0, 0), 9.0),)


@pytest.mark.parametrize(
    ("base", "head", "hint"),
    [
        (["1, 1", "2, 1"], ["1, 1", "2, 1", "2, 1"], "is not unique after the change"),
        (["1, 1", "null, 1"], ["1, 1", "null, 1", "2, 1"], "has nulls before and after the change"),
    ],
)
def test_a_bad_key_gives_way_to_whole_rows(db, base, head, hint):
    diff = db.diff(rows("id, x", *base), rows("id, x", *head), key=("id",))

    assert (diff.key, diff.rows) == (None, RowCounts(2, 3, 1, 0, None))
    assert diff.hints == (f"The key (id) {hint}, so whole rows were compared.",)


@pytest.mark.parametrize(
    ("head", "problem"),
    [
        (["1", "1"], "is not unique"),
        (["1", "1", "2"], "is not unique"),
        (["1", "4", "4"], "is not unique"),
        (["1", "2", "null"], "has nulls"),
    ],
)
def test_a_bad_key_is_found_in_a_head_that_has_not_grown(db, head, problem):
    diff = db.diff(rows("id", "1", "2", "3"), rows("id", *head), key=("id",))

    assert (diff.key, diff.rows.head) == (None, len(head))
    assert diff.hints == (f"The key (id) {problem} after the change, so whole rows were compared.",)


@pytest.mark.parametrize(
    ("base", "head", "statements"),
    [
        ("1 2 3", "1 2 3", 2),
        ("1 2 3", "1 2", 2),
        ("1 2 3", "1 2 4", 3),
        ("1 2 3", "1 2 3 4", 3),
        ("1 2 3", "1 2 3 3", 3),
        ("1 1 3", "1 1 3", 3),
        ("1 2 3", "1 1 3", 4),
    ],
)
def test_the_heads_key_is_tried_only_where_the_join_leaves_a_doubt(db, base, head, statements):
    pair = db.pair(rows("id", *base.split()), rows("id", *head.split()), key=("id",))
    compare(pair, db.query, with_totals=False)

    assert len(db.statements) == statements


def test_a_key_that_the_base_lacks_gives_way_to_whole_rows(db):
    diff = db.diff("select 5 as x", "select 1 as id, 5 as x", key=("id",))

    assert (diff.status, diff.key) == ("reshaped", None)
    assert "not among the columns" in diff.hints[0]


@pytest.mark.parametrize(
    ("base", "head"),
    [
        (["1, 0", "1, 0", "2, 0"], ["3, 0", "3, 0", "2, 0"]),
        (["1, 0", "1, 0", "2, 0"], ["1, 0", "2, 0", "2, 0"]),
        (["'ab', 'c'"], ["'a', 'bc'"]),
        (["'a', ''", "'b', 'c'"], ["'a', null", "'b', 'c'"]),
        (["1, 'a'", "2, 'b'"], ["1, 'b'", "2, 'a'"]),
    ],
)
def test_rows_that_a_digest_would_confuse_differ(db, base, head):
    assert db.diff(rows("x, y", *base), rows("x, y", *head)).status == "differs"


def test_values_that_swap_rows_get_a_hint(db):
    diff = db.diff(rows("x, y", "1, 'a'", "2, 'b'"), rows("x, y", "1, 'b'", "2, 'a'"))

    assert diff.columns == ()
    assert diff.hints == ("Each column holds the same values as before, but in other rows.",)


# Each case has the base's value, the head's, and what comes of it. "alike" is identical, but
# not exactly so.
EVERYWHERE = [
    (double("0.3"), double("0.30000000000000004"), "alike"),
    (double("-1"), double("-1.000000000009"), "alike"),
    (double("-1"), double("-1.00000000002"), "differs"),
    (double("1"), double("1.000000002"), "differs"),
    (double("1.0000000004999999"), double("1.0000000005000001"), "alike"),
    (double("1e-300"), double("0"), "differs"),
    (double("5e-324"), double("-5e-324"), "differs"),
    (double("1.7e308"), double("-1.7e308"), "differs"),
    (double("NaN"), double("NaN"), "identical"),
    (double("NaN"), double("Infinity"), "differs"),
    (double("NaN"), "cast(null as float8)", "differs"),
    (double("Infinity"), double("Infinity"), "identical"),
    (double("Infinity"), double("1.7e308"), "differs"),
    (double("Infinity"), double("-Infinity"), "differs"),
    ("cast(1 as real)", "cast(1.0000001 as real)", "alike"),
    ("cast(1000 as real)", "cast(1000.01 as real)", "differs"),
    ("cast(0.1 as real)", double("0.1"), "reshaped"),
    ("cast(1e15 as decimal(30, 2))", "cast('1000000000000000.01' as decimal(30, 2))", "differs"),
    ("9007199254740993", "9007199254740992", "differs"),
    ("cast(7 as int)", "cast(7 as bigint)", "reshaped"),
    ("cast(7 as int)", "cast(7 as decimal(38, 4))", "reshaped"),
    ("cast(0.5 as decimal(2, 2))", "cast(0.5 as decimal(38, 20))", "reshaped"),
    ("cast(0.5 as decimal(2, 1))", "cast(0.51 as decimal(3, 2))", "differs"),
    (f"cast('{'9' * 38}' as decimal(38, 0))", "cast(1 as decimal(38, 30))", "differs"),
    ("7", "'7'", "reshaped"),
    ("7", "'seven'", "differs"),
    ("true", "date '2024-01-01'", "differs"),
    ("array[1]", "1", "differs"),
    ("date '2024-01-01'", "timestamp '2024-01-01 00:00:00'", "reshaped"),
    ("date '2024-01-01'", "timestamp '2024-01-01 00:00:00.000001'", "differs"),
    ("interval '1 month'", "interval '30 days'", "differs"),
    ("'a'", "'a '", "differs"),
    ("""cast('{"a": 1}' as json)""", """cast('{"a": 1}' as json)""", "identical"),
    ("""cast('{"a": 1}' as json)""", """cast('{"a": 2}' as json)""", "differs"),
    ("cast('null' as json)", "cast(null as json)", "differs"),
    ("cast(array[] as int[])", "cast(array[null] as int[])", "differs"),
    ("cast(array[] as int[])", "cast(null as int[])", "differs"),
    ("array[1, null]", "array[1, null]", "identical"),
    ("array[1, 2]", "array[2, 1]", "differs"),
    ("array['a, b']", "array['a', 'b']", "differs"),
    ("array['NULL']", "cast(array[null] as text[])", "differs"),
    (f"array[{double('0.3')}, null]", f"array[{double('0.30000000000000004')}, null]", "alike"),
    (f"array[{double('0.3')}, null]", f"array[{double('0.3')}]", "differs"),
    (f"array[{double('0.3')}, null]", f"array[{double('0.3')}, 0]", "differs"),
    (f"array[[{double('0.3')}]]", f"array[[{double('0.30000000000000004')}]]", "alike"),
    ("cast(array[] as float8[])", "cast(null as float8[])", "differs"),
    (f"'in {BASE_SCHEMA}.orders'", f"'in {HEAD_SCHEMA}.orders'", "alike"),
    (f"'{BASE_SCHEMA.upper()}'", f"'{HEAD_SCHEMA.upper()}'", "alike"),
    (f"array['{BASE_SCHEMA}']", f"array['{HEAD_SCHEMA}']", "alike"),
    (f"'{BASE_SCHEMA}.a'", f"'{HEAD_SCHEMA}.b'", "differs"),
    (double("-0"), double("0"), "alike"),
]
ONLY_ON = {
    "duckdb": [
        ("'a' collate nocase", "'A' collate nocase", "differs"),
        ("'A' collate nocase", "'A'", "identical"),
        ("{'a': 1, 'b': 0.3::double}", "{'a': 1, 'b': 0.1::double + 0.2}", "alike"),
        ("{'a': 1, 'b': 0.3::double}", "{'a': 2, 'b': 0.3::double}", "differs"),
        ("{'a': null::double}", "null::struct(a double)", "differs"),
        ("{'a': 1}", "{'b': 1}", "differs"),
        ("{'a': 1}", "{'a': 1::bigint}", "reshaped"),
        ("[{'x \"y': [0.3::double]}]", "[{'x \"y': [0.1::double + 0.2]}]", "alike"),
        ("[{'t': 'a', 'x': 1::double}]", "[{'t': 'A', 'x': 1::double}]", "differs"),
        ("map {'k': 0.3::double}", "map {'k': 0.1::double + 0.2}", "alike"),
        ("map {'k': 0.3::double}", "map {'j': 0.3::double}", "differs"),
        ("[interval 1 month]", "[interval 30 day]", "differs"),
        ("[0.3]::double[1]", "[0.1::double + 0.2]::double[1]", "alike"),
        ("'\\xFF'::blob", "'\\xFE'::blob", "differs"),
        ("'a'::enum('a', 'b')", "'a'", "reshaped"),
        ("date '5000000-01-01'", "timestamp '2024-01-01'", "differs"),
        (f"{2**127 - 1}::hugeint", f"{2**127 - 1}::uhugeint", "reshaped"),
        ("timestamp_ns '2024-01-01 00:00:00.000000001'", "timestamp '2024-01-01'", "differs"),
    ],
    "postgres": [
        ("1.0", "1.00", "alike"),
        ("point(1, 2)", "point(1, 2)", "identical"),
        ("box '(0,0),(1,4)'", "box '(0,0),(2,2)'", "differs"),
        ("xml '<a/>'", "xml '<b/>'", "differs"),
        ("'a' collate \"POSIX\"", "'a' collate \"C\"", "identical"),
        ("'[0:0]={1}'::float8[]", "'{1}'::float8[]", "differs"),
        ("'a'::varchar(5)", "'a'::text", "reshaped"),
    ],
}


@KEYS
def test_which_values_are_the_same(db, key):
    wrong = []
    for base, head, expected in EVERYWHERE + ONLY_ON[db.adapter]:
        compared = db.compare(
            f"select 1 as id, {base} as x",
            f"select 1 as id, {head} as x",
            key=key,
            head_schemas={BASE_SCHEMA: HEAD_SCHEMA},
        )
        found = compared.diff.status
        if found == "identical" and not compared.is_exact:
            found = "alike"
        listed = [column.name for column in compared.diff.columns]
        if (found, listed) != (expected, ["x"] if expected == "differs" else []):
            wrong.append((base, head, found, listed))
    assert wrong == []


def test_noise_in_floats_hides_no_row_without_a_key(db):
    base = (
        "select n / 7.0::float8 as x, n % 3 / 7.0::float8 as y from generate_series(1, 500) s (n)"
    )
    head = f"select x * (1 + 1e-12) as x, y * (1 - 1e-12) as y from ({base}) as exact where x > 1"

    assert db.diff(base, head).rows == RowCounts(500, 493, added=0, removed=7)


def test_a_retyped_column_is_not_listed_for_a_change_beside_it(db):
    diff = db.diff("select 7 as x, 1 as y", "select cast(7 as decimal(9, 2)) as x, 2 as y")

    assert [column.name for column in diff.columns] == ["y"]


def test_small_steps_do_not_add_up_to_a_match(db):
    steps = [double(1 + step * 8e-12) for step in range(4)]

    assert db.diff(rows("x", *steps[:2]), rows("x", *steps[2:])).status == "differs"


def test_noise_in_a_key_is_no_difference(db):
    base, head = (f"select {double(text)} as id" for text in ("0.3", "0.30000000000000004"))

    assert db.diff(base, head, key=("id",)).status == "identical"


@KEYS
@pytest.mark.parametrize(
    ("head", "base_names"),
    [
        ("1 as id, 2 as a, 3 as b, 4 as c", {}),
        ("1 as id, 2 as a", {}),
        ("1 as id, 3 as b, 2 as a", {}),
        ("1 as id, 2 as total, 3 as b", {"total": "a"}),
        ("1 as id, 2 as b, 3 as a", {"a": "b", "b": "a"}),
        ("1 as id, 2 as total, 3 as b, 9 as a", {"total": "a"}),
    ],
)
def test_other_columns_with_the_same_rows_are_reshaped(db, key, head, base_names):
    base = "select 1 as id, 2 as a, 3 as b"

    assert db.diff(base, f"select {head}", key=key, base_names=base_names).status == "reshaped"


def test_a_renamed_column_is_still_compared(db):
    options = {"key": ("order_id",), "base_names": {"order_id": "id", "total": "a"}}

    diff = db.diff("select 1 as id, 2 as a", "select 1 as order_id, 3 as total", **options)

    assert [(column.name, column.changed) for column in diff.columns] == [("total", 1)]


@KEYS
def test_an_ignored_column_is_left_out_and_named(db, key):
    ignored = (IgnoredColumn("at", "it reads the clock"),)

    diff = db.diff(
        'select 1 as id, 2 as "at"', 'select 1 as id, 3 as "at"', key=key, ignored=ignored
    )

    assert (diff.status, diff.ignored) == ("identical", ignored)


@pytest.mark.parametrize(
    ("base", "head", "count", "options", "expected"),
    [
        ("-n", "-n * 2", 10, {}, 1.0),
        ("n", "n * 2", 9, {}, None),
        ("n", "n * 2", 10, {"sensitive": {"X"}}, None),
        ("n", "n % 2", 10, {"key": ("x",)}, None),
        ("n * 0.1", "(11 - n) * 0.1", 10, {}, 0.0),
        ("n * 0.1 - 0.55", "n * 0.1", 10, {}, None),
        ("n - 5.4", "n - 5.3", 10, {}, None),
        ("n - 5.4", "n", 10, {}, 54.0),
        ("n", "nullif(n, n)", 10, {}, -1.0),
        (double("Infinity"), double("1"), 10, {}, None),
        (double("1"), double("1e308"), 10, {}, None),
        ("9223372036854775807", "4611686018427387904", 10, {}, -0.5),
        ("'1'", "'2'", 10, {}, None),
    ],
)
def test_the_change_of_a_sum(db, base, head, count, options, expected):
    select = f"select n as id, {{}} as x from generate_series(1, {count}) as s (n)"

    diff = db.diff(select.format(base), select.format(head), **{"key": ("id",), **options})

    assert [column.sum_change for column in diff.columns] == [expected]
    lacks_sum = expected is None and base != "'1'"
    assert bool(diff.columns[0].why_no_sum) == lacks_sum


@pytest.mark.parametrize(
    ("base", "head", "reason"),
    [
        ("select 1 as a", "select 1 as b", "no column in common"),
        ("select 1 as a where false", "select 1 as a where false", "no rows before or after"),
        ("select 1 as clock", "select 2 as clock", "are left out"),
    ],
)
def test_what_proves_nothing_is_not_compared(db, base, head, reason):
    with pytest.raises(NotComparableError, match=reason):
        db.diff(base, head, ignored=(IgnoredColumn("clock", "it reads the clock"),))


@KEYS
def test_rows_that_change_between_statements_are_not_called_identical(db, key):
    pair = db.pair(ORDERS, f"{ORDERS} where n > 1", key=key)

    def query(sql):
        found = db.query(sql)
        db.run(f"delete from {pair.base.sql} where id = 1")
        return found

    with pytest.raises(NotComparableError, match="changed while"):
        compare(pair, query)


@KEYS
@pytest.mark.parametrize("db", ["postgres"], indirect=True)
def test_the_widest_table_of_postgres_takes_a_few_statements(db, key):
    def select(value):
        kinds = ("real", *["integer"] * 39)
        columns = (f"cast({value} as {kinds[n % 40]}) as c{n}" for n in range(1599))
        return f"select 1 as id, {', '.join(columns)}"

    diff = db.diff(select(1), select(2), key=key)

    assert len(diff.columns) == 1599
    assert len(db.statements) <= 7


@KEYS
@pytest.mark.parametrize(
    ("factor", "tolerance", "status", "largest"),
    [
        ("1 + 3e-10", 1e-11, "differs", 3e-10),
        ("1 + 3e-10", 1e-9, "identical", None),
        ("1 + 3e-13", 0, "differs", 3e-13),
        ("1.5", 1e-11, "differs", None),
    ],
)
def test_a_tiny_change_of_a_float_is_measured(db, key, factor, tolerance, status, largest):
    select = "select n as id, cast(n as float8) * ({}) as x from generate_series(1, 5) as s (n)"
    diff = db.diff(select.format(1), select.format(factor), key=key, tolerance=tolerance)

    assert diff.status == status
    assert [column.largest_change for column in diff.columns] == [largest] * (status == "differs")


@KEYS
def test_a_table_that_goes_empty_differs(db, key):
    diff = db.diff(ORDERS, f"{ORDERS} where false", key=key)

    assert (diff.status, diff.rows.head, diff.rows.removed) == ("differs", 0, 20)


def test_a_new_node_has_only_its_row_count(db):
    diff = count_rows("model.shop.orders", db.table("orders", ORDERS), db.query)

    assert (diff.status, diff.rows) == ("new", RowCounts(None, 20))


@KEYS
def test_a_date_in_a_variant_is_not_the_string_that_spells_it(key):
    db = Database("duckdb", duckdb.connect())
    forms = {"bare": "{}::variant", "deep": "[[{}]]::variant", "listed": "[{}::variant]"}

    def select(day):
        entries = [f"{form.format(day)} as {name}" for name, form in forms.items()]
        return f"select 1 as id, (interval 1 day)::variant as span, {', '.join(entries)}"

    date, string = select("(date '2020-01-01')"), select("'2020-01-01'")

    assert [column.name for column in db.diff(date, string, key=key).columns] == list(forms)
    assert db.compare(date, date, key=key).is_exact


@KEYS
def test_a_table_too_wide_for_bigquery_is_listed_with_that_cause(key):
    floats = [BuiltColumn(f"feature_value_30d_{n}", "float64") for n in range(1100)]
    table = Table("features", (BuiltColumn("id", "int64"), *floats))

    def query(sql):
        assert len(sql) < 1024 * 1024
        return [(0, 1, 0, 0), (1, 1, 0, 0)]

    with pytest.raises(NotComparableError, match="1,101 columns is longer than the warehouse"):
        compare(Pair("features", "bigquery", table, table, key=key), query)


def test_only_known_warehouses_are_compared():
    assert can_compare("databricks")
    assert not can_compare("clickhouse")
