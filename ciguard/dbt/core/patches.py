"""Every attribute of dbt, its adapters and their drivers that ciguard replaces, and why.

A patch lasts for a `with` block. If its attribute is missing the run stops, since a rename in dbt
would otherwise switch a fix or a part of the guard off unseen. Only a patch whose absence cannot
let a write or a fault through may be optional.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from typing import Any

from ciguard.dbt.core.installation import installed_version
from ciguard.model.errors import CiguardError

# These owners differ from adapter to adapter, so `wrapped` is given the class.
_MANAGER = "the connection manager"
_ADAPTER = "the adapter"
_LOADER = "dbt.parser.manifest:ManifestLoader"
_FILES = "dbt.parser.read_files"
_COMPILER = "dbt.compilation:Compiler"
_JINJA = "jinja2.sandbox:SandboxedEnvironment"
_DUCKDB = "dbt.adapters.duckdb.environments.local:LocalEnvironment"
_RELATION = "duckdb:DuckDBPyRelation"
_BIGQUERY = "google.cloud.bigquery:Client"


@dataclass(frozen=True)
class Patch:
    # A module, or `module:Class`.
    owner: str
    attribute: str
    reason: str
    # The first version of dbt that needs it, unless all do.
    since: tuple[int, int] | None = None
    # The last one that does, unless the newest still needs it.
    until: tuple[int, int] | None = None
    # It is applied wherever the attribute exists, which may vary with any library's version.
    optional: bool = False

    @contextmanager
    def wrapped(self, wrap: Callable[[Any], Any], owner: Any = None) -> Iterator[None]:
        """Replace the attribute with what `wrap` makes of it."""
        if not self._applies():
            yield
            return
        owner, original = self._find(owner)
        is_inherited = self.attribute not in vars(owner)
        own = vars(owner).get(self.attribute)
        setattr(owner, self.attribute, wrap(original))
        try:
            yield
        finally:
            if is_inherited:
                delattr(owner, self.attribute)
            else:
                setattr(owner, self.attribute, own)

    def around(
        self, function: Callable[..., Any], owner: Any = None
    ) -> AbstractContextManager[None]:
        """Have `function` called instead, with the original as its first argument."""

        def wrap(original: Any) -> Any:
            return lambda *arguments, **keywords: function(original, *arguments, **keywords)

        return self.wrapped(wrap, owner)

    def _applies(self) -> bool:
        if self.optional:
            try:
                return hasattr(resolve_name(self.owner), self.attribute)
            except (ImportError, AttributeError):
                return False
        if self.until and installed_version() > self.until:
            return False
        return not self.since or installed_version() >= self.since

    def _find(self, owner: Any) -> tuple[Any, Any]:
        try:
            owner = owner or resolve_name(self.owner)
            return owner, getattr(owner, self.attribute)
        except (ImportError, AttributeError) as error:
            raise CiguardError(
                f"ciguard cannot work with this version of dbt or of its adapter: {self.owner} "
                f"has no `{self.attribute}`. It is needed for this: {self.reason}",
                "Upgrade ciguard, or install a version that docs/reference/warehouses.md lists.",
            ) from error


def require_targets() -> None:
    """Look for all of dbt-core's targets now, since dbt would blame a node for a later error.

    An adapter's are looked for when the guard is put in front of it.
    """
    of_adapters = (_MANAGER, _ADAPTER, _DUCKDB, _RELATION, _BIGQUERY)
    for patch in globals().values():
        if not isinstance(patch, Patch) or patch.owner in of_adapters:
            continue
        if not patch.optional and patch._applies():
            patch._find(None)


# Parsing
LOAD_ENV_FILE = Patch(
    "dbt.cli.main", "load_dotenv", "`.env` must not bring back cleared flags.", since=(1, 12)
)
JINJA_BUILTINS = Patch(
    "dbt.context.base:BaseContext",
    "generate_builtins",
    "Caches depend on each `env_var`, and a run has one `run_started_at` and `invocation_id`.",
)
_SEES_CLOCK = "What is parsed from the clock is not cached."
JINJA_NAME = Patch("jinja2.runtime:Context", "resolve_or_missing", _SEES_CLOCK)
JINJA_ATTRIBUTE = Patch(_JINJA, "getattr", _SEES_CLOCK)
JINJA_ITEM = Patch(_JINJA, "getitem", _SEES_CLOCK)
JINJA_CALL = Patch(_JINJA, "call", _SEES_CLOCK)
LOAD_MANIFEST = Patch(_LOADER, "load", "Only safe edits are parsed partially.")
WRITE_PARSE_CACHE = Patch(
    _LOADER, "write_manifest_for_partial_parse", "Only a full parse is cached."
)
PARTIAL_PARSING = Patch("dbt.parser.manifest", "PartialParsing", "The edited files are checked.")
LOAD_SOURCE_FILE = Patch(_FILES, "load_source_file", "An edit is told by content, and not by time.")
NORMALIZE_FILE = Patch(_FILES, "normalize_file_contents", "White space counts.", since=(1, 12))

# Speed. Each saves at least 2% of the processor time of one of the benchmark's checks.
_speed = partial(Patch, optional=True)
_MANIFEST = "dbt.contracts.graph.manifest:Manifest"
_EVENTS = "dbt_common.events.event_manager:EventManager"
_PLUGINS = "dbt.plugins.manager:PluginManager"
_CONFIG = "dbt_common.dataclass_schema:dbtClassMixin"
_FLAG = "dbt_common.behavior_flags:BehaviorFlagRendered"
BUILD_FLAT_GRAPH = _speed(_MANIFEST, "build_flat_graph", "`graph` is made on demand.")
FIRE_EVENT = _speed(_EVENTS, "fire_event", "An event that nobody reads is not worded.")
FIND_PLUGINS = _speed(_PLUGINS, "get_prefixed_modules", "The installed modules are listed once.")
VALIDATE_CONFIG = _speed(_CONFIG, "validate", "Equal configs are validated once.")
PARSE_JINJA = _speed("jinja2:Environment", "parse", "A macro is parsed once.")
COMPILE_JINJA = _speed("jinja2:Environment", "compile", "A template is compiled once.")
SCHEMA_DEFAULT = _speed("mashumaro.jsonschema.schema", "_default", "A plain value needs no class.")
FLAG_SOURCE = _speed(_FLAG, "_default_source", "A flag is named without reading the stack's files.")
ENV_SECRETS = _speed("dbt_common.exceptions.base", "env_secrets", "A parse lists the secrets once.")

# Building
TEMPLATE_ADAPTER = Patch(
    "dbt.context.providers:RuntimeDatabaseWrapper",
    "__getattr__",
    "A template's lookups find what the run has built.",
)
COMPILE_CODE = Patch(
    _COMPILER, "_compile_code", "Templates read the run's instant, and subqueries get names."
)
COMPILE_NODE = Patch(_COMPILER, "compile_node", "A model's query reads the run's instant.")
CALL_MACRO = Patch(
    "dbt.clients.jinja:MacroGenerator", "__call__", "Both sides stamp a snapshot's rows alike."
)
MICROBATCH_END = Patch(
    "dbt.materializations.incremental.microbatch:MicrobatchBuilder",
    "__init__",
    "Both sides build the same batches.",
    since=(1, 9),
)
SETUP_MANIFEST = Patch(
    "dbt.cli.requires",
    "setup_manifest",
    "A build knows the catalogs of `catalogs.yml`.",
    since=(1, 10),
    until=(1, 11),
)

# The guard
OPEN = Patch(_MANAGER, "open", "Connections are confined, or refused while offline.")
CLOSE = Patch(_MANAGER, "close", "An unused connection is not opened to be closed.")
CANCEL_OPEN = Patch(_MANAGER, "cancel_open", "dbt may end its own sessions.")
ADD_QUERY = Patch(_MANAGER, "add_query", "The guard sees each statement.")
EXECUTE = Patch(_MANAGER, "execute", "The guard sees statements that skip `add_query`.")

# DuckDB
SUBMIT_PYTHON_JOB = Patch(_ADAPTER, "submit_python_job", "A Python model can be cancelled.")
RUN_PYTHON_JOB = Patch(_DUCKDB, "submit_python_job", "A Python model's session is read-only.")
LOAD_PLUGIN_SOURCE = Patch(_DUCKDB, "load_source", "A plugin loads only into the sandbox.")
RELATION_QUERY = Patch(_RELATION, "query", "The guard sees a relation's own statements.")
DEFAULT_CONNECTION = tuple(
    Patch("duckdb", function, "A Python model writes no file through the module's connection.")
    for function in ("execute", "executemany", "sql", "query", "from_query")
)
FILE_WRITES = (
    *(
        Patch(_RELATION, method, "A Python model writes no file.")
        for method in ("write_csv", "to_csv", "write_parquet", "to_parquet")
    ),
    Patch("duckdb", "write_csv", "A Python model writes no file."),
)

# Snowflake
EXECUTE_MODEL = Patch(
    "dbt.task.run:ModelRunner", "execute", "A dynamic table leaves what it reads alone."
)
RELEASE = Patch(_MANAGER, "release", "A session serves the next thread without a new login.")

# Databricks
CATALOG_RELATION = Patch(
    "dbt.adapters.databricks.impl:DatabricksAdapter",
    "build_catalog_relation",
    "A catalog's `location_root` holds production's files.",
    # Without it the guard refuses the location. Adapters without catalogs lack the method.
    optional=True,
)

# BigQuery
RAW_EXECUTE = Patch(_MANAGER, "raw_execute", "The guard sees each of BigQuery's statements.")
RUN_QUERY_JOB = Patch(_MANAGER, "_query_and_results", "Each job is held to the budget.")
START_QUERY_JOB = Patch(_BIGQUERY, "query", "What a failed job billed counts.")
CALL_API = Patch(_BIGQUERY, "_call_api", "A request does not wait for ever.")
BIGQUERY_WRITES = tuple(
    Patch(_BIGQUERY, method, "The guard sees writes through the API.")
    for method in (
        *("create_dataset", "update_dataset", "delete_dataset"),
        *("create_table", "update_table", "delete_table", "copy_table"),
        *("load_table_from_file", "load_table_from_uri"),
    )
)
