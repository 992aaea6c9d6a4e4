"""Canonical code: equal for two texts only if they surely give the same result."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Literal, NamedTuple

from jinja2 import nodes

from ciguard.canonical.jinja import dump
from ciguard.canonical.open_quotes import may_leave_open
from ciguard.canonical.python import canonical_python, python_config
from ciguard.canonical.sql import canonical_sql
from ciguard.canonical.sql_tokens import Unprovable, engine_of
from ciguard.jinja.parsing import called_name, check_code, parse

# This says what is known of the macros and vars that some code prints. With "closed", none leaves
# a quote or a comment open. With "open", one may. With "unknown", a line break after a tag is kept.
Prints = Literal["closed", "open", "unknown"]

_BOM = "\ufeff"


class Split(NamedTuple):
    """A template without its top-level config() calls, and their arguments by name."""

    body: tuple[nodes.Node, ...]
    config: tuple[tuple[str, nodes.Node], ...]


def canonical_code(code: str, language: str, adapter: str, prints: Prints = "unknown") -> str:
    """Give the canonical form of a whole file, config() included, without what is only layout."""
    check_code(code, "The code")
    body = canonical_body(code, language, adapter, prints)
    if language == "python":
        return body + ascii(python_config(code))
    split = split_config(code)
    return body + dump(split.config if split else ())


@lru_cache(maxsize=16384)
def canonical_body(code: str, language: str, adapter: str, prints: Prints) -> str:
    """Give the canonical form of a file without its config(), which is compared separately."""
    if language == "python":
        return canonical_python(code)
    # DuckDB reads a BOM as a space. dbt passes it on, and other engines fail on it.
    if adapter == "duckdb":
        code = code.removeprefix(_BOM)
    split = split_config(code)
    if split is None:
        return ascii(code)
    engine = engine_of(adapter)
    if language == "sql" and prints != "open" and not may_leave_open(code, engine, itself=False):
        with suppress(Unprovable):
            return canonical_sql(split.body, engine, tags_closed=prints == "closed")
    return dump(split.body)


def split_config(code: str) -> Split | None:
    """Take the config() calls out of a template, or give None if it cannot be parsed."""
    statements = parse(code)
    if statements is None:
        return None
    body: list[nodes.Node] = []
    config: list[tuple[str, nodes.Node]] = []
    for statement in statements:
        if not isinstance(statement, nodes.Output):
            body.append(statement)
            continue
        for part in statement.nodes:
            if isinstance(part, nodes.Call) and called_name(part) == "config":
                config.extend(_config_arguments(part))
            else:
                body.append(nodes.Output([part]))
    return Split(tuple(body), tuple(config))


def _config_arguments(call: nodes.Call) -> Iterator[tuple[str, nodes.Node]]:
    """Yield the arguments of a config() call by name. One whose name is not known gets `*`."""
    for argument in (*call.args, call.dyn_args, call.dyn_kwargs):
        if isinstance(argument, nodes.Dict):
            for pair in argument.items:
                if isinstance(pair.key, nodes.Const):
                    yield str(pair.key.value), pair.value
                else:
                    yield "*", pair
        elif argument is not None:
            yield "*", argument
    for keyword in call.kwargs:
        yield keyword.key, keyword.value
