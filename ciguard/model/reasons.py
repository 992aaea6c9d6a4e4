"""Why a node is in a plan."""

from dataclasses import dataclass, field
from enum import Enum, unique

from ciguard.model.report import Edit


@unique
class Because(Enum):
    """Each entry has its sentence, which the details of a `Reason` complete."""

    # Its own inputs differ.
    NEW = "new"
    ENABLED = "enabled by this change"
    RENAMED = "renamed from {name}"
    CODE = "its code changed"
    LAST_COMMENT = "a comment ends its last line, which its materialization continues"
    CONFIG = "config `{name}` changed"
    CONFIG_VALUE = "config `{name}` changed from {before} to {after}"
    CONFIG_SOURCE = "the Jinja that sets config `{name}` changed"
    WHOLE_CONFIG_SOURCE = "the Jinja that sets its config changed"
    RELATION = "its table has another name or place"
    RELATION_MOVED = "its table moved from {before} to {after}"
    ROWS = "its rows changed"
    FILE = "data file {name} changed"
    REF = "its ref to {name} now means something else"
    METRIC = "what it reads of metric `{name}` changed"
    ARGUMENTS = "its arguments changed"
    CONTRACT = "its contract changed"
    PROPERTY = "its `{name}` changed, which is read when it is built"
    GRAPH = "it reads `graph`, and the project's metadata changed"
    PARENTS_ADDED = "now reads {names}"
    PARENTS_DROPPED = "no longer reads {names}"
    PARENTS_RENAMED = "reads renamed {names}"

    # A macro or a var differs.
    SHARED = "{name} {verb}"
    SHARED_THROUGH = "{name} {verb}, {use} by {reader}"
    SHARED_BY_NAME = "{name} {verb}, and may be {use} by a name that {reader} computes"
    SHARED_BY_ALL = "{change}, which is used before anything is built"

    # Something else differs that bears on every node.
    SETTING = "`{name}` changed in dbt_project.yml, which bears on every model"
    ON_RUN_START = "`on-run-start` of {name} changed, which runs before every model"
    ON_RUN_START_FILE = "data file {name} changed, which `on-run-start` reads before every model"
    ON_RUN_START_REF = "the ref to {name} in `on-run-start` now means something else"
    PLUGIN_FILE = "{name} changed, part of a DuckDB plugin that sets up every connection"

    # It is built, although its result is the same.
    LISTED_COLUMNS = "its YAML lists other columns"
    LISTED_TYPE = "its YAML gives a column another type"
    WAIVER_GONE = "a rule about its columns is no longer waived"
    STORED_DESCRIPTION = "a description changed that is written to the warehouse"

    # It is only reviewed.
    MOVED = "moved from {path}"
    ENTRY_GONE = "its YAML entry is gone"
    ENTRY_NEW = "its YAML entry is new"
    ENTRY_MOVED = "its YAML entry moved"
    ENTRY = "its YAML entry changed"
    TEXT = "its file changed, but not its result"
    DOCUMENTATION = "its documentation changed"
    WAIVERS = "the rules that it waives changed"
    META = "its meta changed"
    TAGS = "its tags changed"
    PROPERTIES = "its properties changed"
    OWN_TESTS = "{noun} {names} {verb}"

    # It is there for another node, or for the command.
    DOWNSTREAM = "downstream of {names}"
    TESTS = "tests {names}"
    READS = "reads {names}"
    NEEDED = "needed by {name}"
    NAMED = "named on the command line"
    ALL_GIVEN = "--all was given"
    NO_BASE = "there is nothing to compare with"

    def reason(self, **details: object) -> "Reason":
        """It drops a detail that the sentence lacks, so that two reasons never say the same."""
        used = sorted(name for name in details if f"{{{name}}}" in self.value)
        return Reason(self, tuple((name, str(details[name])) for name in used))


@dataclass(frozen=True)
class Reason:
    because: Because
    details: tuple[tuple[str, str], ...] = ()
    # The changed macro or var, if that is the reason.
    edit: Edit | None = field(default=None, compare=False)

    @property
    def text(self) -> str:
        """The sentence. It is only there to be shown: what decides anything looks at `because`."""
        return self.because.value.format_map(dict(self.details))
