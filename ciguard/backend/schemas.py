"""The schemas of one sandbox that a run has made."""

from ciguard.model.project import Relation
from ciguard.model.sandbox import Sandbox
from ciguard.warehouses.protocol import Warehouse


class Schemas:
    def __init__(self, warehouse: Warehouse, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.made: list[str] = []
        self._warehouse = warehouse

    def place(self, original: Relation, area: str = "") -> Relation:
        """Return where this sandbox has a relation.

        That is always in the target's own database, since the relation's may be production's.
        """
        database = self._warehouse.database
        if original.database not in (database, None):
            # Schemas of one name in two databases must not share a sandbox schema.
            area = f"{area}{original.database}"
        schema = self.sandbox.schema(original.schema, area)
        return Relation(database, schema, original.identifier)

    def ensure(self, schema: str) -> None:
        """Create a schema, unless this run has done so already."""
        if schema in self.made:
            return
        # The schema is noted first, so that an interrupt in between cannot leave it behind.
        self.made.append(schema)
        self._warehouse.create_schema(schema)
        if self.sandbox.is_kept:
            self._warehouse.mark_used(schema)

    def drop(self) -> None:
        while self.made:
            self._warehouse.drop_schema(self.made[-1])
            self.made.pop()
