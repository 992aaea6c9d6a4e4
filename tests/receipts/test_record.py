"""The name of a pull request's sandbox, and the record that it holds."""

import base64
import json
import zlib

import pytest

from ciguard.guard.guard import Guard
from ciguard.model.errors import CiguardError
from ciguard.model.gaps import Why
from ciguard.model.report import Finding
from ciguard.model.sandbox import NamedSandbox, Sandbox
from ciguard.receipts.receipt import Receipt
from ciguard.receipts.reuse import Entry, Record, decode, encode
from ciguard.run.ledger import repository_path

RECORD = Record(
    {"a": Entry("stamp", 5.0, has_table=True, findings=(Finding("r", "warning", "it's", "f"),))},
    (Receipt("a", "key"),),
    (Why.HOOK_SKIPPED.gap("a", what="writes 'x'"), Why.END_HOOKS_SKIPPED.gap()),
)


def packed(document):
    return base64.b64encode(zlib.compress(json.dumps(document).encode())).decode()


def test_a_record_is_read_back_whole():
    assert decode(encode(RECORD)) == RECORD


def test_a_record_that_is_damaged_or_of_another_format_is_empty():
    text = encode(RECORD)
    document = json.loads(zlib.decompress(base64.b64decode(text)))
    edits = ({"format": [2, 3]}, {"entries": {"a": {"stamp": "s", "since": "x"}}}, {"gaps": [1]})
    others = [packed(document | edit) for edit in edits]
    for bad in ("", "'; drop", "é", text[:-8], text[:40] + text[44:], packed([]), *others):
        assert decode(bad) == Record()


@pytest.mark.parametrize("name", ["pr_1", "PR_123456", "a" * 30, "7"])
@pytest.mark.parametrize("schema", ["analytics", "x_202401_y", "Odd name" * 9])
def test_a_schema_tells_whose_it_is(name, schema):
    sandbox = NamedSandbox.of_project(name, "acme/shop")
    named = sandbox.schema(schema)
    assert named.startswith(f"ciguard_{name.lower()}_")
    assert len(named) <= 63
    assert Sandbox.of_schema(named.upper()) == sandbox
    assert Sandbox.of_schema(f"{named}_backup") is None
    assert NamedSandbox.of_project(name, "acme/other").schema(schema) != named


@pytest.mark.parametrize("name", ["", " ", "pr-1", "a'; drop", "a__b", "_a", "é", "a" * 31, "a\nb"])
def test_a_bad_name_is_refused(name):
    with pytest.raises(CiguardError, match="cannot be part of a schema's name"):
        NamedSandbox.of_project(name)


@pytest.mark.parametrize(
    "address",
    [
        "https://token:secret@git.example/Acme/data/shop.git/",
        "git@git.example:acme/data/shop.git",
        "ssh://git@git.example:2222/acme/data/shop",
        "https://acme@dev.azure.com/acme/data/_git/shop",
        "git@ssh.dev.azure.com:v3/acme/data/shop",
    ],
)
def test_every_address_of_a_repository_gives_its_whole_path(address):
    assert repository_path(address) == ["acme", "data", "shop"]


@pytest.mark.parametrize(
    "sql", ["create table {}.a as select 1", "insert into {}.a values (1)", "drop table {}.a"]
)
def test_the_projects_code_may_not_write_beside_the_record(sql):
    sandbox = NamedSandbox.of_project("pr_1", "acme/shop")
    guard = Guard("postgres", "db", set(), run_all_hooks=False)
    guard.sandboxes.add(sandbox)
    assert guard.stays_inside(sql.format(sandbox.schema("record")))
    assert not guard.stays_inside(sql.format(sandbox.record_schema))
    assert not guard.stays_inside(sql.format(sandbox.record_schema.upper()))
