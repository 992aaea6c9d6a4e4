"""Which nodes may hide rows or values from the role that reads them."""

import pytest

from ciguard.model.project import Column, Node


def model(*columns, **config):
    return Node("m", "model", "m", "shop", "m.sql", config=config, columns=columns)


@pytest.mark.parametrize(
    ("hook", "is_masked"),
    [
        ("alter table {{ this }} modify column email set masking policy stars", True),
        ("CREATE ROW ACCESS\r\nPOLICY eu ON {{ this }} FILTER USING (true)", True),
        ("alter table {{ this }} alter column email set mask stars", True),
        ("alter table {{ this }} set row filter own_rows on (id)", True),
        ("attach rls policy own_rows on {{ this }} to public", True),
        ("alter table {{ this }} force row level security", True),
        # Projects give this hook to every model, and it acts only on a column's `meta`.
        ("{{ dbt_snow_mask.apply_masking_policy('models') }}", False),
        ("analyze {{ this }}", False),
    ],
)
def test_a_hook_may_set_a_policy(hook, is_masked):
    assert model(**{"post-hook": [{"sql": hook}]}).is_masked == is_masked


def test_a_setting_may_set_one():
    assert model(row_filter={"function": "own_rows", "columns": ["id"]}).is_masked
    assert model(Column("email", meta={"masking_policy": "stars"})).is_masked
    assert not model(Column("email"), row_filter=None).is_masked
