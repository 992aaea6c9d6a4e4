"""After any pushes, merges of main and cancelled runs, `--keep` says what a cold `check` says.

`CIGUARD_TEST_SEEDS=20` tries more histories, and longer ones.
"""

import os
import random
import signal
import time
from contextlib import suppress

import pytest

from tests.gate.data_changes import project, with_test
from tests.gate.projects import on_postgres, results, wait_for

# This seed gives a history with a merge, a cancelled run and results to reuse.
FIRST_SEED = 19
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("CIGUARD_TEST_SEEDS", "1")))
PUSHES = 3 if len(SEEDS) == 1 else 6
NAMES = [f"m{number}" for number in range(7)]
SOURCES = "version: 2\nsources: [{name: raw, schema: raw, tables: [{name: events}]}]\n"
KINDS = ("table", "table", "table", "view", "view", "ephemeral", "incremental")
SHAPES = (
    "select id, amount from {0}",
    "select id, amount + 1 as amount from {0}",
    "select id, 7 as amount from {0} where id > 2",
    "select id, one.amount + other.amount as amount from {0} as one join {1} as other using (id)",
)
EDITS = (
    *["select * from ({}) as given where id is not null"] * 2,
    *["select * from ({}) as given where id <> 5"] * 2,
    "select id, amount * 2 as amount from ({}) as given",
    "select id, amount, 1 as extra from ({}) as given",
    "select id / 2 as id, amount from ({}) as given",
    "select id, no_such_column as amount from ({}) as given",
)


def new_model(chance, name):
    earlier = [f"{{{{ ref('{other}') }}}}" for other in NAMES[: NAMES.index(name)][-3:]]
    parents = [chance.choice(earlier or ["{{ source('raw', 'events') }}"]) for _ in range(2)]
    config = f"{{{{ config(materialized='{chance.choice(KINDS)}', unique_key='id') }}}}"
    return f"{config}\n{chance.choice(SHAPES).format(*parents)}"


def edited(chance, code, edits=EDITS):
    config, _, query = code.partition("\n")
    return f"{config}\n{chance.choice(edits).format(query)}"


def take_a_step(chance, repo):
    name = chance.choice(NAMES[2:] if chance.random() < 0.8 else NAMES)
    path = f"models/{name}.sql"
    step = chance.choice(("edit", "edit", "edit", "rewrite", "undo", "words", "merge"))
    if step == "edit":
        repo.write(path, edited(chance, repo.read(path)))
    elif step == "rewrite":
        repo.write(path, new_model(chance, name))
    elif step == "undo":
        changed = repo.git("diff", "--name-only", "main", "--", "models").split() or [path]
        repo.git("checkout", "main", "--", chance.choice(changed))
    elif step == "words":
        repo.write("NOTES.md", str(chance.random()))
    else:
        repo.switch("main")
        repo.write(path, edited(chance, repo.read(path), EDITS[:-1]))
        repo.commit()
        repo.switch("change")
        repo.git("merge", "--no-edit", "--strategy-option=ours", "main")
    repo.commit(f"{step} {name}")


def cancel_a_run(chance, repo, postgres):
    witness = "select 1 from pg_stat_activity where application_name like 'ciguard %pr_1'"
    with repo.start("check", "--keep", "pr_1") as process:
        wait_for(lambda: postgres.query(witness))
        time.sleep(chance.uniform(0, 1))
        with suppress(ProcessLookupError):
            process.send_signal(chance.choice((signal.SIGTERM, signal.SIGKILL)))
        process.finish()
    wait_for(lambda: not postgres.query(witness))


def verdict(run):
    report = run.json
    findings = [(each["rule"], each["severity"], str(each["node"])) for each in run.findings()]
    unchecked = [(str(each["node"]), each["check"]) for each in report["unchecked"]]
    parts = [report[key] for key in ("status", "diffs", "deploy", "column_changes")]
    return sorted(findings), sorted(unchecked), parts


@pytest.mark.parametrize("seed", SEEDS)
def test_the_verdict_and_the_diffs_are_those_of_a_cold_check(make_repo, postgres, seed):
    chance = random.Random(seed)
    postgres.query(
        "create schema raw; create table raw.events as "
        "select id, id * 10 as amount from generate_series(1, 20) as id"
    )
    models = {name: new_model(chance, name) for name in NAMES}
    tested = [with_test(name) for name in chance.sample(NAMES, 3)]
    files = on_postgres(postgres) | {"models/sources.yml": SOURCES}
    repo = make_repo(project(models, *tested, files=files))
    repo.write("models/m1.sql", edited(chance, models["m1"], EDITS[:5]))
    repo.commit()
    repo.json("check", "--keep", "pr_1")

    reused = 0
    for _ in range(PUSHES):
        take_a_step(chance, repo)
        if chance.random() < 0.3:
            cancel_a_run(chance, repo, postgres)
            take_a_step(chance, repo)
        kept, cold = repo.json("check", "--keep", "pr_1"), repo.json("check")
        assert kept.json["sandbox"], kept
        assert verdict(kept) == verdict(cold), repo.git("log", "--oneline")
        reused += list(results(kept).values()).count("reused")
    assert reused or seed != FIRST_SEED
