"""All that the gate asks of dbt. Only plain data goes in and out, so a test can stand in for it."""

from collections.abc import Callable, Collection, Mapping, Sequence, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

from ciguard.backend.schemas import Schemas
from ciguard.model.errors import RenderError
from ciguard.model.facts import Caveats, Columns, CompiledModel, Facts
from ciguard.model.gaps import Gap
from ciguard.model.plan import Change
from ciguard.model.profile import Profile
from ciguard.model.progress import Progress
from ciguard.model.project import Project, Relation
from ciguard.model.report import Finding
from ciguard.model.run import Run
from ciguard.redaction.explainer import Explainer
from ciguard.warehouses.protocol import Warehouse

# How much of a node is built:
#   real        as its materialization says
#   stored      as `real`, but a view as a table, so that it is evaluated on its own side
#   columns     as a view, where that has the same columns
#   unenforced  as `columns`, and without its contract, so it may have columns that its YAML lacks
#   empty       as `real`, but a SQL model without rows
#   refreshed   as `empty`, in a full refresh
Form = Literal["real", "stored", "columns", "unenforced", "empty", "refreshed"]
Answer = TypeVar("Answer")
# Some work that is given a function which sends a query and returns its rows.
Job = Callable[[Callable[[str], Sequence[Sequence[Any]]]], Answer]


@dataclass(frozen=True)
class Documentation:
    """What dbt's documentation page needs, without secrets or values from rows."""

    # The catalog is that of this target.
    target: str
    page: str
    manifest: dict[str, Any]
    catalog: dict[str, Any]
    asset_paths: list[str]
    # The names of the user's models, seeds and snapshots that the warehouse lacks.
    missing: list[str]
    # The names of the models that have no compiled SQL.
    uncompiled: list[str]


@dataclass(frozen=True)
class Files:
    """Where one side's files are on disk. They may be a copy of a commit, or of the index."""

    root: Path
    project_dir: Path


class Side(Protocol):
    """The base or the head on the warehouse. It remembers where it has each node."""

    project: Project
    files: Files
    explainer: Explainer
    # Whether one of its runs has had hooks of the project.
    has_run_hooks: bool

    def place(self, node_id: str) -> Relation | None:
        """Where the node is read, unless that is where the target has it."""

    def read_at(self, node_id: str, place: Relation) -> None:
        """From now on, read the node there."""

    def relation(self, node_id: str) -> Relation | None:
        """Where the node is read, wherever that is."""

    def sandbox_place(self, node_id: str) -> Relation:
        """Where `build` would put it."""

    def build(
        self,
        ids: Collection[str],
        form: Form = "real",
        progress: Progress | None = None,
        run: Run | None = None,
    ) -> Run:
        """Build these nodes in the sandbox and run these data tests.

        A `run` is filled in as they end, and so has what passed before an interrupt or an outage.
        """

    def clear(self, ids: Collection[str]) -> None:
        """Drop what an earlier run has left where `build` would put these nodes."""

    def run_unit_tests(self, ids: Collection[str], progress: Progress, run: Run) -> None:
        """It fills in the run as `build` does."""

    def add_hooks(self, with_end: bool) -> None:
        """Have its next run, of either kind, begin with `on-run-start`."""

    def has_end_hooks(self) -> bool: ...

    def render_end_hook(self, package: str, code: str) -> str:
        """With `execute` false, so that it sends nothing. Raises RenderError."""

    def left_undone(self, node_id: str) -> list[Gap]:
        """What a build leaves out of the node, because it would reach outside the sandbox."""

    def own_sql(self, node_id: str) -> str:
        """The SQL of a node that was compiled, without its ephemeral parents. Else nothing."""

    def compile(self, node_id: str) -> CompiledModel:
        """As it was built, else as on a first run. Raises RenderError."""

    def compile_instead(self, node_id: str, template: str) -> str:
        """The SQL that the node would have with this template for its code. Raises RenderError."""

    def renderer(self, node_id: str) -> Callable[[str], str]:
        """Renders any template as this node's own, on a first run. Raises RenderError."""

    def columns(self, node_id: str) -> Columns:
        """Empty where the node has no relation. Raises RenderError where its query fails."""

    def query_columns(self, node_id: str, sql: str | None = None) -> Columns:
        """Of some SQL of the node's, or else of a query of its relation. Raises RenderError."""

    def spelled(self, node_id: str) -> str:
        """What can follow `from`: the node's relation, or an ephemeral model's pinned query.

        Raises RenderError.
        """

    def sampled(self, node_id: str) -> str:
        """As `spelled`, but only the rows in the window of --sample."""

    def run_jobs(self, jobs: Mapping[str, Job[Answer]]) -> dict[str, Answer | RenderError]:
        """Run a job for each of these nodes, on as many threads as dbt has."""

    def one_connection(self) -> AbstractContextManager[None]:
        """Lets all the reads in the block share a connection."""

    def fork(self, scratch: Schemas, area: str, days_later: int = 0) -> "Side":
        """A side that reads all where this one does, and builds in an area of its own."""

    def made_by_hooks(self) -> set[str]:
        """The names of what hooks have defined in the sandbox."""

    def start_over(self, after: "Side | None") -> None:
        """Have its next run begin with `on-run-start`, and find only what that side has made."""

    def absorb(self, fork: "Side") -> None:
        """Read what a fork has built where the fork has it."""


class Connection(Protocol):
    """dbt with the guard in front of it. It connects only once something needs that."""

    warehouse: Warehouse

    def head(self, schemas: Schemas | None = None) -> Side:
        """Without schemas, it only reads."""

    def base(self, schemas: Schemas, head: Side, own_files: bool, own_hooks: bool) -> Side:
        """It reads the head's data files and what its `on-run-start` made, unless told not to."""

    def rationed(self, seconds: float, message: str) -> AbstractContextManager[None]:
        """For work that a verdict can do without. It gets a share of the budget, and this long."""

    def hooks_guarded(self) -> AbstractContextManager[None]:
        """In this block, not even `hooks: all` lets a hook reach outside the sandbox."""

    def rationed_bytes(self) -> int | None:
        """What all such work has billed, where the warehouse bills by the byte."""

    def production_places(self) -> Mapping[str, Relation] | None:
        """By node id. None where no production is configured. Raises UnreadableError."""

    def undeployed(self) -> Set[str] | None:
        """The base's nodes that production has from other code, if told. Raises UnreadableError."""

    def production_place_after_change(self, node_id: str) -> Relation | None:
        """Where production will have a node or a source once the change has merged."""

    def stay_offline(self) -> None:
        """From now on a template that queries fails at once."""

    def bill(self) -> Facts:
        """What the statements so far have billed, and which of them had no estimate."""


class Backend(Protocol):
    """dbt, set up for one run."""

    # This is the user's own, also where a stand-in is parsed with.
    profile: Profile
    # An offline backend never connects, and does without a profile or its variables.
    offline: bool

    def head(self, afresh: bool = False) -> Project:
        """It is parsed once, unless it is wanted `afresh` after an edit. Raises ParseError."""

    def base(self) -> Project | None:
        """None where it does not parse, and `caveats` then says why. Raises for the head.

        Ask for the head afterwards: it is parsed again if the base has needed placeholders.
        """

    def head_files(self) -> Files: ...

    def select(self, selectors: Collection[str], on_any_target: bool = False) -> set[str]:
        """The ids of the head's nodes that any of dbt's selectors stands for.

        One that matches nothing is an error, unless it is meant `on_any_target` and so may stand
        for nodes that are disabled on this one.
        """

    def variables(self, *projects: Project | None) -> set[str] | None:
        """The names of the environment's variables that the run so far and these sides need.

        None means that a parse has read the clock, so no result of the run may be kept.
        """

    def parse_with_dbt_2(self) -> Facts:
        """The head's new errors in the eyes of a dbt 2 on PATH. They are no part of a receipt."""

    def caveats(self) -> Caveats:
        """What the parses so far had to do without."""

    def parse_for_production(self, change: Change) -> Facts:
        """What keeps the head from parsing for production's target. It needs no connection."""

    def emptied_selectors(self, change: Change) -> list[Finding]:
        """One for each selector of selectors.yml that has stopped choosing nodes."""

    def production_names(self) -> Mapping[str, Relation]:
        """Where production has the base's nodes, as far as is known without a connection."""

    def connect(self, with_project: bool = True) -> AbstractContextManager[Connection]:
        """Without the project, it also works on one that does not parse, but has no sides."""

    def documentation(self, target: str) -> Documentation:
        """Parse and compile the head for a target, and read that target's catalog."""

    def renew_cache(self) -> bool:
        """Parse the head in full for later runs to start from, and tell whether that is kept."""
