"""Spares dbt work that cannot change a result."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from ciguard.engine.runner import patched


@contextmanager
def rare_collections() -> Iterator[None]:
    """Python's collector walks a manifest's millions of objects again and again, for nothing."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, 10, 100)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.freeze()  # It would walk them once more at exit.


@contextmanager
def validating_once() -> Iterator[None]:
    """dbt holds each node's config against a JSON Schema, though most of them are equal."""
    if not find_spec("dbt_common"):  # Before dbt 1.8.
        yield
        return
    from dbt_common.dataclass_schema import dbtClassMixin

    validate, valid = dbtClassMixin.validate.__func__, set()

    def validate_unless_known(kind: type, data: Any) -> None:
        if not kind.__name__.endswith("Config"):
            validate(kind, data)
        elif (key := (kind, repr(data))) not in valid:
            validate(kind, data)
            valid.add(key)

    with patched(dbtClassMixin, "validate", classmethod(validate_unless_known)):
        yield
