"""Chooses the Gateway and the Warehouse for an adapter."""

from collections.abc import Iterator, Set
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import Any

from ciguard.guard.guard import Guard
from ciguard.model.traits import traits_of
from ciguard.warehouses.gateway import Gateway
from ciguard.warehouses.protocol import Warehouse
from ciguard.workspace.workspace import Workspace


@contextmanager
def open_warehouse(
    adapter: Any, workspace: Workspace, third_party: Set[str]
) -> Iterator[tuple[Gateway, Warehouse]]:
    """Yield the Gateway and the Warehouse for an adapter.

    They connect only once something needs it, and until a sandbox is claimed nothing may write.
    `third_party` holds the names of the packages that are not the user's own.
    """
    run_all_hooks = workspace.settings.hooks == "all"
    guard = Guard(adapter.type(), adapter.config.credentials.database, third_party, run_all_hooks)
    traits = traits_of(adapter.type())
    gateway = resolve_name(traits.gateway)(adapter, guard, workspace)
    with gateway.opened():
        yield gateway, resolve_name(traits.warehouse)(gateway)
