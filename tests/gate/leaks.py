"""A project whose rows hold marked values, and many ways to fail on them."""

import random
import re
from dataclasses import dataclass

from tests.gate.projects import properties

AWKWARD = [
    *(
        "'",
        '"',
        "''",
        '""',
        "`",
        "\\",
        "\n",
        "\r\n",
        "\t",
        " ",
        ", ",
        "(",
        ")",
        "]",
        "%s",
        "é",
        "ß",
    ),
    *("漢", ": ", "\n^\n", "\nLINE 1: ", "\nDETAIL:  ", "\nBinder Error: ", '\nDid you mean "'),
    *("' to INT32", '" does not exist', "\nValueError: ", " -- ", "{{ "),
]
TABLE = "{{ config(materialized='table') }}\n"
FIRST = (
    "{% set value = run_query('select note, n, day from raw.people order by id')"
    ".rows[0] if execute else [1, 1, 1] %}\n"
)
PRINTS = """{% if execute %}{% set rows = run_query('select word, n from raw.people') %}
{% do rows.print_table() %}{% do rows.print_csv() %}{% do rows.print_json() %}
{% do rows.print_html() %}{% do rows.to_csv('/dev/stderr') %}
{% do print(rows[0][0]) %}{% do log(rows[0][0], info=true) %}{% do exceptions.warn(rows[0][0]) %}
{% endif %}"""


@dataclass(frozen=True)
class People:
    """The rows of raw.people, and the marks that give them away."""

    rows: list[tuple]
    marks: list[str]

    @classmethod
    def invent(cls, seed):
        chance = random.Random(seed)
        marks, rows = [], []

        def mark():
            marks.append("Zq" + "".join(chance.choices("bcdfghjkmnpvwx", k=6)))
            return marks[-1]

        def text():
            awkward = ["'", '"', "\n", "é", *chance.sample(AWKWARD, 5)]
            chance.shuffle(awkward)
            return "".join(mark() + piece for piece in awkward) + mark()

        note, word, number = text(), mark(), chance.randrange(10**8, 10**9)
        day = (
            f"{chance.randrange(1911, 1969)}-{chance.randrange(10, 13)}-{chance.randrange(13, 29)}"
        )
        rows = [(1, note, word, number, day), (2, note, word, number, day)]
        rows.append((3, text(), mark(), number, day))
        return cls(rows, [*marks, str(number), f"{number:,}", day])

    def sql(self):
        values = ", ".join(f"({', '.join(map(literal, row))})" for row in self.rows)
        return (
            "create schema raw; create table raw.people "
            "(id int, note text, word text, n int, day date, untold int); "
            f"insert into raw.people (id, note, word, n, day) values {values}"
        )

    def csv(self):
        lines = [f'{row[0]},"{row[1].replace(chr(34), chr(34) * 2)}"' for row in self.rows]
        return "\n".join(["id,note", *lines, ""])

    def found_in(self, text):
        """Also what is left of a mark that was cut, or had its case changed."""
        pieces = [mark[:6] if mark.startswith("Zq") else mark for mark in self.marks]
        return [piece for piece in pieces if re.search(re.escape(piece), text, re.IGNORECASE)]


def visits(people):
    """SQL for raw.visits. Each of its first columns sets a third of the rows apart."""
    word, other = people.rows[0][2], people.rows[2][2]
    return f"""create table raw.visits as select n as id, n as amount,
        case when n % 3 = 0 then '{word}' else '{other}' end as word,
        case when n % 3 = 0 then date '{people.rows[0][4]}' else date '2024-01-01' end as day,
        case when n % 3 = 0 then 'coupon' else 'card' end as method
        from generate_series(1, 60) as numbers (n)"""


def explained_files(is_head):
    """Models in which a third of the rows change, and one column tells which."""
    amount = f"case when id % 3 = 0 then {int(is_head)} else amount end as amount"
    fetched = "run_query('select word from raw.visits where id = 3').rows[0][0] if execute"
    queries = {
        "unwritten": f"select id, word, {amount} from raw.visits",
        "dated": f"select id, day, {amount} from raw.visits",
        "compiled": f"select id, word, {amount} from raw.visits where '{{{{ {fetched} }}}}' <> ''",
        "renamed": f"select id, {'upper' if is_head else 'lower'}(word) as word from raw.visits",
        "pivoted": f"pivot (select id, word, {amount} from raw.visits) on word using count(*)",
        "written": f"select id, method, {amount} from raw.visits where 'coupon' > ''",
    }
    queries["marked"] = queries["written"]
    key = "{{ config(materialized='table', meta={'ciguard': {'diff': {'key': 'id'}}}) }}\n"
    files = {f"models/{name}.sql": f"{key}{sql}\n" for name, sql in queries.items()}
    marked = {"name": "method", "config": {"meta": {"sensitive": True}}}
    return files | {"models/marked.yml": properties({"name": "marked", "columns": [marked]})}


def literal(value):
    return "'" + str(value).replace("'", "''") + "'"


def selecting(expression):
    return f"{TABLE}select {expression} as x from raw.people\n"


def hooked(hook):
    return f'{{{{ config(materialized="table", post_hook="{hook}") }}}}\nselect 1 as x\n'


def python(*lines):
    head = ["def model(dbt, session):", "rows = session.sql('from raw.people')"]
    return "\n    ".join([*head, "note = rows.fetchall()[0][1]", *lines, "return rows"]) + "\n"


def contract(name, **constraints):
    types = {"note": "text", "n": "int", "day": "date", "untold": "int"}
    columns = [
        {"name": column, "data_type": kind, "constraints": constraints.get(column, [])}
        for column, kind in types.items()
    ]
    return {"name": name, "config": {"contract": {"enforced": True}}, "columns": columns}


CONTRACTS = [
    contract("null_row", untold=[{"type": "not_null"}]),
    contract("same_key", note=[{"type": "unique"}]),
    contract("same_day", day=[{"type": "primary_key"}]),
    contract("checked", n=[{"type": "check", "expression": "n < 0"}]),
]
# Each of these models fails on both databases.
MODELS = {
    "to_int": selecting("note::int"),
    "word_to_int": selecting("word::int"),
    "to_date": selecting("note::date"),
    "to_json": selecting("note::json"),
    "to_array": selecting("note::int[]"),
    "to_uuid": selecting("note::uuid"),
    "to_decimal": selecting("n::decimal(4, 1)"),
    "to_small": selecting("n::text::smallint"),
    "day_to_int": selecting("day::text::int"),
    "no_such_day": selecting("make_date(n, 13, 1)"),
    "overflow": selecting("n * n"),
    "zone": selecting("timezone(note, now())"),
    "part": selecting("date_part(note, day)"),
    "hook": hooked("select note::int from raw.people"),
    "raises": FIRST + "{{ exceptions.raise_compiler_error('Odd row: ' ~ value) if execute }}",
    "raises_bare": FIRST + "{{ exceptions.raise_compiler_error(value[0]) if execute }}",
    "raises_number": FIRST + "{{ exceptions.raise_compiler_error(value[1]) if execute }}",
    "through_macro": "select {{ complain() }} as x\n",
    "logs": FIRST + "{{ log(value[0], true) }}{{ print(value[0]) }}select 1 as x from nowhere\n",
    "prints": f"{PRINTS}select 1 as x from nowhere\n",
    "hook_prints": hooked("{{ show() }}select 1 from nowhere"),
    "no_key": FIRST + "select {{ {}[value[0]].x if execute }}\n",
    "as_sql": FIRST + "select {{ value[0] }} as x\n",
    "as_string": FIRST + "select '{{ value[0] }}' as x\n",
    "as_column": FIRST + "select {{ adapter.quote(value[0] | replace('\"', '')) }} as x\n",
    "as_table": FIRST + "select 1 as x from {{ (value[0] | string)[:8] }}\n",
    "as_number": FIRST + "select 1 {{ value[1] }} as x\n",
    "as_day": FIRST + "select 1 as x, 2 as y '{{ value[2] }}'\n",
    "in_query": "{{ run_query('select note::int from raw.people') }}select 1 as x\n",
    "inlined": "select * from {{ ref('generated') }}\n",
    **{
        entry["name"]: f"{TABLE}select note, n, day, untold from raw.people\n"
        for entry in CONTRACTS
    },
}
ONLY_ON = {
    "duckdb": {
        "models/errs.sql": selecting("error(note)"),
        "models/parses.sql": selecting("strptime(note, '%Y')"),
        "models/path.sql": selecting("json_extract('{}', '$.[' || note)"),
        "models/pattern.sql": selecting("regexp_matches('a', '(((' || note)"),
        "models/reads_csv.sql": f"{TABLE}from read_csv('people.csv', types={{'note': 'int'}})\n",
        "models/ragged_csv.sql": f"{TABLE}from read_csv('people.csv', auto_detect=false, "
        "header=true, columns={'id': 'int'})\n",
        "models/pivoted.sql": f"{TABLE}select zq from (pivot raw.people on word)\n",
        "tests/pivots.sql": "select zq from (pivot raw.people on word)\n",
        "models/throws.py": python("print(note)", "rows.show()", "raise ValueError(note)"),
        "models/spawns.py": python(
            "import logging, os, subprocess",
            "logging.error(note)",
            "os.write(2, note.encode())",
            "subprocess.run(['echo', note])",
            "1 / 0",
        ),
        "models/chained.py": python("try: int(note)", "except ValueError: {}[note]"),
        "models/warns.py": python("import warnings", "warnings.warn(note)", "session.sql(note)"),
    },
    "postgres": {
        "models/errs.sql": selecting("raw.complain(note)"),
        "models/poses.sql": selecting("raw.pose(word)"),
        "models/runs.sql": selecting("raw.run(word)"),
        "models/looks_up.sql": selecting("word::regclass"),
        "models/searches.sql": selecting("to_tsquery(word || ' ' || word)"),
        "models/setting.sql": selecting("current_setting(word)"),
        "models/parses.sql": selecting("to_date(note, 'YYYY')"),
    },
}
FUNCTIONS = """
    create function raw.complain(value text) returns int language plpgsql
        as $$ begin raise exception '%', value using detail = value, hint = value; end $$;
    create function raw.pose(value text) returns int language plpgsql
        as $$ begin raise undefined_column using message = 'column "' || value || '"'; end $$;
    create function raw.run(value text) returns int language plpgsql
        as $$ begin execute 'select ' || value; end $$
"""
# Each of these is a mistake in the code, with what its message must say on both databases.
MISTAKES = {
    "typo": ("select untolt from raw.people\n", ["untolt", "untold"]),
    "typo_after_query": (
        FIRST + "select {{ value[1] }} as x, untolt from raw.people\n",
        ["untolt", "untold"],
    ),
    "no_table": ("select 1 as x from raw.peeple\n", ["peeple", "does not exist"]),
    "no_function": ("select uper(word) as x from raw.people\n", ["uper", "does not exist"]),
    "no_macro": ("select {{ lost() if execute }} as x\n", ["'lost' is undefined"]),
}


def failing_files(people, warehouse):
    """The files of a change in which every model, seed, snapshot and test fails."""
    unit_test = {
        "name": "unmocked",
        "model": "plain",
        "given": [],
        "expect": {"rows": [{"x": "a"}]},
    }
    mocked = {"name": "mocked", "model": "sums", "given": [], "expect": {"rows": [{"x": 5}]}}
    seed = {"name": "bad_seed", "config": {"column_types": {"note": "int"}}}
    return {
        **{f"models/{name}.sql": sql for name, sql in MODELS.items()},
        **{f"models/{name}.sql": sql for name, (sql, _) in MISTAKES.items()},
        **ONLY_ON[warehouse],
        "seeds/bad_seed.csv": people.csv(),
        "snapshots/history.sql": "{% snapshot history %}{{ config(target_schema='history', "
        "unique_key='x', strategy='check', check_cols='all') }}\n"
        "select note::int as x from raw.people{% endsnapshot %}\n",
        "tests/casts.sql": "select 1 as x from raw.people where note::int = 1\n",
        "tests/measures.sql": "{{ config(fail_calc='max(n)') }}select n from raw.people\n",
        "models/all.yml": properties(*CONTRACTS, seeds=[seed], unit_tests=[unit_test, mocked]),
    }


def other_files(people):
    return {
        ".sqlfluffignore": "*.sql\n!as_*.sql\n",
        "people.csv": people.csv(),
        "macros/complain.sql": f"{{% macro complain() %}}{MODELS['raises']}{{% endmacro %}}",
        "macros/show.sql": f"{{% macro show() %}}{PRINTS}{{% endmacro %}}",
        "models/as_printer.sql": "{{ show() }}select 1 as x\n",
        "models/generated.sql": "{{ config(materialized='ephemeral') }}" + MODELS["as_table"],
        "models/plain.sql": "select note as x from raw.people\n",
        "models/sums.sql": "select 4000 + 321 as x\n",
        "models/spelled.sql": FIRST + "select '{{ (value[0] | string)[:8] }}' as x\n",
        "models/grows.sql": "{{ config(materialized='incremental') }}select id from raw.people\n"
        "{% if is_incremental() %}where note::int > 0{% endif %}\n",
    }


def pivots(amount=1):
    """Models whose columns are named after rows, in each way, and some that are built from them."""
    words = "run_query('select distinct word from raw.people order by 1') if execute else []"
    source = {"name": "raw", "tables": [{"name": "people"}]}
    return {
        "models/raw.yml": properties(sources=[source]),
        "models/wide.sql": f"{TABLE}pivot (select id, word, id * {amount} as amount "
        "from {{ source('raw', 'people') }}) on word using sum(amount)\n",
        "models/awkward.sql": f"{TABLE}pivot raw.people on note using sum({amount}) group by id\n",
        "models/looped.sql": f"{TABLE}select 1 as id{{% for row in ({words}) %}}, "
        f"{amount} as is_{{{{ row[0] }}}}{{% endfor %}}\n",
        "models/scripted.py": python(
            "note = rows.fetchall()[0][2]", f"rows = session.sql(f'select {amount} as {{note}}')"
        ),
        "models/below.sql": "select * from {{ ref('wide') }}\n",
        "models/prefixed.sql": "select columns('(.*)') as 'p_\\1' from {{ ref('below') }}\n",
        "models/nested.sql": "select w as whole from {{ ref('wide') }} as w\n",
        "models/growing.sql": "{{ config(materialized='incremental') }}"
        "select * from {{ ref('wide') }}\n",
    }


def broken_below_pivots():
    fixture = {"input": "ref('wide')", "rows": [{"id": 1}]}
    unit_tests = [
        {"name": "no_rows", "model": "below", "given": [fixture], "expect": {"rows": []}},
        {
            "name": "no_such_column",
            "model": "nested",
            "given": [{**fixture, "rows": [{"zq": 1}]}],
            "expect": {"rows": [{"whole": None}]},
        },
    ]
    promised = {
        "name": "promised",
        "config": {"contract": {"enforced": True}},
        "columns": [{"name": "id", "data_type": "text"}],
    }
    return {
        "models/mistyped.sql": "select zq from {{ ref('wide') }}\n",
        "models/promised.sql": TABLE + "select * from {{ ref('wide') }}\n",
        "models/broken.yml": properties(promised, unit_tests=unit_tests),
    }
