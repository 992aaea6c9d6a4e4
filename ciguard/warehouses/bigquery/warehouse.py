"""The Warehouse for BigQuery, with datasets in place of schemas."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from google.api_core import exceptions
from google.cloud import bigquery

from ciguard.model.facts import BuiltColumn, Columns
from ciguard.model.project import Relation
from ciguard.model.sandbox import Sandbox
from ciguard.warehouses.generic import GenericWarehouse

LABEL = "ciguard"
_DAY_MS = 24 * 3600 * 1000
_STANDARD_TYPES = {"INTEGER": "int64", "FLOAT": "float64", "BOOLEAN": "bool"}


class BigQuery(GenericWarehouse):
    read_privilege = "roles/bigquery.dataViewer"

    @property
    def _client(self) -> Any:
        return self.adapter.connections.get_thread_connection().handle

    def schemas(self) -> list[str]:
        with self.gateway.housekeeping("list the datasets"):
            found = self._client.list_datasets(self.database, filter=f"labels.{LABEL}")
            return [dataset.dataset_id for dataset in found if _is_sandbox(dataset)]

    def create_schema(self, schema: str) -> None:
        sandbox = Sandbox.of_schema(schema)
        assert sandbox
        with self.gateway.housekeeping("create its temporary schema"):
            dataset = bigquery.Dataset(self._dataset(schema))
            dataset.labels = {LABEL: sandbox.id}
            dataset.location = self._location
            # By default the project's viewers are let in, and no policy tag would stop them.
            dataset.access_entries = [self._owner]
            # Expiry is the last resort, for a run that is killed and never followed by `clean`.
            days = 14 if sandbox.is_kept else 1
            dataset.default_table_expiration_ms = days * _DAY_MS
            self._client.create_dataset(dataset, exists_ok=True)

    @cached_property
    def _owner(self) -> Any:
        """The access entry for the run's own account. A federated one has no email address."""
        [(account,)] = self.gateway.rows("select session_user() as account")
        kind = "iamMember" if account.startswith("principal://") else "userByEmail"
        return bigquery.AccessEntry("OWNER", kind, account)

    @cached_property
    def _location(self) -> str | None:
        """The location for the sandbox: the profile's, or else that of the existing data.

        A job reads and writes in one location only.
        """
        if self.gateway.credentials.location:
            return str(self.gateway.credentials.location)
        candidates = [self.gateway.credentials.schema]
        for dataset in self._client.list_datasets(self.database, max_results=100):
            if not Sandbox.of_schema(dataset.dataset_id):
                candidates.append(dataset.dataset_id)
        for name in candidates:
            with suppress(exceptions.NotFound, exceptions.Forbidden):
                return str(self._client.get_dataset(self._dataset(name)).location)
        return None

    def drop_schema(self, schema: str) -> None:
        doing = f"delete the temporary dataset {schema}"
        with self.gateway.housekeeping(doing), suppress(exceptions.NotFound):
            dataset = self._client.get_dataset(self._dataset(schema))
            if _is_sandbox(dataset):
                self._client.delete_dataset(dataset, delete_contents=True, not_found_ok=True)

    def last_used(self, schema: str) -> float | None:
        """Return the time of the mark, or that of the dataset's making if it has expired."""
        with self.gateway.housekeeping(f"read the temporary dataset {schema}"):
            created: float = self._client.get_dataset(self._dataset(schema)).created.timestamp()
        return super().last_used(schema) or created

    def _dataset(self, schema: str) -> Any:
        # The client's own project is the one that pays, which may be another.
        return bigquery.DatasetReference(self.database, schema)

    def columns(self, relation: Relation) -> Columns:
        dataset = bigquery.DatasetReference(relation.database or self.database, relation.schema)
        with self.gateway.connected(), suppress(exceptions.NotFound):
            table = self._client.get_table(dataset.table(relation.identifier))
            return tuple(_columns(table.schema))
        return ()

    def query_columns(self, sql: str) -> Columns:
        # This is the form of dbt's own probe, whose filter excludes every partition.
        empty = f"select * from (\n{sql}\n) where false limit 0"
        with self.gateway.connected():
            _, rows = self.adapter.connections.raw_execute(empty)
        return tuple(_columns(rows.schema))


def _is_sandbox(dataset: Any) -> bool:
    """Whether a dataset has both a sandbox's name and that sandbox's label."""
    sandbox = Sandbox.of_schema(dataset.dataset_id)
    return sandbox is not None and dataset.labels.get(LABEL) == sandbox.id


def _columns(fields: Iterable[Any], parent: str | None = None) -> Iterator[BuiltColumn]:
    for field in fields:
        name = f"{parent}.{field.name}" if parent else field.name
        yield BuiltColumn(name, _type(field), parent)
        yield from _columns(field.fields, name)


def _type(field: Any) -> str:
    """Return a field's type as it is written in SQL. The API has the names of legacy SQL."""
    kind: str = _STANDARD_TYPES.get(field.field_type, field.field_type.lower())
    if field.fields:
        members = [f"{member.name} {_type(member)}" for member in field.fields]
        kind = f"struct<{', '.join(members)}>"
    if field.mode == "REPEATED":
        return f"array<{kind}>"
    return kind
