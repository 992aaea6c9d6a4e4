"""The options in a model's `meta`, and the key by which its rows are matched."""

from dataclasses import replace

import pytest

from ciguard.diff.keys import choose_key
from ciguard.diff.options import DiffOptions, diff_options, requested_ignores
from ciguard.model.errors import CiguardError
from ciguard.model.facts import BuiltColumn
from ciguard.model.project import Column, Node, TestDetails
from tests.diff.sides import model, project

COLUMNS = tuple(BuiltColumn(name, "text") for name in ("ID", "LINE", "Code Name", "DBT_SCD_ID"))
PRIMARY = {"type": "primary_key"}


def with_options(written):
    meta = {"ciguard": {"diff": written}}
    return replace(model("m", ""), meta=meta, entry={"meta": meta}, yaml_path="models/m.yml")


def generic(name, column=None, where=None, **arguments):
    details = TestDetails(("m",), column, name, arguments)
    node_id = f"{name}_{column}"
    return Node(
        node_id, "test", node_id, "shop", "", config={"where": where}, parents=("m",), test=details
    )


def key(node, *tests, ignored=()):
    return choose_key(project(node, *tests, adapter="snowflake"), node, COLUMNS, ignored)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (None, DiffOptions()),
        (False, DiffOptions(False)),
        ("False", DiffOptions(False)),
        ({"key": "id"}, DiffOptions(True, ("id",))),
        ({"key": ["id", "line"], "ignore": ["x"]}, DiffOptions(True, ("id", "line"), ("x",))),
    ],
)
def test_options_are_read(written, expected):
    assert diff_options(with_options(written)) == expected


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (["id"], "neither false nor a mapping"),
        ({"keys": ["id"]}, "unknown option `keys`"),
        ({"ignore": [1]}, "no column's name"),
        ({"ignore": ["lines"]}, "names `lines` under `ignore`"),
    ],
)
def test_bad_options_name_the_file_and_the_cause(written, cause):
    with pytest.raises(CiguardError, match=f"^models/m.yml: .*{cause}"):
        requested_ignores(with_options(written), COLUMNS, "snowflake")


def test_ignored_columns_get_their_built_names():
    node = with_options({"ignore": ["line", '"Code Name"', "code name"]})
    ignored = requested_ignores(node, COLUMNS, "snowflake")
    assert [column.name for column in ignored] == ["LINE", "Code Name"]


def test_the_most_trusted_key_is_chosen():
    node = model("m", "", unique_key="line, id")
    unique = generic("unique", '"Code Name"')
    assert key(node) == ("LINE", "ID")
    assert key(node, unique) == ("Code Name",)
    node = replace(node, columns=(Column("line", constraints=(PRIMARY,)),))
    assert key(node, unique) == ("LINE",)
    node = replace(node, constraints=({**PRIMARY, "columns": ["id", "line"]},))
    assert key(node, unique) == ("ID", "LINE")
    assert key(replace(node, meta=with_options({"key": "id"}).meta), unique) == ("ID",)


def test_of_several_tests_one_without_nulls_is_chosen():
    tests = [generic("unique", "id"), generic("unique", "line")]
    assert key(model("m", ""), *tests) == ("ID",)
    assert key(model("m", ""), *tests, generic("not_null", "line")) == ("LINE",)
    assert key(model("m", ""), *tests, ignored=["ID"]) == ("LINE",)


def test_a_combination_is_a_key():
    name = "dbt_utils.unique_combination_of_columns"
    assert key(model("m", ""), generic(name, combination_of_columns=["id", "line"])) == (
        "ID",
        "LINE",
    )


def test_what_does_not_name_columns_of_all_rows_is_no_key():
    assert key(model("m", ""), generic("unique", "id", where="line = 1")) is None
    assert key(model("m", ""), generic("unique", column_name="id || line")) is None
    assert key(model("m", "", unique_key="concat(id, line, id)")) is None
