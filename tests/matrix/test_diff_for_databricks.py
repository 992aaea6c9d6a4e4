"""The diff's SQL on Spark 4, which like Databricks has variants and strict casts."""

import pytest

from tests.matrix import explanations
from tests.matrix.data_changes import select
from tests.matrix.engines import engine

KEYS = pytest.mark.parametrize("key", [("id",), None], ids=["by key", "whole rows"])
POINT = "X'0101000000000000000000f03f000000000000{}40'"
DAYS = ("cast(date '2020-01-01' as variant)", "cast('2020-01-01' as variant)")
DIFFERENT = {
    "place": tuple(f"st_geogfromwkb({POINT.format(y)})" for y in ("00", "08")),
    "shape": tuple(f"st_geomfromwkb({POINT.format(y)})" for y in ("00", "08")),
    "document": ("parse_json('[1]')", "parse_json('[2]')"),
    "day": DAYS,
    "day_in_struct": tuple(f"named_struct('x', array({day}))" for day in DAYS),
    "day_in_object": tuple(f"to_variant_object(named_struct('x', {day}))" for day in DAYS),
}


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    with engine("databricks", tmp_path_factory.mktemp("spark")) as started:
        yield started


@KEYS
def test_geography_and_variants_differ_only_where_they_have_changed(db, key):
    cases = DIFFERENT | {f"same_{name}": (old, old) for name, (old, _) in DIFFERENT.items()}

    diff = db.diff(select(cases, False, rows=2), select(cases, True, rows=2), key=key)

    assert [column.name for column in diff.columns] == list(DIFFERENT)


@KEYS
def test_the_rows_that_differ_are_explained(db, key, monkeypatch):
    explanations.assert_causes_are_found(db, key, monkeypatch)
