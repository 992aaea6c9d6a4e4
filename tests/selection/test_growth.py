"""Steps whose input can be large, at a size where one that grows too fast takes minutes."""

import random
import time
from collections import Counter
from dataclasses import replace

import pytest

from ciguard.columns.drift import Drift
from ciguard.columns.renames import SideColumns, guess_by_name, likely_renames
from ciguard.lint.diffing import common_runs, lines_with_same_words
from ciguard.model.facts import BuiltColumn, Facts
from ciguard.model.project import Column, Node, TestDetails
from ciguard.model.settings import Settings
from ciguard.rules.judge import judge
from tests.rules import sketch


@pytest.fixture(autouse=True)
def in_seconds():
    start = time.process_time()
    yield
    assert time.process_time() - start < 10


def columns(prefix, count):
    return tuple(BuiltColumn(f"{prefix}_{number}", "int") for number in range(count))


def test_each_column_of_a_wide_model_gets_a_new_prefix():
    old, new = columns("old", 2000), columns("new", 2000)

    renames = likely_renames(SideColumns(old, old, {}), SideColumns(new, new, {}), {})

    assert renames == {f"old_{number}": f"new_{number}" for number in range(2000)}


def wide_project(built_as, listed_as):
    """A model whose columns each have a test, and a child that names the listed ones."""
    code = "select\n" + ",\n".join(f"id as {column.name}" for column in built_as)
    child = "select\n" + ",\n".join(column.name for column in listed_as) + " from @wide"
    side = sketch.project({"wide.sql": code, "child.sql": child})
    listed = tuple(Column(column.name, "Described.") for column in listed_as)
    nodes = {**side.nodes, "wide": replace(side.nodes["wide"], columns=listed)}
    for column in listed:
        name, details = f"unique_{column.name}", TestDetails(("wide",), column.name, "unique")
        nodes[name] = Node(name, "test", name, "shop", "a.yml", parents=("wide",), test=details)
    return replace(side, nodes=nodes)


@pytest.mark.parametrize("yaml_follows", [False, True])
def test_the_rules_judge_a_wide_model_whose_tested_columns_are_all_renamed(yaml_follows):
    old, new = columns("old", 2000), columns("new", 2000)
    change = sketch.change(wide_project(old, old), wide_project(new, new if yaml_follows else old))
    facts = Facts(columns={"wide": new}, base_columns={"wide": old}, results={"wide": "pass"})

    findings = judge(change, facts, Settings()).findings

    counts = Counter(finding.rule for finding in findings)
    assert (counts["column-removed"], counts["test-weakened"]) == (2000, 0)
    assert counts["column-stale"] == (0 if yaml_follows else 2000)
    removed = {finding.column: finding for finding in findings if finding.rule == "column-removed"}
    assert removed["old_7"].line == 9
    assert ("the test unique_old_7" in removed["old_7"].message) != yaml_follows


def test_renamed_columns_that_have_also_moved_are_told_by_their_names():
    old, new = columns("cost", 500), columns("costs", 500)
    moved = (*columns("kept", 500), *new)

    renames = likely_renames(SideColumns(old, old, {}), SideColumns(moved, new, {}), {})
    drift = Drift({}, [Column(column.name) for column in old], list(new), [])

    assert renames == {f"cost_{number}": f"costs_{number}" for number in range(500)}
    assert guess_by_name("cost_400", drift) == "costs_400"


@pytest.mark.parametrize("line", ["sum(case when week = {0} then amount end) as w{0},", "amount,"])
def test_a_word_is_replaced_in_each_of_many_like_lines(line):
    lines = []
    for number in range(2000):
        lines += [line.format(number), "1 + 1,"]
    before = "\n".join(lines)

    same = lines_with_same_words(before, before.replace("amount", "net").replace(" + ", "+"))

    assert same == set(range(2, 4001, 2))


@pytest.mark.parametrize("kinds", [2, 30, 3000])
def test_common_runs_are_equal_in_order_and_cover_most_of_what_was_kept(kinds):
    chance = random.Random(kinds)
    before = [str(chance.randrange(kinds)) for _ in range(3000)]
    after = [*before[:500], "new", *before[510:2000], "new", "new", *before[2000:]]

    old_end = new_end = covered = 0
    for old, new, size in common_runs(before, after):
        assert old >= old_end and new >= new_end
        assert before[old : old + size] == after[new : new + size]
        old_end, new_end, covered = old + size, new + size, covered + size
    assert covered > (2900 if kinds > 2 else 2000)
