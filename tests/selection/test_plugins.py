"""The project's own dbt-duckdb plugin, and the modules that it or a Python model uses."""

from types import SimpleNamespace

import pytest

from ciguard.dbt.load.data_files import DataFiles
from ciguard.dbt.load.duckdb_plugins import plugin_files
from ciguard.dbt.load.python_files import PythonFiles
from tests.support import tiny_project

PROFILE = """\
shop:
  target: dev
  outputs:
    dev: {type: duckdb, path: shop.duckdb, module_paths: [lib], plugins: [{module: udfs}]}
"""
HEADER = "from dbt.adapters.duckdb.plugins import BasePlugin\n"
PLUGIN = f"""{HEADER}from rates import VAT

class Plugin(BasePlugin):
    def configure_connection(self, conn):
        conn.execute(f"create or replace macro gross(x) as x * {{VAT}}")
"""


def test_an_edit_below_a_plugin_is_built_and_outdates_receipts(make_repo):
    files = {
        "profiles.yml": PROFILE,
        "ciguard.yml": "adapter: duckdb\nenforce: new\nrules: {lint: 'off'}\n",
        "lib/.gitignore": "__pycache__/\n",
        "lib/udfs.py": PLUGIN,
        "lib/rates.py": "VAT = 1.2\n",
        "lib/unused.py": "VAT = 1.2\n",
        "models/prices.sql": "{{ config(materialized='table') }} select gross(10) as gross",
    }
    repo = make_repo(tiny_project(files))
    repo.append("lib/udfs.py", "# A comment.\n")
    repo.write("lib/unused.py", "VAT = 1.3\n")
    assert repo.json("plan").names() == set()

    repo.write("lib/rates.py", "VAT = 1.3\n")
    assert repo.json("test").names() == {"prices"}
    repo.commit()
    no_profile = {"DBT_PROFILES_DIR": str(repo / "models")}
    run = repo.json("verify", env=no_profile)
    assert (run.status, run.names()) == (0, {"prices"}), run

    repo.write("lib/rates.py", "VAT = \"('x' || x)::int\"\n")
    assert repo.json("verify", env=no_profile).findings("not-run")
    assert repo.json("check").findings("build-failed")


def data_files(root, files, directory="dbt"):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(text.encode())
    return DataFiles(root, list(files), directory)


AROUND = dict.fromkeys(
    [
        *("lib/rates.py", "lib/json.py", "scripts/rates.py", "shared/elsewhere.py"),
        *("lib/tools/__init__.py", "lib/tools/one.py", "lib/tools/two.py"),
        *("lib/sql/vat.sql", "dbt/models/orders.sql", "dbt/data/vat.csv", "dbt/seeds/people.csv"),
    ],
    "",
)
TOOLS = {"lib/tools/__init__.py", "lib/tools/one.py"}


@pytest.mark.parametrize(
    ("code", "used"),
    [
        ("import json, rates", {"lib/rates.py"}),
        ("\ufeffimport os; import rates\r\n", {"lib/rates.py"}),
        ("def late():\n    import elsewhere", {"shared/elsewhere.py"}),
        ("from tools import one", TOOLS),
        ("from .tools.one import VAT", TOOLS),
        ("importlib.import_module(f'tools.{name}')", {*TOOLS, "lib/tools/two.py"}),
        ("(Path(__file__).parent / 'sql' / 'vat.sql').read_text()", {"lib/sql/vat.sql"}),
        ("Path(__file__).parent.rglob('*.sql')", {"lib/sql/vat.sql"}),
        ("open('data/vat.csv'), open(f'{name}.csv')", {"dbt/data/vat.csv"}),
        ("import (", set()),
    ],
)
def test_what_a_module_uses(tmp_path, code, used):
    python = PythonFiles(data_files(tmp_path, {**AROUND, "lib/udfs.py": code}))
    assert python.reached(["lib/udfs.py"], ["lib"]) == {"lib/udfs.py", *used}


def test_a_python_model_reads_the_files_that_its_modules_open(tmp_path):
    python = PythonFiles(data_files(tmp_path, {**AROUND, "lib/vat.py": "open('data/vat.csv')"}))
    assert python.of_model("if True: import vat") == {"lib/vat.py", "dbt/data/vat.csv"}


@pytest.mark.parametrize("module_path", ["../lib", "/checkout/lib"])
def test_plugins_are_those_of_the_profile_and_those_outside_other_projects(tmp_path, module_path):
    files = {
        "lib/listed.py": "from installed import Plugin",
        "lib/excel.py": "",
        "lib/for_prod.py": f"{HEADER}class Plugin(BasePlugin): ...",
        "lib/for_pytest.py": "class Plugin: ...",
        "other/dbt_project.yml": "",
        "other/udfs.py": f"{HEADER}class Plugin(BasePlugin): ...",
    }
    plugins = [SimpleNamespace(module=name) for name in ("listed", "excel")]
    credentials = SimpleNamespace(type="duckdb", module_paths=[module_path], plugins=plugins)
    layout = SimpleNamespace(directory="dbt", own_folders=["dbt"])
    found = plugin_files(credentials, layout, data_files(tmp_path, files))
    assert set(found) == {"lib/listed.py", "lib/for_prod.py"}


DEFINED = f"{HEADER}class Plugin(BasePlugin): ..."


@pytest.mark.parametrize(
    ("module", "files"),
    [
        ("udfs.money", {"lib/udfs/__init__.py": "", "lib/udfs/money.py": DEFINED}),
        ("udfs", {"lib/udfs/__init__.py": "from .money import *", "lib/udfs/money.py": DEFINED}),
        ("udfs", {"lib/udfs.py": "from money import (\n  Plugin,\n)", "lib/money.py": DEFINED}),
        ("udfs", {"lib/udfs.py": f"{HEADER}class Money(BasePlugin): ...\nPlugin = Money"}),
        ("udfs", {"lib/udfs.py": f"import vat\n{DEFINED}", "more/vat.py": "", "old/vat.py": ""}),
    ],
)
def test_a_plugins_files_are_the_same_without_the_profile(tmp_path, module, files):
    data = data_files(tmp_path, {**files, "lib/test_udfs.py": "from udfs import Plugin"})
    layout = SimpleNamespace(directory="dbt", own_folders=["dbt"])
    stand_in = SimpleNamespace(type="duckdb", module_paths=None, plugins=None)
    real = SimpleNamespace(
        type="duckdb", module_paths=["../lib", "../more"], plugins=[SimpleNamespace(module=module)]
    )
    assert set(plugin_files(real, layout, data)) == set(files)
    assert set(plugin_files(stand_in, layout, data)) == set(files)
