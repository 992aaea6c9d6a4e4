"""dbt's partial parsing, kept from the cases in which it hands back nodes of the earlier parse."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from ciguard.changes.digest import digest
from ciguard.changes.graph import reachable
from ciguard.changes.side import NAMING_MACROS
from ciguard.engine.haste import validating_once
from ciguard.engine.runner import environment, patched

PARSE_CACHE = "partial_parse.msgpack"
_FEW_FILES = 20


def parse_faithfully(parse: Callable[[], Any], target_path: Path) -> Any:
    """The result of `parse`, which runs `dbt parse` with its cache in `target_path`."""
    stamp, cache = target_path / "naming", target_path / PARSE_CACHE
    written = cache.stat().st_mtime_ns if cache.exists() else None
    earlier = stamp.read_text(errors="replace") if stamp.exists() else None
    # An interrupted run must not leave a stamp that vouches for another cache.
    stamp.unlink(missing_ok=True)
    with _adjusted(), validating_once():
        result = parse()
        # Only a full parse may blame a change, since the partial one has faults of its own.
        if written and not (result.success and _is_faithful(result.result, earlier)):
            with environment({"DBT_PARTIAL_PARSE": "false", "DBT_ENGINE_PARTIAL_PARSE": None}):
                result = parse()
    if result.success:
        stamp.write_text(_stamp(result.result))
    elif earlier and written and cache.stat().st_mtime_ns == written:
        stamp.write_text(earlier)
    return result


@contextmanager
def _adjusted() -> Iterator[None]:
    from dbt.contracts.graph.manifest import Manifest
    from dbt.parser import read_files
    from dbt.parser.manifest import ManifestLoader

    save = ManifestLoader.write_manifest_for_partial_parse

    def save_if_worthwhile(loader: Any) -> None:
        """Parsing a few files again is quicker than writing all."""
        if loader.partially_parsing:
            differing = loader.partial_parser.file_diff
            count = sum(len(files) for key, files in differing.items() if key != "unchanged")
            changed = (loader.manifest.files.get(each) for each in differing["changed"])
            if count <= _FEW_FILES and not any(file and file.macros for file in changed):
                return
        save(loader)

    with (
        # dbt 1.12 hashes a file without its white space, which counts in strings, YAML and Python.
        patched(read_files, "normalize_file_contents", lambda contents: contents),
        patched(ManifestLoader, "write_manifest_for_partial_parse", save_if_worthwhile),
        # Each run gets a `graph` of its own, and only if a template looks.
        patched(Manifest, "build_flat_graph", lambda manifest: None),
    ):
        yield


def _is_faithful(manifest: Any, earlier_stamp: str | None) -> bool:
    return _stamp(manifest) == earlier_stamp and not _keeps_deleted_entry(manifest)


def _stamp(manifest: Any) -> str:
    """What a partial parse cannot be trusted to follow."""
    return digest([_naming(manifest), _dangling(manifest)])


def _dangling(manifest: Any) -> list[str]:
    """What entries and tests name in vain. Once such a node is there, dbt still ignores them."""
    named = {
        str(entry.get("name"))
        for file in manifest.files.values()
        for section in ("models", "seeds", "snapshots")
        for entry in getattr(file, "dict_from_yaml", {}).get(section) or ()
    }
    for node in chain(manifest.nodes.values(), *manifest.disabled.values()):
        if node.resource_type == "test":
            named.update(ref.name for ref in node.refs)
            named.update(map(".".join, node.sources))
    present = {node.name for node in manifest.nodes.values() if node.is_refable}
    present.update(f"{each.source_name}.{each.name}" for each in manifest.sources.values())
    return sorted(named - present)


def _keeps_deleted_entry(manifest: Any) -> bool:
    """dbt brings back an entry that is deleted while something that it depends on changes."""
    for section in ("unit_tests", "exposures"):
        kept = defaultdict(set)
        for node in getattr(manifest, section, {}).values():
            kept[node.file_id].add(node.name)
        for file_id, names in kept.items():
            file = manifest.files.get(file_id)
            entries = file.dict_from_yaml.get(section) or () if file else ()
            if names - {entry.get("name") for entry in entries}:
                return True
    return False


def _naming(manifest: Any) -> str:
    """The macros that may name relations. dbt notices an edit to them, but not to their helpers."""
    codes = defaultdict(list)
    for macro in manifest.macros.values():
        codes[macro.name.rpartition("__")[2]].append(macro.macro_sql)

    def mentioned(name: str) -> set[str]:
        words = re.findall(r"\w+", " ".join(codes.get(name, ())))
        return {word.rpartition("__")[2] for word in words} & codes.keys()

    return digest([sorted(codes[name]) for name in sorted(reachable(NAMING_MACROS, mentioned))])
