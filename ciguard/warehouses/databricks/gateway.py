"""The Gateway for Databricks, where a catalog of `catalogs.yml` can say where files go."""

from collections.abc import Callable
from typing import Any

from ciguard.dbt.core import patches
from ciguard.model.gaps import Why
from ciguard.warehouses.databricks import needs_location
from ciguard.warehouses.gateway import Gateway, Patches
from ciguard.warehouses.outages import OutageKind, any_outage

_TRANSPORT_ERRORS = ("databricks.RequestError", "databricks.InvalidServerResponseError")


class DatabricksGateway(Gateway):
    def guarding(self, manager: type) -> Patches:
        yield from super().guarding(manager)
        yield patches.CATALOG_RELATION.around(self._managed)

    def outage_kind(self, error: BaseException) -> OutageKind | None:
        return any_outage(error, _TRANSPORT_ERRORS)

    def _managed(self, build_relation: Callable[[Any, Any], Any], adapter: Any, model: Any) -> Any:
        """Have a sandbox's table managed. Under the catalog's root, its path is production's."""
        relation = build_relation(adapter, model)
        if relation and relation.location_root and self.guard.inside(model.database, model.schema):
            relation.location_root = None
            if needs_location(model.database, relation.table_format, relation.file_format):
                relation.file_format = "delta"
                self.guard.note(Why.BUILT_AS_DELTA.gap(model.unique_id))
        return relation
