"""Views that stand in for tables, on a warehouse that limits how deep views nest."""

import pytest

from ciguard.backend.forms import ColumnViews
from ciguard.model.project import Node, Project, Relation


def chain(adapter, materializations):
    """A project whose models, named by their positions, each read the one before."""
    nodes = {}
    for position, materialized in enumerate(materializations):
        name = str(position)
        parents = (str(position - 1),) if position else ()
        config = {"materialized": materialized}
        nodes[name] = Node(name, "model", name, "shop", "", config=config, parents=parents)
    places = {name: Relation("db", "sandbox", name) for name in nodes}
    return Project("shop", "", adapter, "dev", (1, 11), nodes), places


@pytest.mark.parametrize(
    ("adapter", "materializations", "tables"),
    [
        ("duckdb", ["table"] * 30, set()),
        ("bigquery", ["table"] * 12, set()),
        ("bigquery", ["table"] * 30, {"12", "25"}),
        ("bigquery", ["view"] * 12 + ["ephemeral", "table"], {"13"}),
        ("bigquery", ["table", "table"] + ["view"] * 11, {"1"}),
    ],
)
def test_a_table_stays_one_where_a_view_would_nest_too_deep(adapter, materializations, tables):
    project, places = chain(adapter, materializations)
    wanted = {node.id for node in project.nodes.values() if not node.is_ephemeral}
    assert wanted - ColumnViews().choose(project, wanted, places) == tables


def test_the_views_of_an_earlier_build_count_until_they_are_built_anew():
    project, places = chain("bigquery", ["table"] * 13)
    column_views = ColumnViews()
    column_views.choose(project, list(places)[:12], places)
    assert column_views.choose(project, ["12"], places) == set()
    column_views.forget(["11"], places)
    assert column_views.choose(project, ["12"], places) == {"12"}
