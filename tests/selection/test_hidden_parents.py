"""Which nodes a model reads through `target.schema`."""

import pytest

from ciguard.dbt.load.links import Lookups
from ciguard.model.project import Macro, Node, Relation

MACROS = {
    "optional": "{{ return(adapter.dispatch('optional')(name)) }}",
    "default__optional": "{{ adapter.get_relation(target.database, target.schema, name) }}",
    "tidy": "trim({{ column }})",
}


def model(name, code="", **config):
    relation = Relation("db", "dev", name)
    return Node(name, "model", name, "shop", "", code=code, config=config, relation=relation)


NODES = [
    *map(model, ("orders", "events_web", "events_app")),
    model("mart", schema="marts"),
    model("old_name", alias="new_name"),
]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("from {{ target.schema }}.orders", "orders"),
        ('from "{{ this.schema }}"."Orders"', "orders"),
        ("from {{ target.schema ~ '.orders' }}", "orders"),
        ("from {{ target.schema }}_marts.mart", "mart"),
        ("from {{ generate_schema_name('marts', model) }}.mart", "mart"),
        ("from {{ target.schema }}.new_name", "old_name"),
        (
            "{{ dbt_utils.get_relations_by_pattern(target.schema, 'events_%') }}",
            "events_app events_web",
        ),
        ("{{ dbt_utils.get_relations_by_prefix(target.schema, 'events_w') }}", "events_web"),
        ("{{ optional('orders') }}", "orders"),
        ("from {{ target.schema }}_raw.orders", ""),
        ("from {{ target.schema }}.reader", ""),
        ("{# {{ target.schema }}.orders #}", ""),
        ("select 'orders', {{ tidy('mart') }}, '{{ target.schema }}'", ""),
        ("{{ adapter.get_relation('db', 'raw', 'orders') }}", ""),
        ("{{ dbt_utils.get_relations_by_pattern(target.schema, '%') }}", ""),
    ],
)
def test_a_node_is_found_by_its_name_or_a_pattern(code, expected):
    reader = model("reader", code)
    macros = [Macro(name, name, "shop", body) for name, body in MACROS.items()]
    assert Lookups([*NODES, reader], macros).found_by(reader) == set(expected.split())
