"""The list of the built-in rules."""

import importlib
import pkgutil

import ciguard.rules
from ciguard.rules.catalog import RULES
from ciguard.rules.declaration import Rule


def test_the_catalog_has_every_rule_that_a_module_defines():
    defined = {}
    for found in pkgutil.walk_packages(ciguard.rules.__path__, "ciguard.rules."):
        for value in vars(importlib.import_module(found.name)).values():
            if isinstance(value, Rule):
                assert defined.setdefault(value.name, value) is value, "Two rules have one name."
    assert defined.keys() == RULES.keys(), "Add the rule's module to _MODULES in rules/catalog.py."
