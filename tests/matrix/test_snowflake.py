"""What only Snowflake has: costly logins, virtual warehouses, roles that inherit. On fakesnow."""

import re

from tests.matrix import project
from tests.matrix.project import ORDERS, STG_ORDERS

ON_STAGES = ["snowflake-dbt111"]
THREADS = 2
OUTAGES = {
    (606, "57P03", "No active warehouse selected in the current session."): "runs no queries",
    (90073, "22000", "Warehouse 'W' cannot be resumed because of its quota."): "runs no queries",
    (390114, "08001", "Authentication token has expired."): "was lost",
    (3001, "42501", "SQL access control error:\nInsufficient privileges"): "denied access",
}


def test_a_run_logs_in_once_for_each_thread(stage):
    stage.repo.write("ciguard.yml", "defer: prod\n")
    stage.repo.append(STG_ORDERS, "where id > 1\n")
    stage.repo.edit(project.ORDER_LOG, "id > 2", "id > 3")

    run = stage.json("test")

    sessions = stage.server.script()
    stage.clean()
    assert run.status == 0, run
    assert "Comparing the data" in run.stderr
    assert "Trying production's next run" in run.stderr
    # dbt's main thread has a session too.
    assert 1 <= len(sessions) <= THREADS + 1


def test_what_a_hook_sets_in_its_session_reaches_no_other_command(stage):
    stage.repo.edit(ORDERS, "materialized=", "pre_hook='set cutoff = 1', materialized=")
    stage.repo.append(ORDERS, "where id > $cutoff\n")

    run = stage.json("check", "--threads", "1")

    assert run.status == 0, run
    # A query may hold the hook's text too, as one of the model's strings.
    hook = re.compile(r"^\s*set cutoff", re.MULTILINE)
    altered = list(filter(hook.search, map("\n".join, stage.server.script())))
    assert altered
    for session in altered:
        after_hook = hook.split(session, maxsplit=1)[1]
        built_in = re.findall(r"create or replace \w*\s*(?:table|view) ci\.(\w+)\.", after_hook)
        assert len(set(built_in)) == 1
        assert "row_count" not in after_hook


def test_an_outage_is_not_blamed_on_the_change(stage):
    stage.repo.append(STG_ORDERS, "where id > 41\n")
    for error, words in OUTAGES.items():
        stage.server.script(errors={"id > 41": error})

        run = stage.json("check")

        assert run.status == 2, run
        assert words in run.json["error"]["message"]


def test_a_compile_error_keeps_its_cause_and_its_fix(stage):
    stage.repo.append(STG_ORDERS, "where id > 42\n")
    cause = "[ORDERS.ID] is not a valid group by expression"
    stage.server.script(errors={"id > 42": (979, "42601", f"SQL compilation error:\n{cause}")})

    run = stage.json("check")

    [failure] = [finding for finding in run.json["findings"] if finding["rule"] == "build-failed"]
    assert failure["message"].endswith(cause), run
    assert "`group by`" in failure["fix"]


def test_a_source_that_the_role_may_not_read_is_not_blamed_on_the_change(stage):
    sources = "sources: [{name: shop, database: analytics, schema: raw, tables: [{name: hidden}]}]"
    stage.repo.write("models/sources.yml", sources)
    stage.repo.write("models/reader.sql", "select id from {{ source('shop', 'hidden') }}\n")
    cause = (
        "SQL compilation error:\nObject 'ANALYTICS.RAW.HIDDEN' does not exist or not authorized."
    )
    errors = {"analytics.raw.hidden": (2003, "42S02", cause)}

    stage.server.script(errors=errors)
    added = stage.json("check")
    stage.repo.commit()
    stage.repo.append("models/reader.sql", "where id > 0\n")
    untouched = stage.json("check", "--base", "HEAD")

    assert "grant the role `select`" in added.findings("build-failed")[0]["fix"], added
    assert untouched.status == 2, untouched
    assert "shop.hidden does not exist" in untouched.json["error"]["message"]
    assert "Grant that role `select`" in untouched.json["error"]["fix"]


def grants(*rows):
    selects = [
        f"""select '{privilege}' as "privilege", '{kind}' as "granted_on", '{name}' as "name" """
        for privilege, kind, name in rows
    ]
    return "union all ".join(selects)


def test_doctor_follows_the_roles_to_what_they_can_write(stage):
    def production_line(secondary_roles):
        roles = f"""'{{"roles": "{secondary_roles}", "value": ""}}'"""
        stage.server.script(
            answers={
                "current_role()": f"select 'ME' as a, 'CIGUARD' as b, {roles} as c",
                'role "CIGUARD"': grants(
                    ("CREATE SCHEMA", "DATABASE", "CI"),
                    ("OWNERSHIP", "SCHEMA", "CI.SCRATCH"),
                    ("SELECT", "TABLE", "ANALYTICS.MARTS.ORDERS"),
                    ("OWNERSHIP", "ROLE", "LOADER"),
                ),
                'role "PUBLIC"': grants(("USAGE", "WAREHOUSE", "W")),
                'role "LOADER"': grants(("USAGE", "DATABASE_ROLE", "ANALYTICS.WRITER")),
                'database role "ANALYTICS"."WRITER"': grants(
                    ("INSERT", "TABLE", 'ANALYTICS."raw.eu".ORDERS')
                ),
            }
        )
        run = stage.ciguard("doctor")
        assert run.status == 0, run
        return run.output

    assert "can write only the target's own schemas" in production_line("")
    assert "can also write to: ANALYTICS.raw.eu." in production_line("LOADER")
