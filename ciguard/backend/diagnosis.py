"""What `doctor` asks of the warehouse. Production is only ever asked about."""

from ciguard.backend.survey import production_target
from ciguard.dbt.core.profile import Profile
from ciguard.model.errors import CiguardError
from ciguard.model.sandbox import Sandbox, owner_id
from ciguard.sandbox.cleanup import claim
from ciguard.warehouses.access import Access
from ciguard.warehouses.gateway import Gateway
from ciguard.warehouses.protocol import Warehouse
from ciguard.workspace.workspace import Workspace


def try_creating_a_schema(warehouse: Warehouse, workspace: Workspace) -> None:
    """Create and drop the schema of a sandbox. Raises CiguardError if the role may not."""
    sandbox = Sandbox.for_one_run(owner_id(workspace.repository.user()))
    schema = sandbox.schema("doctor")
    with claim(warehouse, sandbox):
        warehouse.create_schema(schema)
        warehouse.drop_schema(schema)


def production_access(gateway: Gateway, profile: Profile) -> Access:
    """Ask whether the target can write to production, without trying to."""
    try:
        return _production_access(gateway, profile)
    except CiguardError as error:
        return Access(None, error.message.rstrip("."))


def _production_access(gateway: Gateway, profile: Profile) -> Access:
    name = production_target(gateway.workspace, profile)
    production = profile.for_target(name).output if name else {}
    if name == profile.target:
        return Access(True, f"The target `{name}` is production's own.")
    with gateway.housekeeping("read the role's rights"):
        return gateway.write_access(production)
