"""What a rule is: a documented function from a subject and its options to its problems.

A built-in rule is declared as a team's own is. It may also take a `Subject` or the whole `Context`,
which show the base, the lineage and the data diff.
"""

import inspect
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from types import ModuleType, NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from ciguard.model.project import Kind, Location
from ciguard.model.report import Severity
from ciguard.rules.subjects import (
    Column,
    Dataset,
    Exposure,
    Model,
    Resource,
    Seed,
    Snapshot,
    Source,
)

Function = TypeVar("Function", bound=Callable[..., Any])

# A team's function keeps its rule under this name, and a module the list of all that it made.
_DECLARED = "__ciguard_declared__"
_KINDS: Mapping[type, Kind] = {
    Model: "model",
    Column: "model",
    Source: "source",
    Seed: "seed",
    Snapshot: "snapshot",
    Exposure: "exposure",
}
REGEX = {"title": "a regular expression, such as ^stg_", "type": "string", "format": "regex"}
_RESERVED = ("severity", "include", "exclude", "kinds")
# Each type of option has its type in JSON Schema, its description and an example.
_TYPES: Mapping[object, tuple[str, str, str]] = {
    str: ("string", "a text", "text"),
    int: ("integer", "a whole number", "1"),
    float: ("number", "a number", "0.5"),
    bool: ("boolean", "true or false", "true"),
    list: ("array", "a list, such as [a, b]", "[a, b]"),
    Sequence: ("array", "a list, such as [a, b]", "[a, b]"),
    dict: ("object", "a mapping, such as {a: b}", "{a: b}"),
    Mapping: ("object", "a mapping, such as {a: b}", "{a: b}"),
}


@dataclass(frozen=True)
class Problem:
    """What a rule finds wrong. It becomes a finding unless it is waived or is old debt."""

    message: str
    # The default is the first line of the rule's docstring.
    fix: str = ""
    _: KW_ONLY
    # The finding points at this column's entry, and the column's waivers cover it.
    column: str | None = None
    # The finding points at this line of the node's code, and not at its YAML entry.
    line: int | None = None
    # The problem is old debt if the base has one with this rule, node, column and key. On the
    # public subjects the default is the message, whatever its numbers are.
    key: str | None = None

    # The other fields are no part of the public API, and a team's rule may not set them.
    location: Location | None = field(default=None, repr=False)
    # A rule that has no single severity sets this for each problem.
    severity: Severity | None = field(default=None, repr=False)
    # It is a warning whatever ciguard.yml says, because the tool that found it is set so.
    advisory: bool = field(default=False, repr=False)
    # The base has the same debt in another form, so it is old although no key matches.
    old: bool = field(default=False, repr=False)
    # It was found by reading the built columns, as all problems of a `drift` rule are.
    drift: bool = field(default=False, repr=False)


@dataclass(frozen=True)
class Option:
    """A key that only one rule takes in ciguard.yml."""

    # This is a value as it is written in YAML.
    example: str
    # This is a JSON Schema. Its `title` ends the sentence "Write ..." after a wrong value.
    schema: Mapping[str, Any]
    # The rule cannot be turned on without it.
    required: bool = False


def list_of(title: str, choices: Sequence[str] = ()) -> dict[str, Any]:
    """The schema of a list that is not empty: of any texts, or of some of these."""
    item: dict[str, Any] = {"title": title, "type": "string", "minLength": 1}
    if choices:
        item = {"enum": list(choices)}
    return {"title": title, "type": "array", "minItems": 1, "items": item}


@dataclass(frozen=True)
class Rule:
    name: str
    # Its docstring is the manual, its first parameter's annotation says what it is called on, and
    # its other parameters are options. One without any only describes what others find.
    function: Callable[..., Any]
    # This is None if the severity depends on the finding.
    severity: Severity | None = "error"
    _: KW_ONLY
    is_plugin: bool = False
    # These are the kinds of node that a `Subject` may be. A public subject tells its own kind.
    kinds: tuple[Kind, ...] = ("model",)
    # It judges the first of its kinds until ciguard.yml asks for others, as a convention does.
    kinds_on_request: bool = False
    # It has no old debt, and settings cannot turn it off or down.
    always: bool = False
    waivable: bool = True
    # It is off until ciguard.yml names it.
    convention: bool = False
    # It compares with the built columns, so its old debt depends on the base's.
    drift: bool = False
    # A waiver of it holds only for the change that adds or rewords that waiver.
    fresh_waiver: bool = False

    @cached_property
    def takes(self) -> tuple[type, ...]:
        """The classes that the first parameter is annotated with. It may have none."""
        first = next(iter(inspect.signature(self.function).parameters), None)
        return _alternatives(get_type_hints(self.function).get(first)) if first else ()

    @cached_property
    def is_public(self) -> bool:
        """Whether it takes the subjects of the public API."""
        return bool(self.takes) and all(subject in _KINDS for subject in self.takes)

    @cached_property
    def parameters(self) -> Mapping[str, Option]:
        return _options_of(self.function)

    @cached_property
    def default_kinds(self) -> tuple[Kind, ...]:
        return self.all_kinds[:1] if self.kinds_on_request or self.convention else self.all_kinds

    @property
    def all_kinds(self) -> tuple[Kind, ...]:
        return tuple(_KINDS[subject] for subject in self.takes) if self.is_public else self.kinds

    @property
    def options(self) -> Mapping[str, Option]:
        """The keys that only this rule takes in ciguard.yml."""
        if self.default_kinds == self.all_kinds:
            return self.parameters
        example = f"[{', '.join(self.all_kinds)}]"
        kinds = Option(example, list_of(f"a list such as {example}", self.all_kinds))
        return {**self.parameters, "kinds": kinds}

    @property
    def explanation(self) -> str:
        """This is Markdown."""
        return inspect.getdoc(self.function) or f"The team's rule {self.name}."

    @property
    def summary(self) -> str:
        return self.explanation.partition("\n")[0]

    @property
    def default_fix(self) -> str:
        if inspect.getdoc(self.function):
            return self.summary
        return f"Read what the rule asks for, at {self.place}."

    @property
    def file(self) -> str:
        return str(inspect.unwrap(self.function).__code__.co_filename)

    @property
    def place(self) -> str:
        """The file and the line on which it starts."""
        return f"{self.file}:{inspect.unwrap(self.function).__code__.co_firstlineno}"

    def check_signature(self) -> None:
        """Raises TypeError unless a team's function has a public subject and valid options."""
        if not self.is_public:
            names = ", ".join(subject.__name__ for subject in _KINDS)
            raise TypeError(f"annotate the rule's first parameter with one of {names}")
        if Column in self.takes and len(self.takes) > 1:
            raise TypeError("a rule for a Column can take nothing else")
        _options_of(self.function)

    def problems(self, subject: Resource | Column, options: Mapping[str, Any]) -> Iterator[Problem]:
        """Calls it on a public subject. A rule for columns is called on each of a model's."""
        if Column in self.takes and isinstance(subject, Dataset):
            for column in subject.columns:
                yield from self.problems(column, options)
            return
        for problem in _outcomes(self.function(subject, **options)):
            _require_problem(problem)
            if isinstance(subject, Column) and problem.column is None:
                problem = replace(problem, column=subject.name)
            yield problem


def built_in(
    name: str, severity: Severity | None = "error", **traits: Any
) -> Callable[[Callable[..., Any]], Rule]:
    """Makes one of ciguard's own rules. The catalog finds it in any module that it lists."""
    return lambda function: Rule(name, function, severity, **traits)


def rule(name: str, severity: Severity = "error") -> Callable[[Function], Function]:
    """Makes a rule of a function that yields problems. Its docstring is the rule's explanation.

    The annotation of its first parameter chooses what it is called on. Its other parameters are
    options in ciguard.yml.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][\w.-]*", name):
        raise ValueError('give the rule a name without spaces, as in @rule("flag-name")')
    if severity not in ("error", "warning"):
        raise ValueError(f'the severity of {name} must be "error" or "warning"')

    def declare(function: Function) -> Function:
        made = Rule(name, function, severity, is_plugin=True)
        setattr(function, _DECLARED, made)
        # The module's own names would not do: a second function may take the name of the first.
        inspect.unwrap(function).__globals__.setdefault(_DECLARED, []).append(made)
        return function

    return declare


def rule_of(value: object) -> Rule | None:
    return getattr(value, _DECLARED, None) if inspect.isfunction(value) else None


def rules_in(module: ModuleType) -> Iterator[Rule]:
    """The rules that a module declares or imports. One may come twice."""
    yield from vars(module).get(_DECLARED, ())
    yield from filter(None, map(rule_of, vars(module).values()))


def _outcomes(returned: Any) -> Iterator[Any]:
    """All that a function yields or returns, so that no way to give a problem is a silent pass."""
    if inspect.isgenerator(returned):
        last = yield from returned
        yield from _outcomes(last)
    elif isinstance(returned, Iterable) and not isinstance(returned, str):
        yield from returned
    elif returned is not None:
        yield returned


def _require_problem(value: object) -> None:
    if not isinstance(value, Problem):
        raise TypeError(f"a rule must yield Problem(...), and not a {type(value).__name__}")
    texts = (value.message, value.fix, value.column or "")
    if not all(isinstance(text, str) for text in texts):
        raise TypeError("a Problem's message, fix and column must be texts")
    if value.line is not None and (not isinstance(value.line, int) or value.line < 1):
        raise TypeError("a Problem's line must be a number, counted from 1")
    if value.location or value.severity or value.advisory or value.old or value.drift:
        raise TypeError("a Problem takes only a message, a fix, a column, a line and a key")


def _options_of(function: Callable[..., Any]) -> dict[str, Option]:
    """The parameters after the first, which ciguard.yml sets."""
    hints = get_type_hints(function, include_extras=True)
    parameters = list(inspect.signature(function).parameters.values())[1:]
    options = {}
    for parameter in parameters:
        name = parameter.name
        if name in _RESERVED:
            raise TypeError(f"an option cannot be called `{name}`, which ciguard.yml itself uses")
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"`{parameter}` cannot be an option: give each one a name of its own")
        options[name] = _option(parameter, hints.get(name))
    return options


def _option(parameter: inspect.Parameter, hint: Any) -> Option:
    required = parameter.default is parameter.empty
    if get_origin(hint) is Annotated:
        hint, *extras = get_args(hint)
        for extra in extras:
            if isinstance(extra, Option):
                return Option(extra.example, extra.schema, required)
    hint = hint or type(parameter.default)
    without_none = [each for each in _alternatives(hint) if each is not NoneType]
    if len(without_none) == 1:
        [hint] = without_none
    if not required and parameter.default is not None:
        example = json.dumps(parameter.default, default=str)
    elif get_origin(hint) is Literal:
        example = str(get_args(hint)[0])
    else:
        _, _, example = _TYPES.get(get_origin(hint) or hint, _TYPES[str])
    return Option(example, _schema(hint), required)


def _schema(hint: Any) -> dict[str, Any]:
    """The JSON Schema for a type. One that YAML has no word for accepts anything."""
    if get_origin(hint) is Literal:
        return {"enum": list(get_args(hint))}
    known = _TYPES.get(get_origin(hint) or hint)
    if known is None:
        return {}
    json_type, title, _ = known
    schema: dict[str, Any] = {"title": title, "type": json_type}
    if arguments := get_args(hint):
        key = "items" if json_type == "array" else "additionalProperties"
        schema[key] = _schema(arguments[-1])
    return schema


def _alternatives(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
