"""What a later push may take from a pull request's sandbox."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from ciguard.model.diff import Diff, RowCounts, Transition, Where
from ciguard.model.facts import BuiltColumn, Facts
from ciguard.model.project import Column, Package
from ciguard.model.report import Finding
from ciguard.receipts.coverage import Needs
from ciguard.receipts.receipt import Receipt
from ciguard.receipts.reuse import BothSides, Entry, findings_hold, still_holding
from ciguard.run.explaining import explain
from tests.run.fake_backend import FakeConnection, change, model

RAW = replace(model("raw", ""), kind="source")
PAIRED = Entry("stamp", 0, has_table=True, has_base_table=True)


def stg(materialized):
    return model("stg", "id", "raw", materialized=materialized)


@pytest.mark.parametrize(
    ("old", "new", "leaf_reads", "is_base_stored", "is_reused"),
    [
        ("view", "view", ["stg"], False, True),
        ("table", "table", ["stg"], True, True),
        # The base would read its old table, and the head's view the source as it is now.
        ("view", "view", ["stg"], True, False),
        ("table", "view", ["stg"], False, False),
        ("table", "dynamic_table", ["stg"], False, False),
        # The view may read a copy of its old rows, and the head reads the source beside it.
        ("view", "view", ["stg", "raw"], False, False),
    ],
)
def test_a_parent_is_reused_only_if_both_sides_then_read_rows_of_one_age(
    old, new, leaf_reads, is_base_stored, is_reused
):
    base = [RAW, stg(old), model("leaf", "id", "stg")]
    graph = BothSides(change(base, stg(new), model("leaf", "*", *leaf_reads)))
    entries = {"stg": replace(PAIRED, is_base_stored=is_base_stored)}
    holding = still_holding(graph, entries, set(), SimpleNamespace(missing=[]))
    assert holding == ({"stg"} if is_reused else set())


def test_a_mask_that_is_declared_later_ends_the_reuse_of_all_below_it():
    def stamp(source):
        planned = change([source, stg("table")], stg("view"))
        return BothSides(replace(planned, base=None)).stamp("stg", "context")

    assert stamp(RAW) == stamp(replace(RAW, columns=(Column("id", meta={"owner": "me"}),)))
    assert stamp(RAW) != stamp(replace(RAW, columns=(Column("id", meta={"masking_policy": "p"}),)))


def test_a_finding_goes_with_its_file_and_with_the_readers_that_were_tried():
    planned = change([RAW, model("leaf", "id", "stg"), stg("table")], stg("incremental"))
    head = replace(planned.head, packages={"shop": Package("shop", "own")})
    planned = replace(planned, head=head, base=None)
    graph, needs = BothSides(planned), Needs(planned)

    def holds(path, *tried):
        entry = replace(PAIRED, findings=(Finding("rule", "warning", "", "", path=path),))
        return findings_hold(graph, needs, "stg", entry, Receipt("stg", "key", readers=tried))

    assert holds("models/stg.sql", needs.keys["leaf"])
    assert not holds("models/elsewhere/stg.sql", needs.keys["leaf"])
    assert not holds("models/stg.sql", needs.keys["leaf"], "the key of a deleted model")


@pytest.mark.parametrize(
    "shown",
    [
        {"where": Where("channel", ("web",), 1, 0.5)},
        {"transitions": (Transition("channel", "web", None, 10),)},
        {"transitions": (Transition("channel", None, "web", 10),)},
    ],
)
def test_a_reused_value_is_shown_only_while_the_yaml_has_it(shown):
    diff = Diff("stg", "differs", None, RowCounts(20, 20), **shown)
    for values, expected in ((["web"], diff), (["shop"], diff.without_values())):
        edited = replace(stg("table"), entry={"values": values})
        facts = Facts(diffs={"stg": diff}, columns={"stg": (BuiltColumn("channel", "text"),)})
        explain(FakeConnection(change([RAW, stg("table")], edited)).state(facts))
        assert facts.diffs["stg"] == expected
