"""The table of what ciguard replaces in dbt."""

import json

import pytest

from ciguard.dbt.core.patches import Patch
from ciguard.model.errors import CiguardError


class Manager:
    def send(self, sql):
        return sql


class OwnManager(Manager):
    pass


def test_a_patch_lasts_for_its_block_and_leaves_an_inherited_method_inherited():
    patch = Patch("the manager", "send", "To shout.")
    with patch.around(lambda send, manager, sql: send(manager, sql).upper(), OwnManager):
        assert (OwnManager().send("a"), Manager().send("a")) == ("A", "a")
    assert "send" not in vars(OwnManager)


@pytest.mark.parametrize("owner", ["json", "json:NoSuchClass", "no_such_module"])
def test_a_patch_whose_target_is_missing_stops_the_run(owner):
    missing = pytest.raises(CiguardError, match="has no `renamed`")
    with missing, Patch(owner, "renamed", "To test.").wrapped(lambda original: original):
        pass


def test_a_patch_for_a_later_dbt_is_not_applied():
    with Patch("json", "renamed", "To test.", since=(9, 0)).wrapped(lambda original: original):
        assert not hasattr(json, "renamed")


def test_a_patch_that_only_saves_time_is_left_out_where_it_does_not_fit():
    with Patch("json", "renamed", "To test.", optional=True).wrapped(lambda original: original):
        assert not hasattr(json, "renamed")
    with Patch("json", "dumps", "To test.", optional=True).wrapped(lambda _: len):
        assert json.dumps is len
