"""The diff's SQL for Redshift, as far as Postgres and sqlglot can judge it."""

import pytest
import sqlglot

from ciguard.diff.comparison import compare
from ciguard.diff.disclosure import Disclosure
from ciguard.diff.examples import differences_sql, example_rows
from ciguard.diff.explanation import explained, survey
from ciguard.diff.failing_rows import NewRows, new_rows
from ciguard.diff.pair import NotComparableError
from ciguard.model.diff import RowCounts
from tests.diff.databases import Database
from tests.matrix import data_changes, explanations

# These stand for the functions of Redshift's that Postgres lacks.
FUNCTIONS = """
create function sha2(text, integer) returns text
    return encode(sha256(convert_to($1, 'utf8')), 'hex');
create function fnv_hash(anyelement) returns bigint
    language sql as 'select hashtextextended(cast($1 as text), 0)';
create domain super as text;
create function json_size(super) returns integer return octet_length($1);
create function json_serialize(super) returns text return $1;
"""
KEYS = pytest.mark.parametrize("key", [("id",), None], ids=["by key", "whole rows"])


@pytest.fixture
def db(postgres):
    connection = postgres.connect()
    database = Database("redshift", connection.cursor())
    database.run(FUNCTIONS)
    # On Redshift, a backslash in a string is an escape.
    database.run("set standard_conforming_strings = off")
    yield database
    connection.close()
    for statement in database.statements:
        sqlglot.parse_one(statement, dialect="redshift")


def pair_of(db, cases, key):
    sides = (data_changes.select(cases, is_head) for is_head in (False, True))
    return db.pair(*sides, key=key, head_schemas={"ciguard_a": "ciguard_b"})


@KEYS
def test_the_diff_counts_what_changed(db, key):
    pair = pair_of(db, data_changes.changed("redshift"), key)

    diff = compare(pair, db.query).diff

    assert diff.rows == (RowCounts(12, 12, 0, 0, 12) if key else RowCounts(12, 12, 12, 12))
    listed = {column.name for column in diff.columns}
    assert listed == {"amount", *data_changes.different("redshift")}
    assert diff.columns[0].sum_change == 1
    assert len(example_rows(pair, diff, db.query, limit=3).rows) == 3
    assert len(db.query(differences_sql(pair, diff))) == (12 if key else 24)
    assert new_rows("redshift", pair.base, pair.head, db.query) == NewRows(12, 12, 12)


@KEYS
def test_the_rows_that_differ_are_found(db, key):
    pair = db.pair(*(data_changes.explained("redshift", side) for side in (False, True)), key=key)
    disclosure = Disclosure(literals={"coupon"})

    found = survey(pair, compare(pair, db.query).diff, (), disclosure, db.query)

    assert explained(found, disclosure, ()).where.values == ("coupon",)


@KEYS
def test_noise_and_wider_types_are_no_difference(db, key):
    pair = pair_of(db, data_changes.alike("redshift"), key)

    assert compare(pair, db.query).diff.status == "reshaped"
    assert new_rows("redshift", pair.base, pair.head, db.query) == NewRows(12, 12, 0)


def test_a_super_value_longer_than_a_varchar_is_listed_with_that_cause(db):
    def event(length):
        return f"select 1 as id, cast(repeat('x', {length}) as super) as payload"

    assert db.diff(event(65535), event(65534)).status == "differs"
    with pytest.raises(NotComparableError, match="payload has a value that is too long"):
        db.diff(event(1), event(65536))


@KEYS
def test_the_rows_that_differ_are_explained(db, key, monkeypatch):
    explanations.assert_causes_are_found(db, key, monkeypatch)


def test_a_key_that_was_dealt_anew_is_seen_through(db):
    explanations.assert_a_new_key_is_seen_through(db)
