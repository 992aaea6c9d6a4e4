"""Linting and formatting, with plain Jinja in place of dbt's."""

import stat

import jinja2
import pytest

from ciguard.lint.config import Styles
from ciguard.lint.formatting import format_file
from ciguard.lint.templating import render_nodes
from ciguard.lint.violations import lint_nodes
from ciguard.model.errors import CiguardError, RenderError
from ciguard.model.project import Node

PATH = "dbt/models/marts/orders.sql"
NODE = Node("model.shop.orders", "model", "orders", "shop", PATH)
SLOPPY = "select\n    a+b as c\nFROM {{ ref('t') }}\n"
TIDY = "select\n    a + b as c\nfrom {{ ref('t') }}\n"
ONLY_SPACING = "[sqlfluff]\nrules = LT01\n"


def render_for(node_id):
    def render(template):
        environment = jinja2.Environment(keep_trailing_newline=True)
        try:
            return environment.from_string(template).render(
                ref=str, config=lambda **_: "", is_incremental=lambda: False, this="orders"
            )
        except jinja2.UndefinedError as error:
            raise RenderError(str(error)) from error

    return render


def write(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content if isinstance(content, bytes) else content.encode())


def lint(root, sql, settings=None, base=None, adapter="duckdb"):
    write(root, {PATH: sql, **(settings or {})})
    learned = lint_nodes([NODE], render_for, Styles(root, root / "dbt", adapter), lambda _: base)
    return learned.lint, learned.unchecked


def found(*args, **kwargs):
    violations, unchecked = lint(*args, **kwargs)
    assert unchecked == []
    return [(each.line, each.code) for each in violations]


def tidy(root, sql, settings=None, base=None):
    write(root, {PATH: sql, **(settings or {})})
    (source,), _ = render_nodes([NODE], render_for, Styles(root, root / "dbt", "duckdb"))
    changed = format_file(source, root, "duckdb", "closed", base)
    result = (root / PATH).read_bytes().decode()
    assert changed == (result != sql)
    return result


@pytest.mark.parametrize(
    "sql", [SLOPPY, SLOPPY.replace("\n", "\r\n"), "\ufeff" + SLOPPY], ids=["plain", "crlf", "bom"]
)
def test_findings_point_at_the_source_line(tmp_path, sql):
    assert found(tmp_path, sql) == [(2, "LT01"), (2, "LT01"), (3, "CP01")]


def test_a_line_in_a_loop_is_found_once(tmp_path):
    sql = (
        "select\n"
        "    {% for payment_method in ['credit_card', 'coupon', 'bank_transfer', 'gift_card'] -%}\n"
        "        coalesce(sum(amount) filter (where payment_method = '{{ payment_method }}'), 0)"
        " as {{ payment_method }}_amount,\n"
        "        {% endfor -%}\n"
        "    id\n"
        "from t\n"
    )

    lines = found(tmp_path, sql, {".sqlfluff": "[sqlfluff]\nrules = LT05\n"})

    assert lines == [(2, "LT05"), (3, "LT05")]


def test_the_defaults_accept_what_dbt_projects_do(tmp_path):
    sql = (
        "{{ config(materialized='table') }}\n\n"
        "with source as (\n\n    select * from {{ ref('t') }}\n\n)\n\n"
        f"select\n    upper(name) as name\n    , CustomerID\n    , date -- {'long ' * 30}line\n"
        "from source\njoin other using (id)\n"
    )
    assert found(tmp_path, sql) == []


@pytest.mark.parametrize(
    "settings",
    [
        {".sqlfluff": ONLY_SPACING},
        {"dbt/.sqlfluff": "\ufeff" + ONLY_SPACING.replace("\n", "\r\n")},
        {"dbt/setup.cfg": ONLY_SPACING},
        {"pyproject.toml": '[tool.sqlfluff.core]\nrules = ["LT01"]\n'},
        {".sqlfluff": "[sqlfluff]\nrules = CP01\n", "dbt/models/marts/.sqlfluff": ONLY_SPACING},
        {".sqlfluff": ONLY_SPACING + "templater = dbt-cloud\n"},
        {".sqlfluff": ONLY_SPACING + "templater = raw\n", "tox.ini": "not [ini"},
    ],
)
def test_the_projects_settings_apply(tmp_path, settings):
    violations, _ = lint(tmp_path, SLOPPY, settings)
    assert {(each.code, each.configured) for each in violations} == {("LT01", True)}


def test_a_pyproject_without_sqlfluff_is_no_setting(tmp_path):
    violations, _ = lint(tmp_path, SLOPPY, {"pyproject.toml": "[tool.ruff]\n"})
    assert {each.configured for each in violations} == {False}


@pytest.mark.parametrize(
    "settings",
    [
        {".sqlfluffignore": "marts/\n"},
        {"dbt/.sqlfluffignore": "\ufeffmodels/marts/*.sql\r\n"},
        {"dbt/.sqlfluff": "[sqlfluff]\nignore_paths = seeds,models/marts\n"},
        {"pyproject.toml": '[tool.sqlfluff.core]\nignore_paths = ["orders.sql"]\n'},
    ],
)
def test_ignored_files(tmp_path, settings):
    assert found(tmp_path, SLOPPY, settings) == []


def test_noqa_and_directives(tmp_path):
    sql = "-- sqlfluff:exclude_rules:CP01\n-- sqlfluff:templater:none\n" + SLOPPY
    assert found(tmp_path, sql.replace("as c", "as c -- noqa: LT01")) == []


def test_rules_listed_as_warnings(tmp_path):
    violations, _ = lint(
        tmp_path, SLOPPY, {".sqlfluff": "[sqlfluff]\nrules = core\nwarnings = CP01\n"}
    )
    assert {(each.code, each.warning) for each in violations} == {("LT01", False), ("CP01", True)}


def test_the_dialect_is_the_adapters_unless_it_is_set(tmp_path):
    sql = "select * except (a) from `my-project.data.t`\n"
    assert found(tmp_path, sql, adapter="bigquery") == []
    settings = {".sqlfluff": "[sqlfluff]\ndialect = postgres\n"}
    assert (1, "PRS") in found(tmp_path, sql, settings, adapter="bigquery")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (".sqlfluff", "dialect = duckdb\n", "no section headers"),
        (".sqlfluff", "[sqlfluff]\ndialect = duck\n", "duck"),
        (".sqlfluff", "[sqlfluff]\nmax_line_length = long\n", "max_line_length"),
        (".sqlfluff", "[sqlfluff]\nmax_parse_depth = deep\n", "max_parse_depth"),
        (".sqlfluff", "[sqlfluff:rules:aliasing.table]\naliasing = maybe\n", "maybe"),
        (".sqlfluff", "[sqlfluff:indentation]\ntab_space_size = four\n", "tab_space_size"),
        (".sqlfluff", "[sqlfluff]\n".encode("utf-16"), "utf-8"),
        ("pyproject.toml", "[tool.sqlfluff.core\n", "line 1"),
    ],
)
def test_bad_settings_name_the_file_and_the_cause(tmp_path, name, content, cause):
    with pytest.raises(CiguardError, match=f"settings in {name} .*{cause}"):
        lint(tmp_path, SLOPPY, {name: content})


@pytest.mark.parametrize(
    ("sql", "settings", "reason"),
    [
        ("select {{ missing() }}\n", None, "'missing' is undefined"),
        ("select 1\n" + "-- padding\n" * 2000, None, "large_file_skip_byte_limit"),
        ("select {% if %}\n", None, "cannot read it"),
        (b"select '\xe9'\n", None, "utf-8"),
        (TIDY, {".sqlfluff": "[sqlfluff]\nrules = LT0l\n"}, "unknown rule LT0l"),
    ],
    ids=["render", "size", "jinja", "encoding", "rule"],
)
def test_what_was_not_linted_is_listed(tmp_path, sql, settings, reason):
    violations, (unchecked,) = lint(tmp_path, sql, settings)
    assert violations == []
    assert unchecked.check == "lint" and reason in unchecked.reason


def test_an_empty_file(tmp_path):
    assert found(tmp_path, "") == []
    assert tidy(tmp_path, "") == ""


def test_a_finding_is_old_if_its_line_is_unchanged(tmp_path):
    base = "select\r\n    a+b as c\r\nfrom t\r\n"
    violations, _ = lint(tmp_path, "select\n    a-b as d,\n    a+b as c\nfrom t\n", base=base)
    assert {(each.line, each.old) for each in violations} == {(2, False), (3, True)}


def test_formatting_does_not_make_old_findings_new(tmp_path):
    sql = "select\n    a + b,\n    a - b,\n    c\nfrom t\n"
    violations, _ = lint(tmp_path, sql, base="SELECT a+b, c FROM t")
    assert [(each.line, each.code, each.old) for each in violations] == [
        (2, "AL03", True),
        (3, "AL03", False),
    ]


def test_many_files_are_linted_in_other_processes_with_the_same_findings(tmp_path):
    nodes = [Node(f"model.shop.m{n}", "model", f"m{n}", "shop", f"m{n}.sql") for n in range(40)]
    write(tmp_path, {node.path: SLOPPY for node in nodes})

    def lint_all(some):
        return lint_nodes(
            some, render_for, Styles(tmp_path, tmp_path, "duckdb"), lambda _: None
        ).lint

    assert lint_all(nodes) == lint_all(nodes[:20]) + lint_all(nodes[20:]) != []


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        (SLOPPY, TIDY),
        (TIDY, TIDY),
        ("\ufeff" + SLOPPY.replace("\n", "\r\n"), "\ufeff" + TIDY.replace("\n", "\r\n")),
        (
            "select\na,   \n      b\n  from {{ref('t')}}",
            "select\n    a,\n    b\nfrom {{ ref('t') }}\n",
        ),
        (
            "select\n    CASE WHEN a IS NOT null THEN 1 END AS x,\n"
            "    sum(b) OVER (PARTITION BY c ORDER BY d DESC) AS y\n"
            "FROM t\nLEFT JOIN u ON t.a=u.a AND t.b>=2*u.b\nGROUP BY 1\n",
            "select\n    case when a is not null then 1 end as x,\n"
            "    sum(b) over (partition by c order by d desc) as y\n"
            "from t\nleft join u on t.a = u.a and t.b >= 2 * u.b\ngroup by 1\n",
        ),
        (
            "{% snapshot s %}\n    select a+b as c FROM t\n{% endsnapshot %}\n",
            "{% snapshot s %}\n    select a + b as c from t\n{% endsnapshot %}\n",
        ),
    ],
    ids=["sloppy", "tidy", "windows", "indentation", "keywords", "snapshot"],
)
def test_format(tmp_path, sql, expected):
    assert tidy(tmp_path, sql) == expected


@pytest.mark.parametrize(
    ("base", "old", "new", "expected"),
    [
        ("select\n    a+b as c,\n    d\nFROM t", "d\n", "d+1 AS e\n", "d + 1 as e\n"),
        ("select\r\n    a+b as c,\n    d\r\nfrom t\r\n", " d\r", " d+1 as e\r", " d + 1 as e\r"),
        ("select\n  a,\n  b\nfrom t\n", "  b\n", "  b,  c+1 as d\n", "  b,\n  c + 1 as d\n"),
        ("select\n    a,\n    b\nFROM t\n", "    b\n", "    b,\n  c\n", "    b,\n    c\n"),
        ("select a\n\n\n\nfrom t\n", "t\n", "t\nwhere a>1\n\n\n", "t\nwhere a > 1\n"),
        ("select\n    a\n    , b\nfrom t\n", ", b\n", ", b\n    , c\n", ", b\n    , c\n"),
        (
            "with\n    x as (\n        select\n            1 as a,\n            2 as b\n    )\n"
            "select a from x\n",
            "2 as b",
            "3  as b",
            "3 as b",
        ),
    ],
    ids=["spacing", "endings", "old indent", "new indent", "blank lines", "old commas", "cte"],
)
def test_format_changes_only_the_touched_lines(tmp_path, base, old, new, expected):
    settings = {".sqlfluff": "[sqlfluff]\nrules = layout, CP01\n"}
    result = tidy(tmp_path, base.replace(old, new), settings, base)
    assert result == base.replace(old, expected)
    violations, _ = lint(tmp_path, result, base=base)
    assert {violation.old for violation in violations} == {True}


def test_a_new_fault_that_format_cannot_reach_is_to_be_mended_by_hand(tmp_path):
    base = "select\n    a,\n    b\nfrom t\n"
    sql = base.replace("b\n", "b\n    , c\n")
    assert tidy(tmp_path, sql, {".sqlfluff": "[sqlfluff]\nrules = layout\n"}, base) == sql
    (violation,), _ = lint(tmp_path, sql, base=base)
    assert (violation.code, violation.old, violation.formattable) == ("LT04", False, False)


@pytest.mark.parametrize(
    ("files", "codes"),
    [
        ({"pyproject.toml": "\ufeff[tool.sqlfmt]\r\nline_length = 99\r\n"}, set()),
        ({".pre-commit-config.yaml": "repos:\n- hooks:\n  - id: sqlfmt\n"}, set()),
        ({"dbt/requirements-dev.txt": "shandy-sqlfmt==0.21\n"}, set()),
        ({"requirements.txt": "# shandy-sqlfmt\n"}, {"LT01", "CP01"}),
    ],
)
def test_beside_sqlfmt_the_defaults_have_no_layout_rules(tmp_path, files, codes):
    assert {code for _, code in found(tmp_path, SLOPPY, files)} == codes


def test_format_leaves_the_fixes_that_can_break_a_model(tmp_path):
    sql = (
        "select\n    a + 1 as b,\n    userName,\n    c = null as d\nfrom t as events\n"
        "{% if is_incremental() %}\n    where events.a > 1\n{% endif %}\n"
    )
    assert tidy(tmp_path, sql, {".sqlfluff": "[sqlfluff]\nrules = all\n"}) == sql


def test_format_keeps_the_harmless_fixes_where_one_is_not(tmp_path):
    # Giving the string the file's usual line ending would change its value.
    sql = "select\r\n    a+b as c,\r\n    'x\ny' as d\r\nFROM t\r\n"
    assert tidy(tmp_path, sql) == "select\r\n    a + b as c,\r\n    'x\ny' as d\r\nfrom t\r\n"


def test_format_leaves_sql_that_does_not_parse(tmp_path):
    assert tidy(tmp_path, "select a+b FROM (t\n") == "select a+b FROM (t\n"


def test_format_keeps_the_files_mode_and_leaves_nothing_behind(tmp_path):
    write(tmp_path, {PATH: SLOPPY})
    (tmp_path / PATH).chmod(0o750)
    assert tidy(tmp_path, SLOPPY) == TIDY
    assert stat.S_IMODE((tmp_path / PATH).stat().st_mode) == 0o750
    assert [each.name for each in (tmp_path / PATH).parent.iterdir()] == ["orders.sql"]


def test_format_spares_an_edit_saved_in_the_meantime(tmp_path):
    write(tmp_path, {PATH: SLOPPY})
    (source,), _ = render_nodes([NODE], render_for, Styles(tmp_path, tmp_path / "dbt", "duckdb"))
    write(tmp_path, {PATH: "select 2\n"})
    assert not format_file(source, tmp_path, "duckdb", "closed")
    assert (tmp_path / PATH).read_text() == "select 2\n"
