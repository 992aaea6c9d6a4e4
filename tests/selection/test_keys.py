"""What must be the same wherever and however a project is parsed."""

import json
import pickle
import subprocess
import sys

import pytest

from ciguard.dbt.load.data_files import hash_file
from ciguard.selection.planner import make_plan
from ciguard.selection.receipt_keys import receipt_keys
from tests.selection.harness import FIXTURES, parse


def keys(project):
    return receipt_keys(project, project.nodes)


@pytest.mark.parametrize("fixture", ["selection", "corners"])
def test_keys_hold_on_another_target_machine_and_environment(fixture, request, monkeypatch):
    parses = request.getfixturevalue(fixture)
    here = parses.side([]).project
    root = parses.copy()
    for file in root.rglob("*.*"):
        if file.is_file():
            file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    monkeypatch.setenv("SHOP_REGION", "a-private-value")
    monkeypatch.setenv("SHOP_DIRECTORY_KIND", "view")
    there = parse(root, "--target", "prod", "--vars", "{money_scale: 5, flag: 0}")
    assert keys(here).items() <= keys(there).items()
    assert make_plan(here, None).fingerprints != make_plan(there, None).fingerprints
    assert b"a-private-value" not in pickle.dumps(there)


@pytest.mark.parametrize("fixture", ["selection", "corners"])
def test_keys_are_those_in_the_receipts_of_the_first_release(fixture, request):
    released = json.loads((FIXTURES / fixture / "released_keys.json").read_bytes())
    assert keys(request.getfixturevalue(fixture).side([]).project) == released


def test_keys_hold_without_a_profile_or_variables(make_repo):
    repo = make_repo(FIXTURES / "selection" / "project")
    repo.link_packages()
    repo.edit(
        "models/staging/sources.yml", "schema: billing", """schema: "{{ env_var('ZONE') }}\""""
    )
    repo.edit("models/marts/marts.yml", "'SHOP_DIRECTORY_KIND', 'table'", "'KIND'")
    repo.edit(
        "models/marts/marts.yml", "tags: [contacts]", "enabled: \"{{ env_var('ON') | as_bool }}\""
    )
    script = (
        "from ciguard.selection.receipt_keys import receipt_keys\n"
        "from ciguard.backend.entry import open_backend\n"
        "from ciguard.model.progress import Progress\n"
        "from ciguard.model.settings import Options\n"
        "from ciguard.workspace.workspace import open_workspace\n"
        "with open_backend(open_workspace(Options()), Progress(), offline=True) as backend:\n"
        "    head = backend.head()\n"
        "    print(backend.caveats().stand_in, receipt_keys(head, sorted(head.nodes)))"
    )
    variables = {"ZONE": "billing", "KIND": "incremental", "ON": "True"}
    real = repo.run(sys.executable, "-c", script, env=variables)
    repo.delete("profiles.yml")
    repo.write("ciguard.yml", "adapter: duckdb")
    bare = repo.run(sys.executable, "-c", script)
    assert real.stdout.startswith("False {"), real
    assert bare.stdout == real.stdout.replace("False", "True", 1), bare


def test_a_stored_project_gives_the_same_hashes_in_a_process_without_dbt(corners):
    side = corners.side([])
    stored = pickle.dumps(side.project)
    assert str(side.root).encode() not in stored
    script = (
        "import pickle, sys\n"
        "from ciguard.selection import planner, receipt_keys\n"
        "project = pickle.load(sys.stdin.buffer)\n"
        "plan = planner.make_plan(project, None)\n"
        "print(receipt_keys.receipt_keys(project, project.nodes), dict(plan.fingerprints))\n"
        "assert not [name for name in sys.modules if name.startswith('dbt')]"
    )
    run = subprocess.run(
        [sys.executable, "-c", script], input=stored, capture_output=True, check=True
    )
    expected = f"{keys(side.project)} {dict(make_plan(side.project, None).fingerprints)}"
    assert run.stdout.decode().strip() == expected


def test_a_local_package_is_owned_and_an_installed_one_is_not(selection, corners):
    local = selection.side([]).project.nodes["model.shop_utils.fiscal_months"]
    assert (local.owned, local.path) == (True, "local_packages/shop_utils/models/fiscal_months.sql")
    installed = corners.side([]).project.nodes["model.tools.tool_widths"]
    assert (installed.owned, installed.path) == (False, "dbt_packages/tools/models/tool_widths.sql")


def test_code_knows_the_line_on_which_it_starts(corners):
    config = "{{ config(unique_key='a', strategy='check', check_cols='all') }}"
    snapshot = "{% snapshot one %}\n" + config + "\nselect 1 as a\n{% endsnapshot %}\n"
    edits = [
        {"path": "models/other.sql", "write": "\r\n\r\nselect\r\n1 as id"},
        {"path": "snapshots/two.sql", "write": snapshot + snapshot.replace("one", "two")},
    ]
    nodes = corners.side(edits, corners.side([])).project.nodes
    ids = "model.corners.other", "snapshot.corners.one", "snapshot.corners.two"
    assert [nodes[each].first_line for each in ids] == [3, 1, 5]


def test_line_endings_count_only_inside_a_quoted_field(tmp_path):
    def hashed(inner, outer):
        # Long enough for quoted fields to straddle the chunks in which it is read.
        (tmp_path / "seed.csv").write_bytes((b'1,"a' + inner + b'b"' + outer) * 400_001)
        return hash_file(tmp_path / "seed.csv")

    clean, windows, inside = hashed(b"\n", b"\n"), hashed(b"\n", b"\r\n"), hashed(b"\r\n", b"\n")
    assert clean == windows
    assert (inside.exact == clean.exact, inside.portable == clean.portable) == (False, True)
