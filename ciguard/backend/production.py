"""What is known of production without a connection: its tables, its code, and how it parses."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property

from ciguard.backend.parses import Parses
from ciguard.dbt.core.parse_errors import MissingVariableError
from ciguard.dbt.core.parser import Checkout, Parsed
from ciguard.dbt.core.speedups import lasting_objects
from ciguard.dbt.env_vars import placeholders_for
from ciguard.dbt.load.production_manifest import ProductionManifest
from ciguard.deploy.relations import Relations, is_protected
from ciguard.model.errors import CiguardError, ParseError, UnreadableError
from ciguard.model.facts import Facts
from ciguard.model.gaps import Why
from ciguard.model.plan import Change
from ciguard.model.project import Node, Project, Relation
from ciguard.model.report import Finding
from ciguard.selection.planner import make_plan
from ciguard.selection.structure import may_parse_otherwise, reads_target
from ciguard.workspace.export import export_commit


class ProductionParses:
    def __init__(self, parses: Parses) -> None:
        self._parses = parses
        self._workspace = parses.workspace
        self._progress = parses.runner.progress
        self._head_places: dict[str, dict[str, Relation]] = {}

    @cached_property
    def state(self) -> ProductionManifest:
        """Production's manifest, which `--state` names. A large one is slow to read."""
        assert self._workspace.options.state
        with lasting_objects():
            return ProductionManifest(self._workspace.options.state)

    def places(self, target: str) -> dict[str, Relation]:
        """Where a target has each relation. Production runs the base, if there is one."""
        parses = self._parses
        if not parses.has_base:
            return self.head_places(target)
        places: dict[str, Relation] | None = parses.load(target)
        if places is None:
            places = self._find_places(parses.base_files, target)
            parses.store(places, parses.variables(), target)
        return places

    def head_places(self, target: str) -> dict[str, Relation]:
        if target not in self._head_places:
            self._head_places[target] = self._find_places(self._parses.head_files, target)
        return self._head_places[target]

    def _find_places(self, checkout: Checkout, target: str) -> dict[str, Relation]:
        self._progress.phase(f"Finding the tables of {target}")
        return _places(self._parses.parse(checkout, target))

    def names(self) -> Mapping[str, Relation]:
        """Where production has the base's nodes. It is empty where that cannot be told."""
        if self._workspace.options.state:
            return self.state.relations()
        target = self._workspace.settings.defer
        output = self._parses.head.profile.outputs.get(target or "")
        # A placeholder for one of the target's variables could end up in a name.
        if target and output and not placeholders_for(str(output)):
            with suppress(CiguardError, ParseError):
                return self.places(target)
        return {}

    def undeployed(self) -> set[str] | None:
        """The ids of the base's nodes whose own inputs are not those that production has run.

        None means that nothing says what it runs. Raises UnreadableError.
        """
        parses, ref = self._parses, self._workspace.settings.deployed
        state = self._workspace.options.state
        if not state and not ref:
            return None
        side = (parses.stored_base or parses.base) if parses.has_base else parses.head
        if ref and not state:
            return self._changed_since(ref, side.project)
        return self.state.other_code(side.project, side.written)

    def _changed_since(self, ref: str, project: Project) -> set[str]:
        workspace, repository = self._workspace, self._workspace.repository
        # A clone made by CI has `origin/release`, but no `release`.
        commit = repository.resolve(ref) or repository.resolve(f"{repository.remote()}/{ref}")
        if commit is None:
            raise CiguardError(
                f"`deployed: {ref}` is not a branch, tag or commit of this repository.",
                "Fetch it, as with `git fetch --tags`, or correct `deployed:` in ciguard.yml.",
            )
        if not workspace.options.all and commit == workspace.base.commit:
            return set()
        self._progress.phase("Parsing the deployed commit")
        tree = export_commit(repository, commit, self._parses.runner.scratch / "deployed")
        if not (tree.root / workspace.directory / "dbt_project.yml").is_file():
            raise UnreadableError(f"the deployed commit `{ref}` has no dbt project in this folder")
        try:
            deployed = self._parses.parse(self._parses.with_packages(tree)).project
        except (CiguardError, ParseError) as error:
            raise UnreadableError(f"the deployed commit `{ref}` does not parse: {error}") from None
        return {node.id for node in make_plan(project, deployed).nodes.values() if node.changed}

    def try_parse(self, change: Change) -> Facts:
        """What production's jobs would meet in their parse, before they build anything."""
        parses = self._parses
        target = parses.users_profile.production_target(self._workspace.settings.defer)
        if target == parses.profile.target or not may_parse_otherwise(change):
            return Facts()
        if target is None:
            if parses.users_profile.outputs or not reads_target(change.head):
                return Facts()
            cause = "no profile here has its target, and ciguard.yml has no `defer` to name it"
            return Facts(unchecked=[Why.PRODUCTION_UNPARSED.gap(target="production", error=cause)])
        try:
            head = self._attempt(parses.head_files, target)
            if isinstance(head, Parsed):
                if not head.profile.stand_in:
                    self._head_places[target] = _places(head)
                return Facts(failures=list(self._histories_left(change, head)))
            if not change.base or isinstance(self._attempt(parses.base_files, target), Parsed):
                return Facts(failures=[_unparsed(head, target)])
            gap = Why.PRODUCTION_NEVER_PARSED.gap(target=target)
        except MissingVariableError as error:
            parses.reads.otherwise.add(error.name)
            gap = Why.PRODUCTION_NEEDS_VARIABLE.gap(target=target, name=error.name)
        except CiguardError as error:
            gap = Why.PRODUCTION_UNPARSED.gap(target=target, error=error.message)
        return Facts(unchecked=[gap])

    def _attempt(self, checkout: Checkout, target: str) -> Parsed | ParseError:
        """Raises CiguardError if nothing tells whether the side parses."""
        self._progress.phase(f"Parsing for {target}")
        try:
            parsed = self._parses.parse_anyhow(checkout, target)
            # This finds the cycles.
            _ = parsed.project
        except ParseError as error:
            return error
        return parsed

    def _histories_left(self, change: Change, head: Parsed) -> Iterator[Finding]:
        """Yield a finding for each node that keeps rows, and whose table moves only there."""
        # A gap without a node is about the macros that name all tables.
        unseen = {gap.node for gap in change.plan.unchecked if gap.check == "target"}
        if change.base is None or not unseen:
            return
        seen = {history.node for history in Relations(change).histories({})}
        base_ids = {}
        for node in change.head.nodes.values():
            base_id = change.plan.base_ids.get(node.id, node.id)
            if node.owned and node.keeps_rows and base_id not in seen and unseen & {node.id, None}:
                base_ids[node.id] = base_id
        if not base_ids:
            return
        target, head_places = head.profile.target, _places(head)
        try:
            if head.profile.stand_in:
                # A stand-in's places are never kept, but those of both sides can be compared.
                base_places = _places(self._parses.parse_anyhow(self._parses.base_files, target))
            else:
                base_places = self.places(target)
        except ParseError:
            # Main does not parse for that target, and the gaps say what was not seen.
            return
        for node_id, base_id in base_ids.items():
            old, new = base_places.get(base_id), head_places.get(node_id)
            if old and new and old != new:
                yield _moved(change.head.nodes[node_id], old, new, target)


def _places(parsed: Parsed) -> dict[str, Relation]:
    places = {}
    for node_id, node in {**parsed.manifest.nodes, **parsed.manifest.sources}.items():
        if node.relation_name and node.resource_type != "test":
            places[node_id] = Relation(node.database, node.schema, node.identifier)
    return places


def _unparsed(error: ParseError, target: str) -> Finding:
    return error.finding(
        f"Look for what depends on `target`. `dbt parse --target {target}` shows the error.",
        f"The project does not parse for the target `{target}`, so nothing would run there: ",
    )


def _moved(node: Node, before: Relation, after: Relation, target: str) -> Finding:
    old, new = (f"`{place.schema}.{place.identifier}`" for place in (before, after))
    if old == new:
        new = f"the database `{after.database}`"
    loss = "It starts afresh, and loses the rows that its sources no longer have."
    if is_protected(node):
        loss = "It needs a migration: it starts without its history."
    message = f"On the target `{target}`, {node.name} moves from {old} to {new}. {loss}"
    fix = "Copy the old table to the new place before production's next run, and keep it."
    return Finding("relation-moved", "warning", message, fix, node.id, path=node.path)
