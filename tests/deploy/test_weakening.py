"""Which edits weaken a test, and what its old form says of the head."""

from dataclasses import replace

import pytest

from ciguard.deploy.weakening import loosenings
from ciguard.model.project import Node, TestDetails
from tests.gate.databases import NO_RULES
from tests.gate.projects import properties, unchecked
from tests.support import tiny_project

TEST = Node("test.shop.t", "test", "t", "shop", "models/a.yml")


def form(generic="unique", config=(), **arguments):
    details = TestDetails(("a",), "id", generic, arguments)
    return replace(TEST, config={"severity": "ERROR", **dict(config)}, test=details)


def configured(**config):
    return form(config=config)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (configured(), configured(severity="warn"), "now only warns"),
        (configured(severity="warn"), configured(), None),
        (configured(), configured(severity="error", tags=["slow"], store_failures=True), None),
        (configured(), configured(error_if=">10"), "has a looser threshold"),
        (configured(), configured(error_if="> 0"), None),
        (configured(error_if=">10"), configured(error_if=">=10"), None),
        (configured(error_if=">=10"), configured(error_if=">10"), "has a looser threshold"),
        (configured(), configured(warn_if=">10"), None),
        (
            configured(error_if=">9"),
            configured(error_if=">9", warn_if=">5"),
            "has a looser threshold",
        ),
        (configured(), configured(limit=5), None),
        (configured(error_if=">9"), configured(error_if=">9", limit=5), "has a looser threshold"),
        (configured(), configured(error_if="between 1 and 5"), "has another threshold?"),
        (configured(), configured(where="id > 1"), "now has a `where`"),
        (configured(where="id > 1"), configured(), None),
        (configured(where="a"), configured(where="a AND b"), "has a narrower `where`"),
        (configured(where="a and b"), configured(where="b"), None),
        (configured(where="a"), configured(where="b"), "has another `where`?"),
        (form(values=[1, 2]), form(values=[2, 1]), None),
        (form(values=[1, 2]), form(values=[1]), None),
        (form(values=[1, 2]), form(values=[1, 3]), "accepts more values"),
        (form("not_accepted_values", values=[1]), form(values=[1, 2]), None),
        (form("not_accepted_values", values=[1, 2]), form(values=[1]), "accepts more values"),
        (form(max_value=5), form(max_value=6), "has a looser max_value"),
        (form(min_value=5), form(min_value=6), None),
        (form(min_value=0), form(), "no longer has a min_value"),
        (form(expression="a > 0"), form(expression="a >= 0"), "has another `expression`?"),
    ],
)
def test_a_looser_form_is_told_from_a_stricter_one(old, new, expected):
    """A question mark stands for what only a run can decide."""
    found = loosenings(old, new, "duckdb")
    assert [what + "?" * (not is_certain) for what, is_certain in found] == [expected] * bool(
        expected
    )


ROWS = "select * from (values (1, 5), (2, 6)) as t (id, n)"
DUPLICATES = ROWS.replace("(2, 6)", "(1, 6)")
NOT_SIX = "select * from {{{{ ref('{}') }}}} where n {}"


def model(name, *tests, sql=ROWS, column="id", file=None, **entry):
    entry = {"name": name, "columns": [{"name": column, "data_tests": list(tests)}], **entry}
    return {f"models/{name}.sql": sql, f"models/{file or name}.yml": properties(entry)}


def generic(name, condition):
    query = f"select * from {{{{ model }}}} where {{{{ column_name }}}} {condition}"
    return {f"macros/{name}.sql": f"{{% test {name}(model, column_name) %}}{query}{{% endtest %}}"}


def unique(**config):
    return {"unique": {"config": config}}


def test_a_weakened_test_is_reported_with_what_it_would_have_found(make_repo):
    names = "removed disabled filtered lowered moved named lifted renamed dropped deleted waived"
    base = {"ciguard.yml": NO_RULES}
    for name in names.split():
        base |= model(name, "unique")
    for name in ("edited", "reworded", "singular"):
        base |= model(name) | {f"tests/{name}_is_small.sql": NOT_SIX.format(name, "> 6")}
    base |= generic("small", "> 2") | model("blunted", "small")
    base |= generic("large", "< 1") | model("tidied", "large")
    repo = make_repo(tiny_project(base))
    for path in ("moved.yml", "deleted.yml", "deleted.sql"):
        repo.delete(f"models/{path}")
    (repo / "tests/singular_is_small.sql").rename(repo / "tests/not_large.sql")
    waiver = {"meta": {"ciguard": {"skip": {"test-weakened": "It has versions now."}}}}
    repo.write(
        model("removed", sql=DUPLICATES)
        | model("disabled", unique(enabled=False))
        | model("filtered", unique(where="n < 6"), sql=DUPLICATES)
        | model("lowered", unique(severity="warn"))
        | model("moved", "unique", file="elsewhere")
        | model("named", {"unique": {"name": "one_row_each"}})
        | model("lifted", data_tests=[{"unique": {"arguments": {"column_name": "id"}}}])
        | model("renamed", "unique", sql=ROWS.replace("id", "code"), column="code")
        | model("dropped", sql="select 5 as n", column="n")
        | generic("small", "> 3")
        | model("blunted", "small", sql=ROWS.replace("2", "3"))
        | generic("large", "<= 0")
        | model("waived", config=waiver)
        | model("edited", sql=ROWS.replace("6", "7"))
        | {"tests/edited_is_small.sql": NOT_SIX.format("edited", "> 7")}
        | {"tests/reworded_is_small.sql": NOT_SIX.format("reworded", ">= 7")}
    )
    run = repo.json("check")
    found = {
        finding["node"].rpartition(".")[2]: finding["message"].split(" ", 5)[5]
        for finding in run.findings("test-weakened")
    }
    assert found == {
        "removed": "is removed. As main has it, it would have failed.",
        "disabled": "is disabled. As main has it, it still passes.",
        "filtered": "now has a `where`. As main has it, it would have failed.",
        "lowered": "now only warns. As main has it, it still passes.",
        "blunted": "uses an edited macro or var. As main has it, it would have failed.",
        "edited": "has another query. As main has it, it would have failed.",
    }
    assert (run.status, unchecked(run, "weakened")) == (0, {}), run


def test_a_change_that_only_removes_a_test_runs_it(make_repo):
    repo = make_repo(
        tiny_project({"ciguard.yml": NO_RULES, **model("a", "unique", sql=DUPLICATES)})
    )
    repo.write(model("a", sql=DUPLICATES))
    for command in ("check", "test"):
        run = repo.json(command)
        assert "would have failed" in run.findings("test-weakened")[0]["message"], run
    run = repo.json("verify")
    assert run.findings("test-weakened")[0]["message"] == "The test unique_a_id of a is removed."
    assert "was not run" in unchecked(run, "weakened")["a"]
