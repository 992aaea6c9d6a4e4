"""dbt's partial parsing, kept from the cases in which it hands back nodes of the earlier parse."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ciguard.changes.digest import digest
from ciguard.changes.graph import reachable
from ciguard.changes.side import NAMING_MACROS
from ciguard.engine.runner import environment, patched

PARSE_CACHE = "partial_parse.msgpack"


def parse_faithfully(parse: Callable[[], Any], target_path: Path) -> Any:
    """The result of `parse`, which runs `dbt parse` with its cache in `target_path`."""
    from dbt.parser import read_files

    stamp = target_path / "naming"
    was_cached = (target_path / PARSE_CACHE).exists()
    earlier = stamp.read_text() if stamp.exists() else None
    # An interrupted run must not leave a stamp that vouches for another cache.
    stamp.unlink(missing_ok=True)
    # dbt 1.12 hashes a file without its white space, which counts in strings, YAML and Python.
    with patched(read_files, "normalize_file_contents", lambda contents: contents):
        result = parse()
        # Only a full parse may blame a change, since the partial one has faults of its own.
        if was_cached and (not result.success or _naming(result.result) != earlier):
            with environment({"DBT_PARTIAL_PARSE": "false", "DBT_ENGINE_PARTIAL_PARSE": None}):
                result = parse()
    if result.success:
        stamp.write_text(_naming(result.result))
    return result


def _naming(manifest: Any) -> str:
    """The macros that may name relations. dbt notices an edit to them, but not to their helpers."""
    codes = defaultdict(list)
    for macro in manifest.macros.values():
        codes[macro.name.rpartition("__")[2]].append(macro.macro_sql)

    def mentioned(name: str) -> set[str]:
        words = re.findall(r"\w+", " ".join(codes.get(name, ())))
        return {word.rpartition("__")[2] for word in words} & codes.keys()

    return digest([sorted(codes[name]) for name in sorted(reachable(NAMING_MACROS, mentioned))])
