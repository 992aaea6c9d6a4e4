"""The Connection that dbt's adapter makes: the two sides, and the way to production."""

from collections.abc import Mapping, Set
from contextlib import AbstractContextManager, suppress
from typing import Any

from ciguard.backend.dbt_side import DbtSide
from ciguard.backend.parses import Parses
from ciguard.backend.protocol import Side
from ciguard.backend.schemas import Schemas
from ciguard.dbt.core.adapters import load_credentials
from ciguard.dbt.core.runner import Runner
from ciguard.model.errors import CiguardError, ParseError, UnreadableError
from ciguard.model.facts import Facts
from ciguard.model.gaps import Why
from ciguard.model.project import Relation
from ciguard.redaction.messages import tidy
from ciguard.warehouses.gateway import Gateway
from ciguard.warehouses.protocol import Warehouse


class DbtConnection:
    def __init__(
        self, parses: Parses, runner: Runner, gateway: Gateway, warehouse: Warehouse
    ) -> None:
        self.warehouse = warehouse
        self._parses = parses
        self._runner = runner
        self._gateway = gateway
        self._state = runner.options.state
        self._defer = gateway.workspace.settings.defer

    def head(self, schemas: Schemas | None = None) -> DbtSide:
        return DbtSide(self._parses.head(), self._runner, self._gateway, self.warehouse, schemas)

    def base(self, schemas: Schemas, head: Side, own_files: bool, own_hooks: bool) -> DbtSide:
        assert isinstance(head, DbtSide)
        parsed = self._parses.base
        base = DbtSide(parsed, self._runner, self._gateway, self.warehouse, schemas, "base")
        base.column_views = head.column_views
        if own_files:
            base.folder = parsed.checkout.project_dir
        # The base's models call the base's functions, which its own hooks make over the head's.
        base.overlay.inherit(head.overlay, only_types=own_hooks)
        if (own_hooks or head.overlay.routines()) and not self._gateway.guard.run_all_hooks:
            base.add_hooks(with_end=False)
        return base

    def rationed(self, seconds: float, message: str) -> AbstractContextManager[None]:
        return self._gateway.rationed(seconds, message)

    def rationed_bytes(self) -> int | None:
        return self._gateway.rationed_bytes()

    def production_places(self) -> Mapping[str, Relation] | None:
        if self._state:
            places = self._parses.state.relations()
            self._reach_databases({place.database for place in places.values()})
            return places
        target = self._defer
        if not target:
            return None
        if target not in self._parses.head().profile.outputs:
            raise UnreadableError(f"the profile has no target `{target}`")
        if problem := self._gateway.reach(self._credentials(target)):
            raise UnreadableError(f"the target `{target}` is out of reach: {problem}")
        try:
            return self._parses.production_places(target)
        except (CiguardError, ParseError) as error:
            raise UnreadableError(f"the project does not parse for `{target}`: {error}") from None

    def undeployed(self) -> Set[str] | None:
        return self._parses.undeployed()

    def production_place_after_change(self, node_id: str) -> Relation | None:
        if self._defer and self._defer in self._parses.head().profile.outputs:
            with suppress(CiguardError, ParseError):
                return self._parses.head_places(self._defer).get(node_id)
        return None

    def stay_offline(self) -> None:
        self._gateway.offline = True

    def bill(self) -> Facts:
        facts = Facts(bytes_billed=self._gateway.bytes_billed())
        facts.notices += self._gateway.cost_notices()
        for node_id, reason in self._gateway.unestimated().items():
            facts.unchecked.append(Why.NOT_ESTIMATED.gap(node_id, error=reason))
        return facts

    def _credentials(self, target: str) -> Any:
        try:
            return load_credentials(self._parses.head().config, target)
        except Exception as error:
            cause = tidy(str(error))
            raise UnreadableError(f"the target `{target}` does not render: {cause}") from None

    def _reach_databases(self, databases: set[str | None]) -> None:
        """A manifest names databases, but only the profile knows where a DuckDB file is."""
        wanted = databases - {self.warehouse.database}
        for target in self._parses.head().profile.outputs:
            if not wanted:
                return
            try:
                credentials = self._credentials(target)
            except UnreadableError:
                continue
            if credentials.database in wanted and not self._gateway.reach(credentials):
                wanted.remove(credentials.database)
