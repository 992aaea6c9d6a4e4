"""With plain dbt as the oracle: "identical" and "spared" are true, and a mere rewrite passes.

Each seed gives a small project of its own. Several share a repository, since starting dbt takes
longer than building one. `CIGUARD_TEST_SEEDS=300` tries more.
"""

import math
import os
import random
from dataclasses import dataclass
from itertools import chain

import duckdb
import pytest

from tests.gate.data_changes import QUIET, diffs, edit, project, spared

SEEDS = range(int(os.environ.get("CIGUARD_TEST_SEEDS", "6")))
SEEDS_IN_A_REPOSITORY = 25
BATCHES = [SEEDS[start:][:SEEDS_IN_A_REPOSITORY] for start in SEEDS[::SEEDS_IN_A_REPOSITORY]]
FIRST = (
    "select range as id, range % 3 as amount, (range + 1) / 7 as ratio, "
    "timestamptz '2024-01-01' as stamp, 0::double as draw from range(40)"
)
EMPTY = "select * from {} where id < 0"
# Each has the columns that it draws.
CHANCE = {
    "select * replace (random() as draw) from {}": {"draw"},
    "select * replace (ratio * random() as ratio) from {}": {"ratio"},
    "select * from {} where random() < 0.5": set(),
    "select * exclude (toss) replace (row_number() over (order by amount, toss) as id) "
    "from (select *, random() as toss from {})": {"id"},
}
SHAPES = (
    *CHANCE,
    EMPTY,
    "select * from {}",
    "select * replace (now() as stamp) from {}",
    "select * replace (now() - to_days(amount::int) as stamp) from {}",
    "select * replace ((current_date - date '2024-01-01') + amount as amount) from {}",
    "select * replace (sum(ratio) over (partition by amount) as ratio) from {}",
    "select * replace (row_number() over (order by amount) as id) from {}",
    "select * from {} limit 20",
    "select * from {} union all select 99, 1, 0.5, timestamptz '2024-01-01', 0",
)
REWRITES = (
    "select * from ({}) as given where id is not null",
    "with given as ({}) select id, amount, ratio, stamp, draw from given",
)
EDITS = (
    "select * from ({}) as given where id <> 1",
    "select * replace (stamp + interval 10 days as stamp) from ({}) as given",
    "select * replace (ratio * (1 + 1e-10) as ratio) from ({}) as given",
    "select * replace (draw + 1 as draw) from ({}) as given",
    "select * from ({}) as given order by id desc",
)


@dataclass
class Model:
    name: str
    sql: tuple[str, str]
    # It and its ancestors are at most rewritten, and none of them draws on chance.
    is_stable_rewrite: bool
    # The columns in which it, or an ancestor, draws on chance in every row.
    drawn: set[str]
    # Chance picks or numbers its rows, so no two of plain dbt's builds can be held together.
    has_drawn_rows: bool


def generate(seed):
    """A chain of three models, of which the first that is edited may be any."""
    chance = random.Random(seed)
    parent = f"({FIRST}) as first"
    is_stable_rewrite, drawn, has_drawn_rows = True, set(), False
    edited = chance.choice((0, 0, 1))
    for position in range(3):
        shape = chance.choice(SHAPES)
        before = after = shape.format(parent)
        if position == edited:
            how = chance.choice(chance.choice((REWRITES, EDITS)))
            after = how.format(before)
            is_stable_rewrite &= how in REWRITES
        is_stable_rewrite &= shape not in CHANCE
        drawn = drawn | CHANCE.get(shape, set())
        has_drawn_rows |= shape in CHANCE and CHANCE[shape] <= {"id"}
        config = f"{{{{ config(materialized='{chance.choice(('table', 'table', 'view'))}') }}}}"
        name = f"s{seed}_{position}"
        yield Model(
            name, (config + before, config + after), is_stable_rewrite, drawn, has_drawn_rows
        )
        parent = f"{{{{ ref('{name}') }}}}"


def tables_of_plain_dbt(repo, models):
    repo.dbt("run", "--target", "prod")
    # The two builds are seconds apart, which no edit here is.
    days = "round(epoch(stamp - now()) / 86400)"
    query = f"select id, amount, ratio, {days} as stamp, draw from analytics.{{}}"
    with duckdb.connect(str(repo / "shop.duckdb")) as database:
        database.execute("set threads = 1")
        return {
            model.name: database.execute(query.format(model.name)).fetchall() for model in models
        }


def are_equal(before, after, left_out, tolerance):
    names = ("id", "amount", "ratio", "stamp", "draw")
    kept = [position for position, name in enumerate(names) if name not in left_out]
    before, after = (sorted([row[n] for n in kept] for row in rows) for rows in (before, after))
    if len(before) != len(after):
        return False
    values = zip(chain(*before), chain(*after), strict=True)
    return all(math.isclose(old, new, rel_tol=tolerance) for old, new in values)


@pytest.mark.parametrize("seeds", BATCHES, ids=str)
def test_the_verdicts_agree_with_the_tables_that_plain_dbt_builds(make_repo, seeds):
    models = [model for seed in seeds for model in generate(seed)]
    sql = {model.name: model.sql for model in models}
    keys = []
    for model in models[::2]:
        keys.append({"name": model.name, "config": {"meta": {"ciguard": {"diff": {"key": "id"}}}}})
    settings = {"ciguard.yml": QUIET + "diff: {timeout: none}\n"}
    repo = make_repo(project(sql, *keys, files=settings))
    before = tables_of_plain_dbt(repo, models)
    edit(repo, sql)
    after = tables_of_plain_dbt(repo, models)

    run = repo.json("check", "--expect-same")

    failed = {finding["node"] for finding in run.findings("data-changed")}
    affected = {node["name"] for node in run.json["nodes"] if node["action"] == "build"}
    passed = affected - {node_id.rpartition(".")[2] for node_id in failed}
    for model in models:
        if model.name not in passed:
            is_owed = model.is_stable_rewrite and before[model.name]
            assert not (is_owed and model.name in affected), model
            continue
        left_out = {column["name"] for column in diffs(run).get(model.name, {}).get("ignored", ())}
        assert left_out <= model.drawn or model.has_drawn_rows, model
        assert model.name in spared(run) or diffs(run)[model.name]["status"] == "identical", model
        tolerance = 0 if model.name in spared(run) else 1e-11
        if not model.has_drawn_rows:
            assert are_equal(before[model.name], after[model.name], model.drawn, tolerance), model
    assert passed
    assert failed
