import json
import os
import pty
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from ciguard.model.report import Removed, Report, RunError, Unchecked
from ciguard.reports import json_report, render, terminal
from ciguard.reports.lines import plain
from ciguard.reports.terminal_progress import open_progress
from tests.reports import samples
from tests.reports.samples import data_test, finding, model


def text(*findings, **fields):
    return render(Report(fields.pop("command", "check"), findings=findings, **fields), "text")


def test_the_root_cause_comes_first_and_the_verdict_last():
    lines = render(samples.typical(), "text").splitlines()
    assert lines[:5] == [
        "models/customers.sql:7  error  build-failed",
        "  customers did not build.",
        "  LINE 7: select status",
        "                 ^",
        "  Fix: Mend the SQL.",
    ]
    assert "Skipped 1 model, 1 test. 3.0 GiB billed, about $0.02." in lines[-2]
    assert lines[-1] == "Failed: 2 errors, 1 warning, 1 not checked."
    assert "  columns of revenue: its parent customers failed" in lines
    assert "  model-untested on stg_orders: a plain copy" in lines
    assert "Note: 3 older findings do not count against this change." in lines


def test_a_model_has_one_paragraph_for_a_rule_and_a_hint_is_kept():
    alike = [finding("orders", column, line) for line, column in enumerate("abcd", 3)]
    hinted = finding("orders", "e", 9, message="orders lacks `e`. Renamed to `f`?")
    output = text(*alike, hinted)
    assert output.count("column-stale") == 1
    assert "The same for 3 more columns: `b` (line 4), `c` (line 5), `d` (line 6)" in output
    assert "  Line 9: orders lacks `e`. Renamed to `f`?\n  Fix:" in output


def test_lint_of_one_file_is_one_paragraph():
    output = text(*(finding(line=n, rule="lint", message=f"LT0{n}") for n in (1, 2, 3)))
    assert "  LT01\n  Line 2: LT02\n  Line 3: LT03\n  Fix:" in output


def test_missing_receipts_are_one_paragraph():
    output = text(
        *(finding(name, rule="not-run", message=f"{name} has not run.") for name in "abc")
    )
    assert "  a has not run.\n  b has not run.\n  c has not run.\n  Fix:" in output


def test_hundreds_not_checked_for_one_reason_take_one_line():
    unchecked = tuple(Unchecked(f"model.shop.m{n}", "build", "left out") for n in range(300))
    output = text(unchecked=unchecked)
    assert "  build of m0, m1, m2, m3 and 296 more: left out\n" in output
    assert output.endswith("Passed: 1 not checked.\n")


def test_an_early_error_is_only_its_message_and_fix():
    output = text(error=RunError("There is no profile.", "Add one."), base="main")
    assert output == "Error: There is no profile.\nFix: Add one.\n"


def test_a_plan_is_a_tree_under_what_changed():
    nodes = (
        model("a"),
        model("b", "a"),
        model("c", "a"),
        model("d", "b", "c"),
        data_test("unique_d", "d"),
        model("notes", action="review", reasons=("its description changed",)),
    )
    removed = (Removed("model.shop.old", "old", "models/old.sql", "model.shop.a"),)
    assert text(command="plan", nodes=nodes, removed=removed).splitlines() == [
        "Build",
        "  a  its SQL changed",
        "  ├─ b  downstream of a",
        "  │  └─ d  (1 test)  downstream of b",
        "  └─ c  downstream of a",
        "",
        "Review, without building",
        "  notes  its description changed",
        "",
        "Removed or renamed",
        "  old renamed to a",
        "",
        "Would build 4 models; run 1 test; review 1 model.",
    ]


def test_a_plan_lists_an_edited_test_but_not_those_of_a_new_model():
    nodes = (
        model("new"),
        model("child", "new"),
        data_test("comes_along", "new", changed=True),
        data_test("edited", "child", changed=True, reasons=("its arguments changed",)),
    )
    output = text(command="plan", nodes=nodes)
    assert "Run these tests\n  edited  its arguments changed\n\n" in output


def test_a_long_chain_stays_narrow_and_whole():
    nodes = (model("m0"), *(model(f"m{n}", f"m{n - 1}") for n in range(1, 2000)))
    lines = text(command="plan", nodes=nodes).splitlines()
    assert sum("downstream of" in each for each in lines) == 1999
    assert max(map(len, lines)) < 70


@pytest.mark.parametrize("width", [30, 47, 80])
def test_wrapping_breaks_no_path_and_starts_no_command(width):
    path = "models/" + "very-long/" * 12 + "orders.sql"
    problem = finding(message=f"See {path} " + "x ::error::no " * 30)
    output = plain(terminal.layout(Report("check", findings=(problem,)), width))
    assert path in output
    assert not re.search(r"(?m)^\s*::", output)


def test_json_has_every_key_of_the_contract():
    data = json.loads(render(samples.typical(), "json"))
    assert (data["version"], data["status"], data["error"], data["debt"]) == (1, "fail", None, 3)
    assert data["nodes"][0].keys() >= {"id", "path", "action", "reasons", "result"}
    assert data["findings"][0]["column"] is data["findings"][0]["test"] is None
    assert data["unchecked"][0].keys() == {"node", "check", "reason"}


def test_json_reads_back_as_the_same_report():
    report = replace(samples.awkward(), error=RunError("down", "wait"))
    assert json_report.parse(render(report, "json")) == report


def test_the_selector_leaves_out_parents_and_tests_that_dbt_adds_itself():
    nodes = (
        model("parent", action="parent"),
        model("a"),
        data_test("unique_a", "a"),
        data_test("edited", "parent"),
    )
    assert render(Report("plan", nodes=nodes), "selector") == "fqn:shop.a fqn:shop.edited\n"


def test_progress_in_a_log_is_plain_lines(capsys):
    with open_progress(sys.stderr, verbose=False) as progress:
        progress.planned(nodes=3, tests=3, parents=1)
        progress.finished("[red]orders", "pass", 0.31)
        progress.finished("revenue", "skipped", 0)
        progress.finished("report", "spared", 0)
        for name, result in (("unique", "pass"), ("not_null", "pass"), ("positive", "fail")):
            progress.finished(name, result, 0.1, is_test=True)
        progress.phase("Linting")
        progress.say("from dbt\n::add-mask::x")
    assert capsys.readouterr().err.splitlines() == [
        "Building up to 3 tables and 1 needed ancestor, with 3 tests",
        "  1/7  pass  [red]orders  0.3s",
        "  6/7  fail  positive  0.1s",
        "  2 tests passed",
        "Linting",
        "from dbt",
        "> ::add-mask::x",
    ]


def test_a_terminal_gets_live_progress_and_colour():
    script = """
import sys
from ciguard.reports import terminal, terminal_progress as progress
from tests.reports import samples
with progress.open_progress(sys.stderr, False) as live:
    live.planned(2, 0, 0)
    for name, result in (("broken", "fail"), ("[/fine]", "pass")):
        live.started(name)
        live.finished(name, result, 1)
    live.started("running_now")
terminal.show(samples.typical())
"""
    screen, device = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": ""}
    with subprocess.Popen([sys.executable, "-c", script], stdout=device, stderr=device, env=env):
        os.close(device)
        seen = b""
        while b"not checked." not in seen:
            seen += os.read(screen, 65536)
    output = seen.decode()
    os.close(screen)
    assert "running_now" in output
    assert "broken" in output
    assert "\x1b[1;31mFailed" in output
