"""What a rule is: a documented function from one node to its problems."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import cleandoc
from typing import TYPE_CHECKING, Any

from ciguard.model.gaps import Gap
from ciguard.model.project import Kind, Location, Node
from ciguard.model.report import Severity

if TYPE_CHECKING:
    from ciguard.rules.context import Context, Subject


@dataclass(frozen=True)
class Problem:
    """What a rule finds wrong. It becomes a finding unless it is waived or is old debt."""

    message: str
    fix: str
    column: str | None = None
    # This tells apart several problems of one rule, node and column when old debt is looked up.
    detail: str = ""
    # The default is the column's or the node's line in the YAML.
    location: Location | None = None
    # A rule that has no single severity sets this for each problem.
    severity: Severity | None = None
    # It is a warning whatever ciguard.yml says, because the tool that found it is set so.
    advisory: bool = False
    # The base has the same debt in another form, so it is old although no key matches.
    old: bool = False
    # It was found by reading the built columns, as all problems of a `drift` rule are.
    drift: bool = False


Check = Callable[["Subject"], Iterable[Problem | Gap]]
# Each outcome comes with the node that it is about, which is the base's if the head lacks it.
ChangeCheck = Callable[["Context"], Iterable[tuple[Node, Problem | Gap]]]


@dataclass(frozen=True)
class Option:
    """A key that only one rule takes in ciguard.yml."""

    # This is a value as it is written in YAML.
    example: str
    # This is a JSON Schema. Its `title` ends the sentence "Write ..." after a wrong value.
    schema: Mapping[str, Any]
    # The rule cannot be turned on without it.
    required: bool = False


REGEX = {"title": "a regular expression, such as ^stg_", "type": "string", "format": "regex"}


def list_of(title: str, choices: Sequence[str] = ()) -> dict[str, Any]:
    """The schema of a list that is not empty: of any texts, or of some of these."""
    item: dict[str, Any] = {"title": title, "type": "string", "minLength": 1}
    if choices:
        item = {"enum": list(choices)}
    return {"title": title, "type": "array", "minItems": 1, "items": item}


def kinds_option(*kinds: Kind) -> Option:
    """The option `kinds`, with which a rule for models is asked of other nodes too."""
    example = f"[{', '.join(kinds)}]"
    return Option(example, list_of(f"a list such as {example}", kinds))


@dataclass(frozen=True)
class Rule:
    name: str
    # This is Markdown, and its first line is the summary.
    explanation: str
    # This is None if the severity depends on the finding.
    severity: Severity | None = "error"
    # This is None for a rule that is not judged node by node.
    check: Check | None = None
    kinds: tuple[Kind, ...] = ("model",)
    # It has no old debt, and settings cannot turn it off or down.
    always: bool = False
    waivable: bool = True
    # It is off until ciguard.yml names it.
    convention: bool = False
    # It compares with the built columns, so its old debt depends on the base's.
    drift: bool = False
    options: Mapping[str, Option] = field(default_factory=dict)
    # This is set for a rule that compares the two sides as a whole, and so has no old debt.
    check_change: ChangeCheck | None = None
    # A waiver of it holds only for the change that adds or rewords that waiver.
    fresh_waiver: bool = False
    # A team's own rule has its file and line here.
    origin: str | None = None

    @property
    def summary(self) -> str:
        return self.explanation.partition("\n")[0]


def rule(
    name: str,
    severity: Severity | None = "error",
    *,
    kinds: tuple[Kind, ...] = ("model",),
    convention: bool = False,
    drift: bool = False,
    options: Mapping[str, Option] | None = None,
) -> Callable[[Check], Rule]:
    """Makes a rule of a function. Its docstring is the rule's documentation.

    The catalog finds it in any module that it lists, and ciguard.yml then accepts its name.
    """

    def declare(check: Check) -> Rule:
        return Rule(
            name,
            cleandoc(check.__doc__ or ""),
            severity,
            check,
            kinds,
            convention=convention,
            drift=drift,
            options=options or {},
        )

    return declare


def change_rule(
    name: str, severity: Severity | None, *, fresh_waiver: bool = False
) -> Callable[[ChangeCheck], Rule]:
    """Makes a rule of a function that sees the whole change, with what that removes."""

    def declare(check: ChangeCheck) -> Rule:
        explanation = cleandoc(check.__doc__ or "")
        return Rule(name, explanation, severity, check_change=check, fresh_waiver=fresh_waiver)

    return declare
