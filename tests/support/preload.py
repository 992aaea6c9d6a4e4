"""What the fork server does once, so that no command of a test has to do it again.

Importing this module does the work. It imports code, and fills caches whose content depends on
installed files alone. It runs no command, so a forked process has no flags, adapter or project.
"""

import compileall
import gc
import inspect
import pkgutil
import re
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import SimpleNamespace

import parsedatetime
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from dbt.contracts.graph.manifest import Manifest
from dbt.plugins import manager as plugins
from dbt_common.clients import jinja
from dbt_common.dataclass_schema import dbtClassMixin
from sqlfluff.core import Linter

from ciguard.dbt.core.speedups import quick_commands
from tests.support.built_in_macros import parse_built_in_macros
from tests.support.cheap_keys import cheap_scrypt, use_cheap_keys
from tests.support.environment import ROOT

# A fork loses threads. Importing duckdb starts none that dbt uses, but connecting would.
MODULES = (
    "_strptime",
    "asyncio",
    "babel.dates",
    "git",
    "dbt_common.clients.agate_helper",
    "dbt.cli.main",
    "dbt.adapters.duckdb.environments.local",
    "dbt.adapters.postgres",
    "google.protobuf.descriptor_pb2",
    "jinja2.debug",
    "multiprocessing.dummy",
    "sqlfluff.core.parser.rust_parser",
    "sqlglot.dialects.duckdb",
    "sqlglot.dialects.postgres",
    "sqlparse",
)
PACKAGES = ("ciguard", "dbt.task")
SERIALIZER = re.compile("__mashumaro_(from|to)_dict")
# dbt caches only 128 JSON Schemas. These are the endings of the classes that it validates most.
VALIDATED = (
    *("Config", "Configuration", "Credentials", "Flags", "Node", "Project", "Update"),
    *("UnparsedSourceDefinition", "UnparsedUnitTest", "SelectorFile"),
)


def import_code():
    # Tests that start a new interpreter need the bytecode, even where Python is told to write none.
    compileall.compile_dir(ROOT / "ciguard", quiet=2)
    for name in MODULES:
        import_module(name)
    for package in PACKAGES:
        for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
            if not module.name.endswith("__main__"):
                # The drivers of other warehouses are not installed.
                with suppress(ModuleNotFoundError):
                    import_module(module.name)
    for dialect in ("duckdb", "postgres"):
        Linter(dialect=dialect).get_rulepack()


def subclasses(parent):
    found = set(parent.__subclasses__())
    for child in parent.__subclasses__():
        found |= subclasses(child)
    return found


def generate_serializers():
    """mashumaro writes a method at its first call, even if that call then fails."""
    waiting = {(Manifest, "__mashumaro_from_msgpack__"), (Manifest, "__mashumaro_to_msgpack__")}
    called = set()
    while waiting:
        for kind, method in waiting:
            with suppress(Exception):
                getattr(kind, method)(object.__new__(kind))
        called |= waiting
        # Writing a method gives the classes of its fields new methods, which are lazy too.
        waiting = set()
        for kind in subclasses(dbtClassMixin):
            waiting |= {(kind, name) for name in vars(kind) if SERIALIZER.match(name)}
        waiting -= called


def generate_schemas():
    for kind in subclasses(dbtClassMixin):
        if kind.__name__.endswith(VALIDATED):
            # Some of these have no schema, and dbt never asks for it.
            with suppress(Exception):
                kind.json_schema()


def compile_built_in_macros():
    for macro in parse_built_in_macros():
        jinja.template_cache.get_node_template(SimpleNamespace(macro_sql=macro))


def list_plugins():
    """dbt would go through every installed module's name, and has this cache for its own tests."""
    plugins.test_caching_enabled = lambda: True
    plugins.PluginManager.from_modules("none")


gc.disable()
use_cheap_keys()
import_code()
generate_serializers()
with quick_commands():
    generate_schemas()
compile_built_in_macros()
list_plugins()
# agate builds these tables of words three times for the result of each query.
parsedatetime.Constants = cache(parsedatetime.Constants)
# OpenSSL loads its algorithms at their first use.
AESGCM(cheap_scrypt(b"", 32, 2, 8, 1).derive(b"")).encrypt(bytes(12), b"", None)
# Each adapter calls this, and its first call looks up the file of every module.
inspect.stack()
# A collection in a child would write to every inherited page, and so copy it.
gc.freeze()
gc.enable()
