import itertools
import re
from dataclasses import replace

import pytest

from ciguard.model.diff import ColumnDiff, Extent, IgnoredColumn, Where
from ciguard.model.report import Edit, Report, RunError, Unchecked
from ciguard.model.wording import listing
from ciguard.reports import json_report, render
from ciguard.reports.html_report import Share, size_of_change
from ciguard.reports.vertices import by_urgency, in_focus, vertices
from tests.reports import samples
from tests.reports.html_samples import NO_NULLS, compared, diff, tangled
from tests.reports.samples import model

PHONE = {"width": 390, "height": 664}
DESKTOP = {"width": 1400, "height": 900}
on_both = pytest.mark.parametrize("screen", [PHONE, DESKTOP], ids=["phone", "desktop"])

# This follows each edge as the browser draws it, and names the boxes at its ends and on its way.
TRACE_EDGES = """() => {
  const boxes = [...document.querySelectorAll(".node")].map((node) => {
    const { e: x, f: y } = node.transform.baseVal[0].matrix;
    const { width, height } = node.querySelector(".body").getBBox();
    return { name: node.querySelector(".label").textContent, x, y, width, height };
  });
  const at = ({ x, y }) => boxes
    .filter((box) => Math.abs(x - box.x - box.width / 2) <= box.width / 2 + 2)
    .filter((box) => Math.abs(y - box.y - box.height / 2) <= box.height / 2 + 2)
    .map((box) => box.name);
  return [...document.querySelectorAll(".edge")].map((edge) => {
    const length = edge.getTotalLength();
    const steps = Math.ceil(length / 8);
    const touched = new Set();
    for (let step = 0; step <= steps; step += 1) {
      at(edge.getPointAtLength(length * step / steps)).forEach((name) => touched.add(name));
    }
    return [...touched];
  });
}"""


@pytest.fixture
def show(open_page, tmp_path):
    def show(report, screen=DESKTOP):
        path = tmp_path / "report.html"
        path.write_text(render(report, "html"), encoding="utf-8")
        return open_page(path, screen=screen)

    return show


def box(page, name):
    return page.locator(".node").filter(has=page.locator(f"text='{name}'"))


def style(locator, name):
    return locator.evaluate(f"element => getComputedStyle(element).{name}")


def listed(page):
    return page.locator("#list button:not([hidden]) span").all_text_contents()


def drawn(page, condition=""):
    return set(page.locator(f".node{condition} .label").all_text_contents())


def lies_within(locator, frame):
    inner = locator.bounding_box()
    left = inner["x"] - frame.get("x", 0)
    top = inner["y"] - frame.get("y", 0)
    fits_across = 0 <= left <= frame["width"] - inner["width"]
    return fits_across and 0 <= top <= frame["height"] - inner["height"]


def middle(locator):
    locator.scroll_into_view_if_needed()
    frame = locator.bounding_box()
    return frame["x"] + frame["width"] / 2, frame["y"] + frame["height"] / 2


def lineage(report, name):
    """Work out a node's ancestors and descendants from the report alone."""
    above = {f"model.shop.{name}"}
    below = set(above)
    for node in reversed(report.nodes):
        if node.id in above:
            above.update(node.parents)
    for node in report.nodes:
        if below.intersection(node.parents):
            below.add(node.id)
    return {node.name for node in report.nodes if node.id in above | below}


def test_it_opens_on_the_failure_and_a_click_explains_another_node(show):
    page = show(samples.typical())
    assert page.inner_text("h1") == "Failed: 2 errors, 1 warning, 1 not checked"
    assert "customers did not build." in page.inner_text("#details")
    box(page, "orders").click()
    details = page.inner_text("#details")
    for words in ("downstream of stg_orders", "column-stale", "order_status", "0.25s", "unique_"):
        assert words in details


def with_errors(report, rules, models):
    findings = [
        samples.finding(name, rule=rule, message=f"{name} breaks {rule} in way {number}. " * 9)
        for rule in rules
        for number, name in enumerate(models)
    ]
    return replace(report, findings=tuple(findings))


@on_both
@pytest.mark.parametrize(
    "report",
    [
        samples.typical(),
        with_errors(compared(), ("test-failed", "contract-break", "lint"), ["orders"]),
        with_errors(compared(), [f"rule-{number}" for number in range(11)], ["orders"]),
        with_errors(
            compared(),
            ("test-failed", "column-removed", "contract-break", "column-stale", "lint"),
            ["orders", "revenue", "customers", "events", "refunds", "segments"],
        ),
    ],
    ids=["typical", "few", "rules", "many"],
)
def test_the_first_screen_has_what_changed_and_every_error(show, screen, report):
    page = show(report, screen)
    assert lies_within(page.locator("h1"), screen)
    assert lies_within(page.locator("#changed p").first, screen)
    assert lies_within(page.locator("#error-index"), screen)
    errors = [finding for finding in report.findings if finding.severity == "error"]
    assert page.locator("#error-index a").count() == len(errors)
    assert all(finding.rule in page.inner_text("#error-index") for finding in errors)
    assert page.evaluate("document.documentElement.scrollWidth") == screen["width"]


@on_both
def test_an_error_leads_to_its_folded_paragraph_and_back(show, screen):
    page = show(with_errors(compared(), ["lint"], [f"m{n}" for n in range(9)]), screen)
    page.click("#error-index .unfold")
    page.press("#error-index a:has-text('m8')", "Enter")
    assert "m8 breaks lint" in page.inner_text(".finding:focus")
    assert lies_within(page.locator(".finding:focus h4"), screen)
    page.go_back()
    page.wait_for_function("() => scrollY === 0")
    assert page.inner_text("#error-index :focus") == "m8"
    page.go_forward()
    page.wait_for_selector(".finding:focus")


def test_one_error_in_many_models_is_one_link(show):
    findings = [samples.finding(name, "status") for name in ("a", "b", "c")]
    page = show(Report("check", findings=(*findings, samples.finding(rule="lint", node=None))))
    assert page.inner_text("h1") == "Failed: 2 errors"
    assert page.locator("#error-index a").all_inner_texts() == ["3 models", "models/orders.yml"]


def test_it_leads_with_the_edit_in_the_terminals_words(show):
    report = compared()
    macro = Edit("changed", "the macro `cents`", "macros/money.sql")
    nodes = [replace(node, edits=(macro,)) if node.changed else node for node in report.nodes]
    nodes.append(model("tidied", edits=(Edit("changed", "tidied", "models/tidied.sql"),)))
    found = {"where": Where("method", ("<coupon>",), 1.0, 0.2), "extent": Extent("values", 1, 4)}
    diffs = [
        replace(each, **found) if each.node.endswith(".orders") else each for each in report.diffs
    ]
    report = replace(report, nodes=tuple(nodes), diffs=tuple(diffs), sample="7 days")
    page = show(report)
    *story, tidied = page.locator("#changed p").all_inner_texts()
    assert story[0] == "You changed the macro cents (macros/money.sql)"
    terminal = render(report, "text").replace("`", "")
    assert all(f" {line}\n" in terminal for line in story)
    assert "all where method is '<coupon>'" in page.inner_text("#changed")
    assert "read by weekly" in page.inner_text("#changed")
    assert tidied.startswith("You changed tidied (models/tidied.sql)")
    assert "All where method is '<coupon>'" in page.inner_text("#data")
    assert page.inner_text("main").startswith("This is a sample: the last 7 days")


def test_each_row_says_why_its_node_was_built(show):
    page = show(samples.typical())
    reasons = dict(zip(listed(page), page.locator("#list em").all_inner_texts(), strict=True))
    assert reasons["stg_orders"] == "its SQL changed"
    assert reasons["orders"] == "downstream of stg_orders"
    assert reasons["stg_customers"] == "needed by customers"


@pytest.mark.parametrize("nodes", [compared().nodes, ()], ids=["graph", "none"])
def test_the_keyboard_copies_the_command(show, nodes):
    command = f"dbt build --select '<b>\"&' m{len(nodes)}"
    deploy = replace(compared().deploy, command=command)
    page = show(Report("check", nodes=nodes, deploy=deploy))
    for _ in range(9):
        if page.locator("#deploy .copy:focus").count() == 0:
            page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.inner_text(":focus") == "Copied"
    page.set_content("<textarea></textarea>")
    page.press("textarea", "ControlOrMeta+v")
    assert page.input_value("textarea") == command


@on_both
def test_the_focus_follows_a_jump_and_back_undoes_each_step(show, screen):
    page = show(compared(), screen)
    first = page.inner_text("#details h2")
    link = page.locator("#data button:text-is('revenue')")
    link.focus()
    top = page.evaluate("scrollY")
    page.keyboard.press("Enter")
    assert page.inner_text("#details:focus h2") == "revenue"
    page.press("#details button.badge", "Enter")
    assert page.inner_text("#details:focus h2") == "orders"
    page.click(".filter.new")
    page.click("#expand")
    for view in ("#explorer:not(.expanded)", ".filter.new[aria-pressed=false]"):
        page.go_back()
        page.wait_for_selector(view)
    for name in ("revenue", first):
        page.go_back()
        page.wait_for_selector(f"#details h2:text-is('{name}')")
    assert page.inner_text(":focus") == "revenue"
    page.wait_for_function("top => scrollY === top", arg=top)
    page.go_forward()
    page.wait_for_selector("#details:focus h2:text-is('revenue')")


def test_the_largest_figure_is_the_size_of_the_change_and_a_missing_sum_says_why(show):
    columns = (
        ColumnDiff("amount", 99, NO_NULLS, -0.054),
        ColumnDiff("salary", 99, NO_NULLS, why_no_sum="the column may be sensitive"),
        ColumnDiff("rank", 99, NO_NULLS, 0.0),
    )
    moved = diff("orders", "differs", (99, 99, 0, 0, 99), columns=columns)
    page = show(replace(compared(), diffs=(moved,)))
    largest = page.eval_on_selector_all(
        "#data *",
        """all => {
          const size = (it) => parseFloat(getComputedStyle(it).fontSize);
          return all.sort((a, b) => size(b) - size(a))[0].textContent;
        }""",
    )
    assert largest == "-5.4%"
    for words in ("no sum, because the column may be sensitive", "same sum"):
        assert words in page.inner_text("#data")


@pytest.mark.parametrize(
    ("rows", "size"),
    [
        ((100, 50, 0, 50, 0), ("-50%", "in the number of rows")),
        ((100, 100, 0, 0, 7), ("7%", "of the rows differ")),
        ((100, 100, 9, 9, None), ("9%", "of the rows differ")),
        ((0, 5, 5, 0, 0), ("100%", "of the rows differ")),
        ((None, 5), ("", "")),
    ],
)
def test_without_a_sum_the_rows_give_the_size(rows, size):
    assert size_of_change(diff("orders", "differs", rows)) == size


def test_each_shortened_list_opens(show):
    names = [f"m{n:02}" for n in range(41)]
    report = Report(
        "check",
        nodes=(
            model("top", result="fail"),
            *(model(name, "top", result="skipped", skipped_for="model.shop.top") for name in names),
        ),
        diffs=tuple(diff(name, "identical") for name in names),
        unchecked=tuple(Unchecked(f"model.shop.u{name}", "data", "no rows") for name in names),
        notices=(f"It edits {listing(f'`<i>{name}`' for name in names)}.",),
    )
    # The action makes its page from the JSON.
    page = show(json_report.parse(render(report, "json")))
    assert "m02and 38 more." in page.inner_text(".notice")
    while page.locator(".unfold:visible").count():
        page.locator(".unfold:visible").first.press("Enter")
    assert not re.search(r"and \d+ more", page.inner_text("body"))
    for part in ("#skips", "#data .identical", "#data .uncompared", ".notice"):
        assert all(name in page.inner_text(part) for name in names)
    assert page.inner_text(".notice").endswith("<i>m39, <i>m40.")


def test_the_columns_that_a_sentence_counts_open(show):
    columns = tuple(ColumnDiff(f"c{n}", 9, NO_NULLS) for n in range(5))
    moved = diff("orders", "differs", (9, 9, 0, 0, 9), columns=columns)
    page = show(Report("check", nodes=(model("orders"),), diffs=(moved,)))
    page.press("#changed button:text-is('2 more columns changed')", "Enter")
    assert page.inner_text("#changed").endswith("; 2 more columns changed: c3, c4")


def test_an_edit_beyond_the_story_is_named_and_what_is_exposed_gets_a_card(show):
    edited = [f"m{n}" for n in range(4)]
    report = Report(
        "check",
        nodes=tuple(map(model, edited)),
        diffs=tuple(diff(name, "differs", (9, 9, 0, 0, 1)) for name in edited),
    )
    assert "You changed m3 (models/m3.sql)" in show(report).inner_text("#changed")
    nodes = (model("top"), *(model(name, "top") for name in (*edited, "revenue")))
    diffs = tuple(diff(node.name, "differs", (9, 9, 0, 0, 1)) for node in nodes)
    page = show(Report("check", nodes=nodes, diffs=diffs, exposures=compared().exposures))
    assert page.locator(".diff h4 button:visible").all_inner_texts() == ["top", "revenue", "m0"]


@on_both
def test_the_expanded_graph_keeps_the_focus_and_back_reopens_it(show, screen):
    page = show(samples.typical(), screen)
    page.press("#expand", "Enter")
    for _ in range(20):
        page.keyboard.press("Tab")
        assert page.locator("body :focus").count() == page.locator("#explorer :focus").count()
    page.keyboard.press("Escape")
    page.focus("#error-index a")
    assert page.locator("#error-index :focus").count() == 1
    page.go_back()
    page.wait_for_selector(".expanded")


def test_failures_come_first_then_data_then_the_deploy_then_the_rest(show):
    report = compared()
    findings = (
        samples.finding("orders", rule="test-failed"),
        samples.finding("orders", rule="data-jump", severity="warning"),
        samples.finding("orders", "status"),
        *report.findings,
    )
    page = show(replace(report, findings=findings))
    sections = ("#failures", "#data", "#risks", "#deploy", "#errors", "#explorer", "#warnings")
    tops = [page.locator(section).bounding_box()["y"] for section in sections]
    assert tops == sorted(tops)
    for words in ("After the merge", "--full-refresh", "analytics.old"):
        assert words in page.inner_text("#deploy")


def test_the_data_is_summed_up_and_each_columns_share_is_drawn(show):
    page = show(compared())
    assert page.inner_text("#data-headline").startswith("Data differs in 2 of 7 models")
    assert "Spared 1 model" in page.inner_text("header")
    amount = page.locator("#data .share", has_text="amount")
    assert amount.inner_text().split("\n") == ["amount", "42% (41 of 97)", "sum +12%"]
    bar, track = (amount.locator(part).bounding_box()["width"] for part in ("rect", "svg"))
    assert bar / track == pytest.approx(41 / 97, abs=0.01)
    # Without a key there is no share to draw.
    assert page.locator("#data .share", has_text="total").locator("svg").count() == 0
    data = page.inner_text("#data")
    for words in (
        "99 → 97 rows, matched by order_id",
        "nulls 0 → 3",
        "sum -3.1%",
        "The key day is not unique",
        "channel added",
        "loaded_at is left out, because it reads the clock",
        "events: neither side has any rows",
        "refunds (7 rows)",
        "4 more builds; 1.0 GiB",
    ):
        assert words in data
    assert "read by weekly (dashboard, Finance)" in page.inner_text("#changed")
    assert "mailing" not in page.inner_text("#changed")
    page.click("#data button:text-is('revenue')")
    assert page.inner_text("#details h2") == "revenue"


@pytest.mark.parametrize(
    ("part", "whole", "percentage"),
    [(0, 9, "0%"), (1, 10**6, "<1%"), (999, 1000, ">99%"), (9, 9, "100%"), (0, 0, "0%")],
)
def test_a_share_is_never_rounded_to_none_or_all(part, whole, percentage):
    share = Share("amount", part, whole)
    assert share.percentage == percentage
    assert (share.width >= 1) == (part > 0)


@pytest.mark.parametrize("report", [samples.typical(), compared()], ids=["results", "data"])
def test_each_state_has_its_own_mark_and_colours(show, report):
    page = show(report)
    marks = page.locator(".node .mark").all_text_contents()
    assert len(set(marks)) == len({vertex.state for vertex in vertices(report)})
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours = page.eval_on_selector_all(
            ".node .body", "all => all.map(getComputedStyle).map(body => body.fill + body.stroke)"
        )
        assert len(set(colours)) == len(set(marks))
        red = int(style(page.locator("body"), "backgroundColor")[4:].split(",")[0])
        assert (red < 128) == (scheme == "dark")


def test_an_error_does_not_hide_that_the_data_differs(show):
    page = show(replace(compared(), findings=(samples.finding("orders", "status"),)))
    assert box(page, "orders").locator("text").all_text_contents() == ["!", "orders", "≠"]
    page.click(".filter.differs")
    assert listed(page) == ["orders", "revenue"]


@on_both
def test_no_edge_passes_behind_a_box_that_it_does_not_join(show, screen):
    report = tangled()
    names = {node.id: node.name for node in report.nodes}
    edges = [[names[parent], node.name] for node in report.nodes for parent in node.parents]
    assert (len(names), len(edges)) == (121, 192)
    page = show(report, screen)
    for scope in ("focus", "lineage", "all"):
        page.select_option("#scope", scope)
        boxes = drawn(page)
        expected = [edge for edge in edges if boxes.issuperset(edge)]
        assert sorted(page.evaluate(TRACE_EDGES)) == sorted(expected)
    assert len(boxes) == 121
    frames = page.eval_on_selector_all(
        ".node .body", "all => all.map(body => body.getBoundingClientRect().toJSON())"
    )
    for a, b in itertools.combinations(frames, 2):
        is_beside = a["right"] < b["left"] or b["right"] < a["left"]
        assert is_beside or a["bottom"] < b["top"] or b["bottom"] < a["top"]


@pytest.mark.parametrize(("screen", "models"), [(PHONE, 121), (DESKTOP, 2000)])
def test_a_large_graph_opens_on_what_failed(show, screen, models):
    page = show(tangled(models, edges=models * 8 // 5), screen)
    assert {"stg_sales_0", "stg_sales_20"} <= drawn(page)
    assert len(drawn(page)) < 25
    assert lies_within(box(page, "stg_sales_20"), page.locator("#canvas").bounding_box())
    page.select_option("#scope", "all")
    assert page.locator(".node").count() == models


def test_the_focus_is_what_differs_with_its_cause_and_its_readers():
    nodes = (
        model("raw", action="parent"),
        model("edited", "raw", changed=True),
        model("between", "edited"),
        model("aside", "edited"),
        model("different", "between", "raw"),
        model("reader", "different"),
        model("further", "reader"),
    )
    graph = vertices(Report("check", nodes=nodes, diffs=(diff("different", "differs"),)))
    names = {graph[index].node.name for index in in_focus(graph)}
    assert names == {"edited", "between", "different", "reader"}
    graph = vertices(Report("check", nodes=nodes))
    assert {graph[index].node.name for index in in_focus(graph)} == {"edited", "between", "aside"}


def test_a_long_chain_is_drawn(show):
    chain = [model(f"m{n}", f"m{n - 1}", "m0") for n in range(1, 500)]
    sink = model("sink", *(node.name for node in chain))
    page = show(Report("check", nodes=(model("m0"), *chain, sink)))
    page.select_option("#scope", "all")
    assert page.locator(".node").count() == 501


@on_both
def test_search_looks_everywhere_and_shows_what_it_finds(show, screen):
    report = tangled()
    page = show(report, screen)
    page.click(".filter.failed")
    assert listed(page) == ["stg_sales_20"]
    page.select_option("#scope", "all")
    page.fill("#search", "FCT_sales_119")
    assert listed(page) == ["fct_sales_119"]
    assert page.locator(".filter[aria-pressed=true]").count() == 0
    assert lies_within(box(page, "fct_sales_119"), page.locator("#canvas").bounding_box())
    assert drawn(page, ":not(.dimmed)") == lineage(report, "fct_sales_119")
    page.fill("#search", r"models\team_3\fct_sales_115.sql:14")
    assert listed(page) == ["fct_sales_115"]
    page.fill("#search", "stg_sales_2")
    page.press("#search", "Enter")
    assert page.inner_text("#details h2") == "stg_sales_2"
    assert lies_within(page.locator("#details h2"), screen)
    assert page.is_hidden("#no-match")
    page.fill("#search", "nowhere")
    assert page.is_visible("#no-match")


@on_both
def test_back_returns_to_the_same_view(show, screen):
    report = tangled()
    page = show(report, screen)
    page.fill("#search", "fct_sales_119")
    page.goto("about:blank")
    page.go_back()
    assert page.input_value("#search") == "fct_sales_119"
    assert listed(page) == ["fct_sales_119"]
    assert page.input_value("#scope") == "lineage"
    assert drawn(page) == lineage(report, "fct_sales_119")
    assert page.inner_text("#details h2") == "fct_sales_119"


@on_both
def test_a_drag_pans_and_only_a_click_selects(show, screen):
    page = show(tangled(), screen)
    page.select_option("#scope", "all")
    node = box(page, "int_sales_60")
    node.evaluate("it => it.scrollIntoView({block: 'center', inline: 'center'})")
    x, y = middle(node)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x - 40, y - 20, steps=4)
    page.mouse.up()
    assert middle(node) == pytest.approx((x - 40, y - 20), abs=1)
    assert page.inner_text("#details h2") == "stg_sales_20"
    node.click()
    assert page.inner_text("#details h2") == "int_sales_60"
    assert lies_within(page.locator("#details h2"), screen)


@on_both
def test_the_graph_leaves_scrolling_to_the_page(show, screen):
    waivers = samples.typical().waivers * 20
    page = show(replace(tangled(), waivers=waivers), screen)
    page.select_option("#scope", "all")
    canvas = page.locator("#canvas")
    x, y = middle(canvas)
    page_top, graph_top = page.evaluate("scrollY"), canvas.evaluate("it => it.scrollTop")
    if screen == PHONE:
        swipe(page, x, y, up=100)
    else:
        page.mouse.move(x, y)
        page.mouse.wheel(0, 100)
    page.wait_for_function("top => scrollY > top + 50", arg=page_top)
    assert canvas.evaluate("it => it.scrollTop") == pytest.approx(graph_top, abs=25)


def swipe(page, x, y, up):
    device = page.context.new_cdp_session(page)
    device.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    for step in range(11):
        finger = {"x": x, "y": y - up * step / 10}
        kind = "touchMove" if step else "touchStart"
        device.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [finger]})
    device.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    device.send("Emulation.setTouchEmulationEnabled", {"enabled": False})


def test_on_a_phone_a_tap_brings_the_details_into_view(show):
    page = show(compared(), PHONE)
    page.click("#more-rows")
    page.click("#list button:has-text('segments')")
    assert page.inner_text("#details h2") == "segments"
    assert lies_within(page.locator("#details h2"), PHONE)
    page.click("#expand")
    page.keyboard.press("Escape")
    assert lies_within(page.locator("#canvas"), PHONE)
    page.click("#expand")
    assert page.locator("#canvas").bounding_box()["height"] > 400
    box(page, "customers").click()
    assert page.inner_text("#details h2") == "customers"
    assert lies_within(page.locator("#details h2"), PHONE)


def test_skipped_models_follow_their_failure():
    nodes = (
        model("first", result="fail"),
        model("tested"),
        samples.data_test("unique_tested", "tested", result="fail"),
        model("undocumented"),
        model("after_tested", "tested", result="skipped", skipped_for="test.shop.unique_tested"),
        model("after_first", "first", result="skipped", skipped_for="model.shop.first"),
    )
    findings = tuple(samples.finding(name) for name in ("undocumented", "tested", "after_first"))
    graph = by_urgency(vertices(Report("check", nodes=nodes, findings=findings)))
    names = [vertex.node.name for vertex in graph]
    assert names == ["first", "after_first", "tested", "after_tested", "undocumented"]


@on_both
def test_the_list_is_one_tab_stop_and_says_why_a_model_was_skipped(show, screen):
    page = show(tangled(), screen)
    assert "Skipped 7 models, because stg_sales_20 failed" in page.inner_text("#skips")
    page.press("#search", "Tab")
    assert page.inner_text(":focus span") == "stg_sales_20"
    for _ in range(6):
        page.keyboard.press("ArrowDown")
    assert page.inner_text(":focus span") == listed(page)[6]
    assert page.inner_text(":focus small") == "for stg_sales_20"
    assert "Skipped, because stg_sales_20 failed." in page.inner_text("#details")
    page.keyboard.press("Tab")
    assert page.locator("#list :focus").count() == 0
    assert "Not run" not in page.content()


@on_both
def test_users_text_stays_text(show, screen):
    text = samples.AWKWARD
    report = samples.awkward()
    awkward_diff = diff(
        text,
        "differs",
        key=(text,),
        columns=(ColumnDiff(text, 1, NO_NULLS),),
        ignored=(IgnoredColumn(text, text),),
        hints=(text,),
    )
    skipped = model("late", text, result="skipped", skipped_for=awkward_diff.node)
    deploy = replace(report.deploy, full_refresh=(awkward_diff.node,))
    report = replace(report, nodes=(*report.nodes, skipped), diffs=(awkward_diff,), deploy=deploy)
    page = show(report, screen)
    assert page.locator("img").count() == 0
    assert page.locator("script").count() == 1
    for part in ("#details h2", "#data .share.column", "#deploy"):
        assert "</script><img src=x onerror=alert(1)>" in page.inner_text(part)
    assert page.evaluate("document.documentElement.scrollWidth") == screen["width"]


def test_a_run_that_stopped_says_why(show):
    page = show(Report("check", error=RunError("The warehouse is down.", "Start it.")))
    assert page.inner_text("h1") == "Could not finish"
    assert "The warehouse is down." in page.inner_text("main")
