"""Parses the macros that come with dbt once, and not for every project."""

from contextlib import suppress
from functools import cache
from pathlib import Path

MACRO_BLOCKS = {"macro", "materialization", "test", "data_test"}


class Closed(dict):
    """A cache that takes no more entries, so that a project's own macros are always parsed."""

    def __setitem__(self, key, value):
        pass


@cache
def parse_built_in_macros() -> list[str]:
    """Fill the caches that dbt keeps for its own test suite, and return each macro's text."""
    import dbt.include
    from dbt.clients import jinja_static
    from dbt_common.clients import jinja

    jinja.test_caching_enabled = jinja_static.test_caching_enabled = lambda: True
    # dbt makes an environment for each macro before it looks into that cache, and only parses.
    jinja_static.get_environment = cache(jinja_static.get_environment)
    macros = []
    for folder in dbt.include.__path__:
        for file in Path(folder).glob("*/macros/**/*.sql"):
            text = file.read_text("utf-8").strip()
            blocks = jinja.extract_toplevel_blocks(text, MACRO_BLOCKS, collect_raw_data=False)
            macros += [block.full_block for block in blocks]
    for macro in macros:
        jinja.parse(macro)
        # The tree is cached before `adapter.dispatch` fails for want of a project.
        with suppress(Exception):
            jinja_static.statically_extract_macro_calls(macro, {})
    jinja._TESTING_PARSE_CACHE = Closed(jinja._TESTING_PARSE_CACHE)
    jinja._TESTING_BLOCKS_CACHE = Closed(jinja._TESTING_BLOCKS_CACHE)
    jinja_static._TESTING_MACRO_CACHE = Closed(jinja_static._TESTING_MACRO_CACHE)
    return macros
