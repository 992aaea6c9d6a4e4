"""A metric's filter that names what no semantic model has."""

from dataclasses import replace

import pytest
import yaml

from tests.rules import sketch

SEMANTIC = """\
semantic_models:
  - name: rides
    entities: [{name: ride}, {name: driver}]
    dimensions: [{name: status}, {name: ridden_on}, {name: town}]
metrics:
  - name: open_rides
    description: Once `Dimension('ride__state')`.
    filter: |
      {{ Dimension('ride__status') }} = 'open'
      and {{ TimeDimension('metric_time__month') }} > {{ Dimension('ride__ridden_on__week') }}
      and {{ Dimension('ride__long_gone') }}
  - name: off_duty
    config: {enabled: false}
    filter: "{{ Dimension('ride__status') }}"
saved_queries:
  - name: by_town
    query_params: {group_by: ["Dimension('ride__driver__town')", "Entity('driver')"]}
"""


def side(text):
    sections = yaml.safe_load(text)
    sections.pop("models", None)
    entries = tuple(entry for section in sections.values() for entry in section)
    project = sketch.project({"rides.sql": "select 1 as id", "semantic.yml": text})
    return replace(project, other_entries=entries)


def lines(head):
    verdict = sketch.verdict_on(sketch.change(side(SEMANTIC), side(head)))
    return [each.line for each in verdict.findings if each.rule == "expression-failed"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("'open'", "'closed'", []),
        ("{name: status}", "{name: state}", [9]),
        ("ride__status", "ride__statos", [9]),
        ("{name: ridden_on}, ", "", [10]),
        ("__week", "__fiscal_year", []),
        (", {name: town}", "", [17]),
        (", {name: driver}", "", [17, 17]),
        ("entities: [{name: ride}, ", "primary_entity: ride\n    entities: [", []),
    ],
)
def test_only_a_name_that_the_change_breaks_is_an_error(old, new, expected):
    assert lines(SEMANTIC.replace(old, new)) == expected


def test_a_models_own_entry_can_define_a_dimension():
    entry = "models: [{name: rides, semantic_model: true, columns: [{name: status}]}]\n"
    assert lines(SEMANTIC.replace("{name: status}, ", "") + entry) == []
