import json
from dataclasses import replace
from pathlib import Path

import pytest

from ciguard.model.diff import ColumnDiff, Diff, IgnoredColumn, NullCounts, RowCounts
from ciguard.model.facts import BuiltColumn, Origin
from ciguard.model.gaps import Why
from ciguard.receipts.format import ReceiptFile
from ciguard.receipts.receipt import Receipt, Remark, Shape
from ciguard.receipts.store import Store

RECEIPT = Receipt(
    node="model.shop.orders",
    key="k1",
    branch="feature",
    tests={"test.shop.unique_orders_id.1f": "k2"},
    parents={"model.shop.stg_orders": "k3"},
    head=Shape(
        columns=(
            BuiltColumn("größe", "INTEGER"),
            BuiltColumn("address", "STRUCT"),
            BuiltColumn("address.city", "STRING", parent="address"),
        ),
        lineage={
            "größe": (Origin("model.shop.a", "x", True), Origin("model.shop.a", "y")),
            "address": None,
            "address.city": (),
        },
    ),
    base_key="k0",
    base=Shape(columns=()),
    remarks=(Remark("incremental-break", "warning", column="größe"),),
    gaps=(Why.END_HOOKS_SKIPPED.gap(), Why.FEW_BATCHES.gap("model.shop.orders", count=3)),
)


FULL = replace(
    RECEIPT,
    node="model.shop.payments",
    key="k4",
    vars="v1",
    passed=False,
    finished=False,
    head=Shape(RECEIPT.head.columns, {"id": (Origin("model.shop.a", "id", True),)}),
    base=Shape(RECEIPT.head.columns, {"id": (Origin("model.shop.a", "ID", True),)}),
    remarks=(Remark("test-failed", "warning", test="test.shop.t", old_rows=0),),
    base_alone={"model.shop.a": "k5"},
    spared=True,
    diff=Diff(
        "model.shop.payments",
        "differs",
        ("id",),
        RowCounts(9, 7, 0, 2, 4),
        (ColumnDiff("amount", 4, NullCounts(0, 3), 0.12),),
        (IgnoredColumn("loaded_at", "it reads the clock"),),
    ),
    deploy={},
)
BARE = Receipt("seed.shop.countries", "k6", "feature")
FILE = ReceiptFile("feature", (RECEIPT, FULL, BARE))


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path, Path("my-dbt/receipts"))


def test_receipts_are_read_as_they_were_written(store, tmp_path):
    path = store.write(FILE)
    assert store.read(store.paths()).files == {path: FILE}
    lines = (tmp_path / path).read_text().splitlines()
    assert (len(lines), lines[3].strip()) == (5, '{"node":"seed.shop.countries","key":"k6"}')


def test_the_name_follows_the_content(store):
    assert store.write(FILE) == store.write(FILE) != store.write(replace(FILE, receipts=(BARE,)))
    assert len(store.paths()) == 2


@pytest.mark.parametrize("branch", [None, "aux", ".x", 'Ä/"index":"k9"/' + "x" * 300])
def test_a_file_is_found_by_its_keys_whatever_its_branch_is_called(store, branch):
    path = store.write(ReceiptFile(branch, (BARE,)))
    store.write(ReceiptFile(branch, (replace(BARE, key="k7"),)))
    assert store.paths_about([BARE.node], ["k6", "k9"]) == [path]
    assert store.read([path]).files[path].branch == branch


@pytest.mark.parametrize(
    "resave",
    [
        lambda content: content.replace(b"\n", b"\r\n"),
        lambda content: b"\xef\xbb\xbf" + content + b"\n\n",
        lambda content: json.dumps(json.loads(content), indent=4).encode(),
    ],
    ids=["crlf", "bom", "reformatted"],
)
def test_a_file_saved_in_another_way_still_counts(store, tmp_path, resave):
    path = store.write(FILE)
    (tmp_path / path).write_bytes(resave((tmp_path / path).read_bytes()))
    assert store.read(store.paths_about([], ["k1"])).files == {path: FILE}


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda content: content[:100], "is damaged"),
        (lambda content: b"", "is damaged"),
        (lambda content: b"[]", "is damaged"),
        (lambda content: b"\xff\x00\x80" * 9, "is damaged"),
        (lambda content: b"[" * 100_000, "is damaged"),
        (lambda content: b"<<<<<<< HEAD\n" + content + b">>>>>>> main\n", "has conflict markers"),
        (lambda content: content.replace(b'"k1"', b'"k9"'), "was edited"),
        (lambda content: content.replace(b'"format":3', b'"format":4'), "newer version"),
    ],
)
def test_a_damaged_receipt_counts_as_absent(store, tmp_path, damage, problem):
    path = store.write(FILE)
    (tmp_path / path).write_bytes(damage((tmp_path / path).read_bytes()))
    shelf = store.read([path])
    assert shelf.files == {}
    (notice,) = shelf.notices
    assert path in notice and problem in notice
