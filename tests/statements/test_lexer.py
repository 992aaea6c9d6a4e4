"""What counts as a comment, a string or a tag, for all that search a file's text."""

import pytest
from sqlglot import Dialect

from ciguard.jinja.error_lines import line_naming
from ciguard.jinja.text import blanked
from ciguard.redaction.pivots import Pivots
from ciguard.rules.built_in.written_tables import written_tables
from ciguard.sql.quoting import quoting_of
from ciguard.sql.tokens import Splice, spliced
from tests.diff.sides import model, project

DIALECTS = """
    bigquery clickhouse databricks doris dremio duckdb exasol fabric hive materialize mysql oracle
    postgres redshift risingwave singlestore snowflake spark sqlite starrocks teradata trino tsql
"""


@pytest.mark.parametrize("dialect", DIALECTS.split())
def test_the_table_of_quotes_agrees_with_sqlglot(dialect):
    theirs, ours = Dialect.get_or_raise(dialect).tokenizer_class, quoting_of(dialect)
    assert {*ours.line_comments, ("/*", "*/")} >= set(theirs.COMMENTS) - {"#!", ("{#", "#}")}
    assert set(ours.line_comments) <= set(theirs.COMMENTS)
    assert set(ours.name_quotes) == {quote[0] for quote in theirs.IDENTIFIERS}
    assert set(ours.string_quotes) == set(theirs.QUOTES) - set(ours.name_quotes)
    assert ours.backslash_escapes == ("\\" in theirs.STRING_ESCAPES)
    assert ours.nested_comments == theirs.NESTED_COMMENTS


@pytest.mark.parametrize(
    ("adapter", "value"),
    [
        ("duckdb", "'--'"),
        ("duckdb", "'/*'"),
        ("duckdb", "'a\r\n--'"),
        ("duckdb", "'it''s --'"),
        ("duckdb", '1 as "a--b"'),
        ("duckdb", "$$--$$"),
        ("duckdb", "{{ pad('--') }}"),
        ("duckdb", "{{ pad({'a': {'b': '--'}}) }}"),
        ("duckdb", "'{{ var('a') }}--'"),
        ("duckdb", "1 {# it's -- #}"),
        ("duckdb", "1 /* it's -- */"),
        ("duckdb", "{% raw %}'{# --'{% endraw %}"),
        ("postgres", r"E'\'--'"),
        ("snowflake", r"'it\'s // --'"),
        ("bigquery", '"# --"'),
    ],
)
def test_a_comment_mark_in_quotes_hides_nothing(adapter, value):
    code = f"-- from raw.pages\nselect {value} from raw.pages /* it's over */"
    assert written_tables(code, adapter, None) == {"raw.pages": code.count("\n") + 1}


@pytest.mark.parametrize(
    ("adapter", "code", "left"),
    [
        ("duckdb", "a -- it's\r\nb 'c' {{ d }} \"e\" f", "a b f"),
        ("duckdb", "a /* b /* c */ d */ e", "a e"),
        ("duckdb", "a\r\n  {%- if b -%}\r\n c {#- d -#} {% endif %}", "a c"),
        ("snowflake", "a // b\nc", "a c"),
        ("bigquery", "a `b` # c\nd", "a d"),
        ("duckdb", "{% set a %} it's {% endset %} 'b/*.csv' c", "it's 'b/*.csv' c"),
        ("duckdb", "a -- b\n{{ 'c", "a -- b {{ 'c"),
    ],
)
def test_only_bare_sql_is_left_and_it_stays_in_its_place(adapter, code, left):
    sql = blanked(code, adapter, "comment", "string", "name", "tag")
    assert sql.split() == left.split()
    assert all(new in (old, " ") for old, new in zip(code, sql, strict=True))


def test_an_error_is_placed_outside_comments():
    source = "/* total */\n{# total #}\nselect '--', total"
    assert line_naming('column "total" does not exist', source) == 3


@pytest.mark.parametrize(
    ("code", "pivots"),
    [
        ("select $$--$$ from (pivot t on a)", True),
        ("select 1 -- {{ run_query('select a from t') }}", True),
        ("from query /* rows */ ('from t')", True),
        ("select 1 -- pivot, it's {{ a }}\n{# run_query #}", False),
    ],
)
def test_a_pivot_counts_outside_comments_and_a_tag_inside_them_too(code, pivots):
    assert bool(Pivots(project(model("m", code))).own) == pivots


def test_edits_at_one_place_keep_their_order():
    edits = [Splice(slice(2, 3), "B"), Splice(slice(2, 2), "1"), Splice(slice(2, 2), "2")]
    assert spliced("a b c", edits) == "a 12B c"
    assert spliced("a b c", edits, slice(1, 4)) == " 12B "
