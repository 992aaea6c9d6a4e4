"""One receipt as JSON. What has its default value is left out, so format 1 reads the same way."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ciguard.model.diff import Diff
from ciguard.model.facts import BuiltColumn, Columns, Lineage, Origin
from ciguard.model.gaps import Gap, Why
from ciguard.model.restoring import restore
from ciguard.receipts.receipt import Receipt, Remark, Shape

# This stands for the base's columns or lineage where they equal the head's.
_SAME = "same"
# Formats 1 and 2 have only the name of each check that a run left out, and this for the project.
_PROJECT_HOOKS = "project hooks"
_WHAT_THE_RUN_DID = {
    "batches": "built only its last batches",
    "columns": "could not read them",
    "constraints": "left out its foreign keys",
    "data": "could not compare it",
    "export": "did not write its file",
    "grants": "skipped its grants",
    "hook": "skipped a hook",
    "incremental": "could not rehearse it",
    _PROJECT_HOOKS: "skipped a hook of the project",
}


def encode_receipt(receipt: Receipt) -> dict[str, Any]:
    """The receipt's fields, but for its branch, which its file names once."""
    fields = asdict(receipt)
    del fields["branch"]
    fields["head"] = _encode_shape(receipt.head)
    fields["base"] = _encode_shape(receipt.base)
    for part in fields["base"]:
        if getattr(receipt.base, part) == getattr(receipt.head, part):
            fields["base"][part] = _SAME
    fields["gaps"] = [_encode_gap(gap, receipt.node) for gap in receipt.gaps]
    for remark in fields["remarks"]:
        for name in [name for name, value in remark.items() if value is None]:
            del remark[name]

    blank = Receipt(node="", key="")
    encoded = {}
    for name, value in fields.items():
        if getattr(receipt, name) != getattr(blank, name):
            encoded[name] = value
    return encoded


def decode_receipt(encoded: Mapping[str, Any], branch: str | None) -> Receipt:
    head = encoded.get("head", {})
    base = dict(encoded.get("base", {}))
    for part, value in base.items():
        if value == _SAME:
            base[part] = head[part]
    fields = dict(encoded)
    gaps = [_decode_gap(gap, encoded["node"]) for gap in encoded.get("gaps", ())]
    gaps += [_gap_of_check(check, encoded["node"]) for check in fields.pop("unchecked", ())]
    fields.update(
        branch=branch,
        head=_decode_shape(head),
        base=_decode_shape(base),
        remarks=tuple(Remark(**remark) for remark in encoded.get("remarks", ())),
        absent=tuple(encoded.get("absent", ())),
        gaps=tuple(gaps),
        diff=restore(Diff, encoded.get("diff")),
    )
    return Receipt(**fields)


def _encode_gap(gap: Gap, node_id: str) -> dict[str, str | None]:
    encoded: dict[str, str | None] = {"why": gap.why.name.lower(), "check": gap.check}
    if gap.node != node_id:
        encoded["node"] = gap.node
    return encoded | dict(gap.details)


def _decode_gap(encoded: Mapping[str, Any], node_id: str) -> Gap:
    details = dict(encoded)
    code, check, node = details.pop("why"), details.pop("check"), details.pop("node", node_id)
    why = Why.__members__.get(code.upper())
    # A later version may have more codes, or other details for one.
    if why is None or not why.required_details <= details.keys():
        return _gap_of_check(check, node)
    return why.gap(**details).at(node, check)


def _gap_of_check(check: str, node_id: str | None) -> Gap:
    gap = Why.NO_REASON_RECORDED.gap(cause=_WHAT_THE_RUN_DID.get(check, "left this out"))
    return gap.at(None, "hook") if check == _PROJECT_HOOKS else gap.at(node_id, check)


def _encode_shape(shape: Shape) -> dict[str, Any]:
    encoded: dict[str, Any] = {}
    if shape.columns is not None:
        encoded["columns"] = _encode_columns(shape.columns)
    if shape.lineage is not None:
        encoded["lineage"] = _encode_lineage(shape.lineage)
    return encoded


def _decode_shape(encoded: Mapping[str, Any]) -> Shape:
    columns = lineage = None
    if "columns" in encoded:
        columns = _decode_columns(encoded["columns"])
    if "lineage" in encoded:
        lineage = _decode_lineage(encoded["lineage"])
    return Shape(columns, lineage)


def _encode_columns(columns: Columns) -> dict[str, Any]:
    encoded: dict[str, Any] = {}
    for column in columns:
        if column.parent:
            encoded[column.name] = {"type": column.type, "in": column.parent}
        else:
            encoded[column.name] = column.type
    return encoded


def _decode_columns(encoded: Mapping[str, Any]) -> Columns:
    columns = []
    for name, value in encoded.items():
        if isinstance(value, str):
            columns.append(BuiltColumn(name, value))
        else:
            columns.append(BuiltColumn(name, value["type"], value["in"]))
    return tuple(columns)


def _encode_lineage(lineage: Lineage) -> dict[str, Any]:
    encoded: dict[str, Any] = {}
    for column, origins in lineage.items():
        if origins and origins == _passed_through(origins[0].node, column):
            encoded[column] = origins[0].node
        else:
            encoded[column] = _encode_origins(origins)
    return encoded


def _decode_lineage(encoded: Mapping[str, Any]) -> Lineage:
    lineage: dict[str, tuple[Origin, ...] | None] = {}
    for column, origins in encoded.items():
        if isinstance(origins, str):
            lineage[column] = _passed_through(origins, column)
        else:
            lineage[column] = _decode_origins(origins)
    return lineage


def _passed_through(parent_id: str, column: str) -> tuple[Origin, ...]:
    """The origins of most columns, for which the parent's id alone is written."""
    return (Origin(parent_id, column, unchanged=True),)


def _encode_origins(origins: tuple[Origin, ...] | None) -> dict[str, dict[str, str]] | None:
    if origins is None:
        return None
    encoded: dict[str, dict[str, str]] = {}
    for origin in origins:
        columns = encoded.setdefault(origin.node, {})
        columns[origin.column] = "copy" if origin.unchanged else "derived"
    return encoded


def _decode_origins(encoded: Mapping[str, Mapping[str, str]] | None) -> tuple[Origin, ...] | None:
    if encoded is None:
        return None
    origins = []
    for node_id, columns in encoded.items():
        for column, derivation in columns.items():
            origins.append(Origin(node_id, column, unchanged=derivation == "copy"))
    return tuple(origins)
