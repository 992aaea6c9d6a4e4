"""Generated queries and edits, with DuckDB as the judge of what is the same."""

import random
from collections import defaultdict

import duckdb
import jinja2
import pytest

from ciguard.canonical import sql_columns
from ciguard.selection.planner import make_plan
from tests.selection.projects import model, project

TABLE = (
    "create table t as select * from (values (1, 2, 'x y'), (3, -4, 'X')) as v (a, b, \"First\")"
)
MACROS = {"plain": "a + 1", "noted": "b -- checked", "quote": "'", "minus": "-1"}
# In capitals are the words whose case is free; `~` is a gap that may be left out.
VALUES = [
    "a ~ + ~ b",
    "a ~ * ~ ( ~ b ~ - ~ 1 ~ )",
    "COALESCE ~ ( ~ a ~ , ~ 0 ~ )",
    "CASE WHEN a ~ > ~ 1 THEN ~ 'x--y' ELSE ~ 'X/*y*/' ~ END",
    "first ~ || ~ 'z'",
    "SUM ~ ( ~ b ~ ) ~ OVER ~ ( ~ PARTITION BY a ORDER BY b DESC ~ )",
    "a IS NOT NULL",
    "{{plain()}}",
    "{%if(true)%} a {%else%} b {%endif%}",
]
TRAPS = [
    *("'x y'", "'x' 'y'", "'x''y'", "$$x y$$", "e'x\\' y'", "1e+2", "a - - b", "a < = b", "a<-1"),
    *("first", "{{noted()}} + 1", "{{quote()}}x y{{quote()}}", "a - {{minus()}}", "{end: 1}"),
    *("a {%if(true)%} - {%endif%} - b", "1 {%if(false)%} + 1 {%endif%} 0", "a /* x */ * b"),
    *("a -- x + b", "cast(a as text)", "date '2024-01-02'", "a::double", "null", "true"),
]
ALIASES = ["", "as c", "as date", "as end", "day", 'as "A b"', "as {{'c'}}in"]
GAPS = [" ", "  ", "\n", "\r\n\t", " -- it's a note\n", " /* 'note' */ ", " {# note #}"]


def fingerprint(code):
    return make_plan(project([model("m", code)], MACROS), None).fingerprints["model.p.m"]


@pytest.fixture(scope="module")
def run():
    connection = duckdb.connect(config={"threads": 1})
    connection.execute(TABLE)
    macros = {name: lambda text=text: text for name, text in MACROS.items()}
    environment = jinja2.Environment()

    def result(code):
        try:
            rows = connection.execute(environment.from_string(code).render(macros))
        except duckdb.Error:
            return "error"
        return repr(([each[:2] for each in rows.description], sorted(rows.fetchall(), key=repr)))

    return result


def lay_out(words, rng):
    parts = []
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if word != "~":
            parts.append(rng.choice([word, word.lower(), word.title()]) if word.isupper() else word)
            parts.append(rng.choice(["", *GAPS] if following == "~" else GAPS))
    return "".join(parts)


def test_an_inert_edit_keeps_the_fingerprint(run):
    rng = random.Random(1)
    for _ in range(150):
        items = [f"{value} AS c{n}" for n, value in enumerate(rng.sample(VALUES, 3))]
        words = f"SELECT {' ~ , ~ '.join(items)} FROM t WHERE b ~ <> ~ 0 ORDER BY 1".split()
        first, second = lay_out(words, rng), lay_out(words, rng)
        assert run(first) == run(second) != "error", (first, second)
        assert fingerprint(first) == fingerprint(second), (first, second)


def disturb(code, rng):
    """Change gaps and letter case anywhere but inside a tag, with no regard for meaning."""
    parts = []
    inside = False
    for index, character in enumerate(code):
        was_inside = inside
        inside = code.startswith(("{{", "{%"), index) or (
            inside and code[index - 2 : index] not in ("}}", "%}")
        )
        if character == " " and not inside and rng.random() < 0.25:
            character = rng.choice(["", *GAPS])
        elif not (inside and was_inside) and not code[index - 1].isalpha() and rng.random() < 0.04:
            character = rng.choice([f" {character}", character.upper()])
        parts.append(character)
    return "".join(parts)


def test_queries_with_one_fingerprint_give_the_same_columns_and_rows(run):
    rng = random.Random(2)
    compared = 0
    for value in [*TRAPS, *(each.replace(" ~", "").lower() for each in VALUES)]:
        for alias in rng.sample(ALIASES, 3):
            groups = defaultdict(set)
            for _ in range(25):
                code = disturb(f"select {value} {alias} , b from t", rng)
                groups[fingerprint(code)].add(code)
            for group in (each for each in groups.values() if len(each) > 1):
                compared += len(group)
                assert len(set(map(run, group))) == 1, group
    assert compared > 500


def test_the_case_of_a_folded_word_never_reaches_a_column_name(run):
    words = sql_columns._RESERVED | sql_columns._FUNCTIONS | sql_columns._TYPES
    words |= sql_columns._DATE_PARTS | sql_columns._TODAY | {"between", "over"}
    shapes = [
        *(
            "{}",
            "1 {}",
            "abs(a) {}",
            "{}(a)",
            "{}(a, b)",
            "{}(first)",
            "{}() over ()",
            "a::{}",
            "null::{}",
        ),
        *("cast(null as {})", "{} '2024-01-02'", "interval 1 {}", "1 from t as x({}) --"),
        *("extract({} from date '2024-01-02')", "date '2024-01-02' < {}"),
    ]
    leaks = []
    for word in sorted(words - {"now"}):
        for shape in shapes:
            pair = [f"select {shape.format(each)} from t" for each in (word, word.upper())]
            if fingerprint(pair[0]) == fingerprint(pair[1]) and run(pair[0]) != run(pair[1]):
                leaks.append(pair[1])
    assert leaks == []
