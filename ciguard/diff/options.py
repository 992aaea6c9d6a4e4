"""Reads what users write under `meta: {ciguard: {diff: ...}}`."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches

from ciguard.columns.names import ColumnFinder
from ciguard.model.diff import IgnoredColumn
from ciguard.model.errors import CiguardError
from ciguard.model.facts import Columns
from ciguard.model.project import Node
from ciguard.model.waivers import META_KEY

_FORM = (
    "Write `diff: {key: [COLUMN, ...], ignore: [COLUMN, ...], by: [COLUMN, ...], "
    "tolerance: 1.0e-9}`, or `diff: false`."
)
_MAX_TOLERANCE = 0.1
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class DiffOptions:
    enabled: bool = True
    # The columns are named as the user wrote them.
    key: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()
    tolerance: float | None = None
    by: tuple[str, ...] = ()


def diff_options(node: Node) -> DiffOptions:
    """Raises CiguardError where the options cannot be understood."""
    block = node.meta.get(META_KEY)
    if not isinstance(block, Mapping) or block.get("diff") is None:
        return DiffOptions()
    written = block["diff"]
    if not isinstance(written, Mapping):
        # Jinja in a YAML file turns a boolean into text.
        enabled = _SWITCHES.get(str(written).strip().lower())
        if enabled is None:
            raise _error(node, "is neither false nor a mapping")
        return DiffOptions(enabled)
    for option in written:
        if option not in ("key", "ignore", "by", "tolerance"):
            raise _error(node, f"has the unknown option `{option}`")
    key = _names(node, "key", written.get("key"))
    ignore = _names(node, "ignore", written.get("ignore"))
    by = _names(node, "by", written.get("by"))
    return DiffOptions(True, key or None, ignore, _tolerance(node, written.get("tolerance")), by)


def requested_ignores(node: Node, columns: Columns, adapter: str) -> tuple[IgnoredColumn, ...]:
    """The built columns that the node's `meta` leaves out."""
    names = _built_names(node, "ignore", diff_options(node).ignore, columns, adapter)
    return tuple(IgnoredColumn(name, "its model's `meta` says so") for name in names)


def requested_key(node: Node, columns: Columns, adapter: str) -> tuple[str, ...]:
    """The built columns that the node's `meta` names as its key, if it names any."""
    return _built_names(node, "key", diff_options(node).key or (), columns, adapter)


def requested_groups(node: Node, columns: Columns, adapter: str) -> tuple[str, ...]:
    """The built columns that the node's `meta` lists under `by`."""
    return _built_names(node, "by", diff_options(node).by, columns, adapter)


def _tolerance(node: Node, written: object) -> float | None:
    if written is None:
        return None
    # YAML reads `1e-9`, which has no point, as text.
    with suppress(ValueError):
        if 0 <= (tolerance := float(str(written))) <= _MAX_TOLERANCE:
            return tolerance
    raise _error(node, f"has a `tolerance` that is no fraction from 0 to {_MAX_TOLERANCE}")


def _names(node: Node, option: str, written: object) -> tuple[str, ...]:
    if written is None:
        return ()
    items = written if isinstance(written, list | tuple) else [written]
    for item in items:
        if not isinstance(item, str) or not item.strip():
            fix = f"{_FORM} Put quotes around a name that YAML reads as a number or a boolean."
            raise _error(node, f"has something under `{option}` that is no column's name", fix)
    return tuple(items)


def _built_names(
    node: Node, option: str, written: Iterable[str], columns: Columns, adapter: str
) -> tuple[str, ...]:
    finder = ColumnFinder(columns, adapter)
    names = []
    for item in written:
        name = finder.find(item)
        if name is None:
            fix = f"Under `{option}`, list only columns that {node.name} has."
            if nearest := get_close_matches(item, finder.names, n=1):
                fix += f" Did you mean `{nearest[0]}`?"
            raise _error(node, f"names `{item}` under `{option}`, but no such column is built", fix)
        names.append(name)
    return tuple(dict.fromkeys(names))


def _error(node: Node, fault: str, fix: str = _FORM) -> CiguardError:
    return CiguardError(f"{_file(node)}: `meta.ciguard.diff` of {node.name} {fault}.", fix)


def _file(node: Node) -> str:
    """The file that sets the node's `meta.ciguard`, in dbt's order of precedence."""
    if META_KEY in node.code:
        return node.path
    for holder in (node.entry, node.entry.get("config") or {}):
        if META_KEY in (holder.get("meta") or {}):
            return node.yaml_path or node.path
    return f"{node.yaml_path or node.path} or dbt_project.yml"
