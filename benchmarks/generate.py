"""Writes the documented DuckDB projects that are timed, each with production built."""

import copy
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import duckdb
import yaml

MODELS_PER_DOMAIN = 20
EDITED_DOMAINS = 3

FILES = {
    "dbt_project.yml": 'name: bench\nversion: "1.0"\nprofile: bench\n',
    "profiles.yml": """\
bench:
  target: ci
  outputs:
    ci: {type: duckdb, path: bench.duckdb, schema: ci, threads: 2}
    prod: {type: duckdb, path: bench.duckdb, schema: analytics, threads: 2}
""",
    ".sqlfluff": "[sqlfluff]\ndialect = duckdb\ntemplater = dbt\n",
    ".gitignore": "target/\nlogs/\nstate/\n.user.yml\n*.duckdb\n*.wal\n",
    "README.md": "A generated project.\n",
    # This is what ciguard checks by default, in dbt-bouncer's words.
    "dbt-bouncer.yml": """\
dbt_artifacts_dir: target
manifest_checks:
  - name: check_model_description_populated
  - name: check_model_has_unique_test
catalog_checks:
  - name: check_columns_are_all_documented
""",
}
STAGING = """\
select
    id,
    account_id,
    cents / 100.0 as amount,
    lower(status) as status
from {{{{ source('{domain}', 'events_{chain}') }}}}
where cents >= 0
"""
INTERMEDIATE = """\
select
    id,
    account_id,
    amount,
    status = 'paid' as is_paid
from {{{{ ref('stg_{domain}_{chain}') }}}}
"""
FACT = """\
{{{{ config(materialized='table') }}}}

select
    events.id,
    events.account_id,
    events.amount,
    accounts.status
from {{{{ ref('int_{domain}_{chain}') }}}} as events
inner join {{{{ ref('stg_{domain}_0') }}}} as accounts
    on events.account_id = accounts.id
"""
SUMMARY = """\
{{{{ config(materialized='table') }}}}

select
    account_id as id,
    sum(amount) as amount,
    count(*) as events
from {{{{ ref('fct_{domain}_{chain}') }}}}
group by account_id
"""
LAYERS = {
    "stg": (STAGING, ("id", "account_id", "amount", "status")),
    "int": (INTERMEDIATE, ("id", "account_id", "amount", "is_paid")),
    "fct": (FACT, ("id", "account_id", "amount", "status")),
    "agg": (SUMMARY, ("id", "amount", "events")),
}
# A chain has one model of each layer, and each of its models reads the one before.
CHAINS = range(MODELS_PER_DOMAIN // len(LAYERS))


EVENTS = (
    "create table raw.{name} as select i as id, i % 50 as account_id, i * 7 as cents, "
    "'Paid' as status from range({rows}) as numbers (i)"
)
TABLE = "{{ config(materialized='table') }}\n\n"
DESCENDANTS = 100
CHILDREN_PER_MODEL = 3
# In the tree, these take all of their parent's columns: a child, a grandchild, and its child.
CARRIERS = (1, 4, 13)
TREE_COLUMNS = ("id", "account_id", "amount")
BIG_ROWS = 1_000_000
BIG_COLUMNS = 20


@dataclass(frozen=True)
class Edit:
    # These are the SQL files that were edited.
    paths: list[str]
    # These models are downstream of the edit, or edited themselves. The key of each is `id`.
    affected: list[str]
    # The data of this many of them is not as on the base.
    differing: int


class Domains:
    """Separate domains of 20 models, of which up to three are edited."""

    def __init__(self, root: Path, models: int) -> None:
        self.root = root
        self._domains = [f"d{number}" for number in range(max(models // MODELS_PER_DOMAIN, 1))]
        self._edited = self._domains[:EDITED_DOMAINS]
        files = {}
        for domain in self._domains:
            files |= _domain(domain)
        tables = [EVENTS.format(name=f"events_{chain}", rows=1000) for chain in CHAINS]
        # No tool reads the tables of the other domains.
        _create(root, files, tables, [f"path:models/{domain}" for domain in self._edited])

    def edit(self, number: int) -> Edit:
        """Change every amount in a staging model of each edited domain."""
        paths, affected = [], []
        for domain in self._edited:
            paths.append(f"models/{domain}/stg_{domain}_1.sql")
            sql = STAGING.format(domain=domain, chain=1)
            _write(self.root, {paths[-1]: sql.replace("cents /", f"(cents + {number + 1}) /")})
            affected += [f"{layer}_{domain}_1" for layer in LAYERS]
        return Edit(paths, affected, len(affected))

    def checkout_after_other_merges(self, destination: Path) -> "Domains":
        """Clone the project, with a main that has gained a model and five edits to others."""
        _run(self.root, "git", "clone", "--branch", "main", ".", str(destination))
        for name in ("state", "bench.duckdb"):
            (destination / name).symlink_to(self.root / name)
        (destination / ".git/info/exclude").write_text("state\n")
        domain = self._domains[-1]
        sql = SUMMARY.format(domain=domain, chain=0)
        files = _model(f"models/{domain}", "newcomer", sql, LAYERS["agg"][1])
        for chain in CHAINS:
            sql = SUMMARY.format(domain=domain, chain=chain).replace("count(*)", "count(id)")
            files[f"models/{domain}/agg_{domain}_{chain}.sql"] = sql
        _write(destination, files)
        _git(destination, "add .", "commit -m Others", "switch -c change")
        clone = copy.copy(self)
        clone.root = destination
        return clone


class Tree:
    """One model with its descendants, all tables, in which each model has three children."""

    def __init__(self, root: Path, is_table: bool, descendants: int = DESCENDANTS) -> None:
        self.root = root
        self._config = TABLE if is_table else ""
        self._names = [f"model_{number}" for number in range(descendants + 1)]
        files = _source("events") | self._top("cents / 100.0 as amount")
        for number in range(1, descendants + 1):
            files |= self._descendant(number, TREE_COLUMNS)
        _create(root, files, [EVENTS.format(name="events", rows=1000)], ["path:models"])

    def _top(self, *expressions: str) -> dict[str, str]:
        columns = ("id", "account_id", *expressions)
        sql = self._config + _select(columns, "source('raw', 'events')")
        return _model("models", self._names[0], sql, [column.split()[-1] for column in columns])

    def _descendant(self, number: int, columns: Iterable[str]) -> dict[str, str]:
        parent = f"ref('{self._names[(number - 1) // CHILDREN_PER_MODEL]}')"
        sql = f"select * from {{{{ {parent} }}}}\n"
        if number not in CARRIERS:
            sql = _select(TREE_COLUMNS, parent)
        return _model("models", self._names[number], TABLE + sql, columns)


class Refactor(Tree):
    def __init__(self, root: Path) -> None:
        super().__init__(root, is_table=True)

    def edit(self, number: int) -> Edit:
        """Compute the same amount in another way."""
        _write(self.root, self._top(f"(cents + {number + 1} - {number + 1}) / 100.0 as amount"))
        return Edit(["models/model_0.sql"], self._names, differing=0)


class NewColumn(Tree):
    def __init__(self, root: Path) -> None:
        super().__init__(root, is_table=False)

    def edit(self, number: int) -> Edit:
        """Give the staging view another column, and document it wherever it arrives."""
        files = self._top("cents / 100.0 as amount", f"cents + {number} as fee")
        for carrier in CARRIERS:
            files |= self._descendant(carrier, (*TREE_COLUMNS, "fee"))
        _write(self.root, files)
        return Edit(["models/model_0.sql"], self._names, differing=1 + len(CARRIERS))


class PullRequest(Tree):
    """A change to the data of 25 models, and later pushes that change less."""

    def __init__(self, root: Path) -> None:
        super().__init__(root, is_table=True, descendants=24)

    def edit(self, number: int) -> Edit:
        _write(self.root, self._top(f"(cents + {number + 1}) / 100.0 as amount"))
        return Edit(["models/model_0.sql"], self._names, differing=len(self._names))

    def edit_words(self, number: int) -> None:
        """Edit a Markdown file, and the description of a model that the change affects."""
        path = "models/model_2.yml"
        described = (self.root / path).read_text().replace("One row", f"One row ({number})")
        _write(self.root, {"README.md": f"Edit {number}.\n", path: described})

    def edit_leaf(self, number: int) -> None:
        parent = f"ref('{self._names[(len(self._names) - 2) // CHILDREN_PER_MODEL]}')"
        sql = TABLE + _select(TREE_COLUMNS, parent) + f"where id > {number}\n"
        _write(self.root, {f"models/{self._names[-1]}.sql": sql})

    def push(self) -> Path:
        """Commit, and give a fresh clone that has the same warehouse and no caches."""
        clone = self.root.with_name("pushed")
        shutil.rmtree(clone, ignore_errors=True)
        _git(self.root, "commit -am Push")
        _run(self.root, "git", "clone", ".", str(clone))
        _git(clone, "branch main origin/main")
        for name in ("state", "bench.duckdb"):
            (clone / name).symlink_to(self.root / name)
        (clone / ".git/info/exclude").write_text("state\n")
        return clone


class BigTable:
    """One table of a million rows and 20 columns."""

    def __init__(self, root: Path) -> None:
        self.root = root
        files = _source("events") | self._model(0)
        _create(root, files, [EVENTS.format(name="events", rows=BIG_ROWS)], ["path:models"])

    def edit(self, number: int) -> Edit:
        """Change one column in a fiftieth of the rows, which `account_id` tells from the rest."""
        _write(self.root, self._model(number + 1))
        return Edit(["models/big.sql"], ["big"], differing=1)

    def _model(self, bonus: int) -> dict[str, str]:
        amount = f"case when account_id = 0 then cents + {bonus} else cents end as amount"
        columns = ["id", "account_id", amount]
        kinds = ("cents % {0}", "cents / {0}.0", "status || (id % {0})")
        for number in range(len(columns), BIG_COLUMNS):
            columns.append(f"{kinds[number % len(kinds)].format(number * 101)} as value_{number}")
        sql = TABLE + _select(columns, "source('raw', 'events')")
        return _model("models", "big", sql, [column.split()[-1] for column in columns])


def _domain(domain: str) -> dict[str, str]:
    """The text of each of a domain's files, by path."""
    tables = [{"name": f"events_{chain}"} for chain in CHAINS]
    source = {"name": domain, "schema": "raw", "tables": tables}
    files = {f"models/{domain}/sources.yml": yaml.safe_dump({"version": 2, "sources": [source]})}
    for chain in CHAINS:
        for layer, (template, columns) in LAYERS.items():
            sql = template.format(domain=domain, chain=chain)
            accounts = f"stg_{domain}_0" if layer == "fct" else None
            files |= _model(f"models/{domain}", f"{layer}_{domain}_{chain}", sql, columns, accounts)
    return files


def _source(table: str) -> dict[str, str]:
    source = {"name": "raw", "tables": [{"name": table}]}
    return {"models/sources.yml": yaml.safe_dump({"version": 2, "sources": [source]})}


def _select(columns: Iterable[str], relation: str) -> str:
    return "select\n    " + ",\n    ".join(columns) + f"\nfrom {{{{ {relation} }}}}\n"


def _model(
    folder: str, name: str, sql: str, column_names: Iterable[str], accounts: str | None = None
) -> dict[str, str]:
    """A model's two files. Its second column refers to the model `accounts`, if there is one."""
    columns: list[dict[str, object]] = []
    for column in column_names:
        columns.append({"name": column, "description": f"The {column} of a row."})
    columns[0]["data_tests"] = ["unique", "not_null"]
    if accounts:
        arguments = {"to": f"ref('{accounts}')", "field": "id"}
        columns[1]["data_tests"] = [{"relationships": {"arguments": arguments}}]
    entry = {"name": name, "description": "One row per id.", "columns": columns}
    properties = yaml.safe_dump({"version": 2, "models": [entry]}, sort_keys=False)
    return {f"{folder}/{name}.sql": sql, f"{folder}/{name}.yml": properties}


def _create(root: Path, files: Mapping[str, str], tables: list[str], built: list[str]) -> None:
    """Write a project, with a branch off `main` checked out and production's state in state/."""
    _write(root, {**FILES, **files})
    _git(root, "init -b main", "add .", "commit -m Start", "switch -c change")
    with duckdb.connect(str(root / "bench.duckdb")) as connection:
        for statement in ("create schema raw", *tables):
            connection.execute(statement)
    _run(root, "dbt", "run", "--target", "prod", "--target-path", "state", "--select", *built)


def _write(root: Path, files: Mapping[str, str]) -> None:
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)


def _git(root: Path, *commands: str) -> None:
    identity = ("-c", "user.name=bench", "-c", "user.email=bench@example.com")
    for command in commands:
        _run(root, "git", *identity, *command.split())


def _run(root: Path, *command: str) -> None:
    subprocess.run(command, cwd=root, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
