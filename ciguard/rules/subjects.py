"""What a team's rule looks at. These names are a promise, so they are few.

Every field but the name has a default, so that a rule's test can make a subject in one line. All
rules share a subject's lists and dicts, so none may change one.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, Literal, NoReturn, TypeVar

from ciguard.sql.type_families import Family, type_family

# A column that a test makes takes its family from its type.
_FROM_TYPE: Any = None
Item = TypeVar("Item")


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


def read_only(value: Any) -> Any:
    """A value whose lists and dicts, at any depth, are copies that cannot be changed."""
    if isinstance(value, Mapping):
        return ReadOnlyDict({key: read_only(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return ReadOnlyList(map(read_only, value))
    return value


def _refuse(*args: Any, **keywords: Any) -> NoReturn:
    raise TypeError("what a rule is shown is read-only, so change a copy of it")


class ReadOnlyDict(dict[Any, Any]):
    """This is a dict, so that `isinstance`, `==` and `json.dumps` work as in a rule's test."""

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a plain dict."""
        return dict, (dict(self),)


class ReadOnlyList(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __contains__(self, wanted: object) -> bool:
        """A name is found too, since `"ssn" in model.columns` must not be quietly false."""
        return any(wanted in (item, getattr(item, "name", item)) for item in self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a plain list."""
        return list, (list(self),)


class LazyList(Sequence[Item]):
    """A read-only list that is made when it is first read, since the graph leads everywhere."""

    def __init__(
        self, make: Callable[[], Iterable[Item]], on_read: Callable[[], None] = lambda: None
    ) -> None:
        self._make = make
        self._on_read = on_read
        self._made: list[Item] | None = None

    def _items(self) -> list[Item]:
        self._on_read()
        if self._made is None:
            self._made = ReadOnlyList(self._make())
        return self._made

    def __getitem__(self, index: Any) -> Any:
        return self._items()[index]

    def __iter__(self) -> Iterator[Item]:
        return iter(self._items())

    def __len__(self) -> int:
        return len(self._items())

    def __contains__(self, wanted: object) -> bool:
        return wanted in self._items()

    def __eq__(self, other: object) -> bool:
        return self._items() == other

    def __add__(self, other: Iterable[Item]) -> list[Item]:
        return [*self, *other]

    def __radd__(self, other: Iterable[Item]) -> list[Item]:
        return [*other, *self]

    def __repr__(self) -> str:
        return repr(self._items())
