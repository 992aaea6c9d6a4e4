"""What a team's rule looks at and gives back. These names are a promise, so they are few.

Every field but the name has a default, so that a rule's test can make a subject in one line.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, Literal

from ciguard.rules.public.read_only import read_only
from ciguard.sql.type_families import Family, type_family

# A column that a test makes takes its family from its type.
_FROM_TYPE: Any = None


@dataclass(frozen=True)
class Problem:
    """What a rule finds wrong."""

    message: str
    # The default is the first line of the rule's docstring.
    fix: str = ""
    _: KW_ONLY
    # The finding points at this column's entry, and the column's waivers cover it.
    column: str | None = None
    # The finding points at this line of the subject's `code`, and not at its YAML entry.
    line: int | None = None
    # The problem is old debt if the base has one with this key. The default is the message,
    # whatever its numbers are.
    key: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class _Named:
    """A read-only thing that goes by its name in a message."""

    name: str

    def __post_init__(self) -> None:
        for held in fields(self):
            object.__setattr__(self, held.name, read_only(getattr(self, held.name)))

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


@dataclass(frozen=True, eq=False, repr=False)
class Test(_Named):
    """An enabled data test or unit test.

    A generic test's name is its macro's, such as `unique` or `dbt_utils.recency`.
    """

    # pytest would take the class for a group of tests.
    __test__ = False

    _: KW_ONLY
    kind: Literal["generic", "singular", "unit"] = "generic"
    column: str | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    config: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, repr=False)
class Column(_Named):
    """A column, with what its YAML entry says if it has one."""

    type: str = ""
    _: KW_ONLY
    type_family: Family = _FROM_TYPE
    is_listed: bool = True
    description: str = ""
    data_type: str | None = None
    meta: Mapping[str, Any] = field(default_factory=dict)
    tags: Sequence[str] = ()
    constraints: Sequence[Mapping[str, Any]] = ()
    tests: Sequence[Test] = ()
    # In the columns of a seed, a snapshot or a source, this is that.
    model: "Dataset" = field(default_factory=lambda: Model("model"))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.type_family is _FROM_TYPE:
            object.__setattr__(self, "type_family", type_family("", self.type) or "other")


@dataclass(frozen=True, eq=False, repr=False)
class Resource(_Named):
    """What everything in a dbt project has."""

    _: KW_ONLY
    # Both paths are relative to the dbt project, with forward slashes.
    path: str = ""
    yaml_path: str | None = None
    # This names the third-party package that it comes from, and is None for the team's own.
    package: str | None = None
    description: str = ""
    config: Mapping[str, Any] = field(default_factory=dict)
    meta: Mapping[str, Any] = field(default_factory=dict)
    tags: Sequence[str] = ()
    parents: "Sequence[Dataset]" = ()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Exposure(Resource):
    type: str = "dashboard"
    owner: str | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dataset(Resource):
    """What a model, a seed, a snapshot and a source have in common."""

    # This is the SQL or Python as it is written. A seed and a source have none.
    code: str = ""
    # These are as they were built. A source is not built, and has the listed ones.
    columns: Sequence[Column] = ()
    # These are as the YAML has them, and their `type` is their `data_type`.
    listed_columns: Sequence[Column] = ()
    tests: Sequence[Test] = ()
    children: "Sequence[Dataset]" = ()
    # These read it directly, or through a metric.
    exposures: Sequence[Exposure] = ()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model(Dataset):
    version: str | None = None
    language: str = "sql"
    access: str = "protected"
    constraints: Sequence[Mapping[str, Any]] = ()
    # These are all the team's own models, for a rule that compares them.
    project_models: "Sequence[Model]" = ()
    # This tells the built-in conventions how to read the code.
    _adapter: str = ""

    def __str__(self) -> str:
        if self.version:
            return f"{self.name}.v{self.version}"
        return self.name


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Seed(Dataset):
    pass


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Snapshot(Dataset):
    pass


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Source(Dataset):
    """One table of a source. `name` is the table's."""

    source_name: str = "source"
    source_description: str = ""
    loader: str = ""
    has_freshness: bool = False

    def __str__(self) -> str:
        return f"{self.source_name}.{self.name}"
