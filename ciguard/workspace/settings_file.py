"""Reads `ciguard.yml`. Its settings are in ciguard.schema.json, and each rule says its own."""

import difflib
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from ciguard.model.errors import CiguardError
from ciguard.model.settings import DiffSettings, Plugin, RuleSettings, Settings
from ciguard.workspace.git import Repository
from ciguard.yaml.loading import UnreadableYaml, load_yaml
from ciguard.yaml.tree import Loader

if TYPE_CHECKING:
    from jsonschema import ValidationError

SETTINGS_FILE = "ciguard.yml"
SCHEMA_FILE = Path(__file__).with_name("ciguard.schema.json")
MAX_BYTES = 1_000_000
# These are read as written where YAML sees a number, as in `base: 1234567` or `timeout: 1:30`.
TEXT_KEYS = ("base", "target", "adapter", "defer", "deployed", "sensitive_key", "timeout", "reuse")
# YAML's own numbers differ: 010 is 8, 1:30 is 90, .nan is within any range, and 1e-9 is text.
_DECIMAL = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?")
_NUMBER_OR_BOOLEAN = re.compile(r"-?[\d.]+|true|false")
SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 24 * 3600}

# This has the JSON Schema of each rule's setting, by name. With None, any name and option passes.
RuleSchemas = Mapping[str, Any] | None


def settings_schema(rule_schemas: RuleSchemas = None) -> dict[str, Any]:
    """Give the JSON Schema of the whole file."""
    schema: dict[str, Any] = json.loads(SCHEMA_FILE.read_bytes())
    if rule_schemas is not None:
        schema["properties"]["rules"].update(additionalProperties=False, properties=rule_schemas)
    return schema


def read_settings(
    repository: Repository, project_dir: Path, staged: bool, rule_schemas: RuleSchemas = None
) -> Settings:
    """Read a project's settings from its folder, or as they are staged."""
    root, path = repository.root, project_dir / SETTINGS_FILE
    # A link may lead out of the repository.
    if staged and path.resolve().is_relative_to(root):
        name = path.resolve().relative_to(root).as_posix()
        return parse_settings(repository.read("", name) or b"", name, rule_schemas)
    name = path.relative_to(root).as_posix()
    if not path.exists():
        _refuse_misplaced(project_dir, root, name)
        return Settings()
    try:
        return parse_settings(path.read_bytes(), name, rule_schemas)
    except OSError as error:
        message = f"{name} cannot be read: {error.strerror}."
        raise CiguardError(message, "Make it a readable file.") from None


def parse_settings(
    content: bytes, name: str = SETTINGS_FILE, rule_schemas: RuleSchemas = None
) -> Settings:
    if len(content) > MAX_BYTES:
        raise CiguardError(f"{name} is larger than 1 MB.", "Keep only settings in it.")
    try:
        values = load_yaml(content)
    except UnreadableYaml as error:
        place = f"{name}:{error.line}: this" if error.line else name
        raise CiguardError(f"{place} {error.with_cause}.", error.fix) from None
    # The syntax tree knows the lines, and how each value was written.
    document = yaml.compose(content, Loader)
    if document is None or values is None:
        return Settings()
    _refuse_duplicates(document, name, set())
    if isinstance(values, dict):
        values = _as_meant(document, sections=["diff"])
    if mistake := _first_mistake(values, settings_schema(rule_schemas)):
        path, message, fix = _explain(mistake)
        raise CiguardError(f"{name}:{_line(document, path)}: {message}", fix)

    plugins_at = f"{name}:{_line(document, ['plugins'])}"
    readers: dict[str, Callable[[Any], Any]] = {
        "adapter": str.lower,
        "budget": _budget,
        "timeout": _seconds,
        "reuse": lambda value: _seconds(value) or 0,
        # As in the other settings, `none` is no name.
        "readers": lambda roles: tuple(role for role in _texts(roles) if role.lower() != "none"),
        "diff": _diff,
        "exclude": _texts,
        "plugins": lambda paths: tuple(Plugin(path, plugins_at) for path in _paths(paths)),
        "rules": lambda rules: {rule: _rule(value) for rule, value in rules.items()},
    }
    for key in readers.keys() & values.keys():
        values[key] = readers[key](values[key])
    return Settings(**values)


def _as_meant(mapping: Any, sections: Sequence[str] = ()) -> dict[str, Any]:
    """Read the settings that are not empty. Those in `sections` hold settings of their own."""
    constructor = yaml.constructor.SafeConstructor()
    constructor.flatten_mapping(mapping)
    meant = {}
    for key, node in mapping.value:
        value = constructor.construct_document(node)
        if key.value in sections and isinstance(value, dict):
            value = _as_meant(node)
        elif isinstance(value, list):
            value = [item.strip() if isinstance(item, str) else item for item in value]
        elif isinstance(node, yaml.ScalarNode) and not isinstance(value, bool | None):
            value = _scalar(node, is_text=key.value in TEXT_KEYS)
        # A slip in braces, as in `{limit:20}` or `{limit: 1,000}`, makes an odd key with no value.
        if value is not None or not key.value.isidentifier():
            meant[key.value] = value
    return meant


def _scalar(node: yaml.ScalarNode, is_text: bool) -> str | float:
    # A number and its unit are often pasted with a no-break space between them.
    text = re.sub(r"\s", " ", node.value).strip()
    if is_text or node.style or not _DECIMAL.fullmatch(text):
        return text
    number = float(text)
    return int(number) if number.is_integer() else number


def _first_mistake(values: Any, schema: Mapping[str, Any]) -> "ValidationError | None":
    """Validate the values, once those that are one of a setting's choices have its spelling.

    The user's names and patterns are no choices, and so keep their case.
    """
    from jsonschema import Draft7Validator, FormatChecker

    validator = Draft7Validator(schema, format_checker=FormatChecker(["regex"]))
    errors = list(validator.iter_errors(values))
    if not errors:
        return None
    # The list grows while it is walked, by the errors within each.
    for error in errors:
        errors += error.context or ()
        if error.validator != "enum" or not isinstance(error.instance, str):
            continue
        *path, key = error.absolute_path
        choices: Any = error.validator_value
        for choice in choices:
            if isinstance(choice, str) and choice.lower() == error.instance.lower():
                reduce(getitem, path, values)[key] = choice
    # A misspelt key comes first, since it also makes the right one missing.
    left = validator.iter_errors(values)
    return min(left, key=lambda error: error.validator == "required", default=None)


def _refuse_misplaced(project_dir: Path, root: Path, name: str) -> None:
    """Refuse a settings file that has a wrong name, or lies in the wrong folder.

    Settings that are silently ignored would make the gate other than its owner thinks.
    """
    for folder in (project_dir, root):
        for path in sorted(folder.iterdir()):
            is_settings = re.fullmatch(r"\.?ciguard\.ya?ml", path.name, re.IGNORECASE)
            if is_settings and (folder == project_dir or not (root / "dbt_project.yml").exists()):
                raise CiguardError(
                    f"{path.relative_to(root).as_posix()} would not be read: the settings are "
                    f"in {SETTINGS_FILE}, beside dbt_project.yml.",
                    f"Move it to {name}.",
                )


def _refuse_duplicates(node: yaml.Node, name: str, seen: set[yaml.Node]) -> None:
    if not isinstance(node, yaml.MappingNode) or node in seen:
        return
    seen.add(node)
    lines: dict[str, int] = {}
    for key, value in node.value:
        line = key.start_mark.line + 1
        if key.value in lines:
            raise CiguardError(
                f"{name}:{line}: `{key.value}` is already set on line {lines[key.value]}.",
                "Keep one of the two.",
            )
        lines[key.value] = line
        _refuse_duplicates(value, name, seen)


def _explain(error: "ValidationError") -> tuple[list[Any], str, str]:
    """Give the path to the mistake, what it is, and its fix."""
    path = list(error.absolute_path)
    schema: Any = error.schema
    keys = [part for part in path if isinstance(part, str)]
    subject = f"`{keys[-1]}`" if keys else "the file"
    if error.validator == "additionalProperties":
        mapping: Any = error.instance
        key = next(key for key in mapping if key not in schema["properties"])
        kinds: dict[tuple[Any, ...], str] = {(): "a setting", ("rules",): "a rule"}
        kind = kinds.get(tuple(path), f"an option of {subject}")
        return [*path, key], f"`{key}` is not {kind}.", _nearest(key, schema["properties"])
    if error.validator == "required":
        return path, f"{subject} lacks an option.", f"Write {schema['title']}."
    found = f"{subject} cannot be {_show(error.instance)}"
    if error.validator == "enum":
        choices = [choice for choice in schema["enum"] if isinstance(choice, str)]
        return path, f"{found}.", _nearest(error.instance, choices)
    is_quoted = isinstance(error.instance, str) and _NUMBER_OR_BOOLEAN.fullmatch(error.instance)
    if error.validator == "type" and is_quoted:
        found += " in quotes"
    if error.cause:
        found += f": {error.cause}"
    return path, f"{found}.", f"Write {schema['title']}."


def _show(value: object) -> str:
    """Describe a wrong value in the words of a message."""
    if value in (None, "", [], {}):
        return "empty"
    if isinstance(value, list):
        return "a list"
    if isinstance(value, dict):
        return "a mapping"
    if isinstance(value, bool):
        return "`on`" if value else "`off`"
    return f"`{str(value)[:80]}`"


def _nearest(wrong: object, names: Iterable[str]) -> str:
    """Suggest the name that is most like the wrong one, or else list them all."""
    choices = list(names)
    nearest = difflib.get_close_matches(str(wrong).lower(), choices, n=1)
    if nearest:
        return f"Did you mean `{nearest[0]}`?"
    return f"Use one of: {', '.join(choices)}."


def _line(node: yaml.Node, path: Sequence[Any]) -> int:
    """Give the line of the innermost key of this path that the document has."""
    line = node.start_mark.line
    for part in path:
        if not isinstance(node, yaml.MappingNode):
            break
        for key, value in node.value:
            if key.value == str(part):
                line, node = key.start_mark.line, value
    return line + 1


def _budget(value: str | float) -> int | None:
    """Give a size such as `10 GB` in bytes, or None for a word that sets no limit."""
    size = re.fullmatch(r"([\d.]+) *([KMGTP]?)(I?)B?", str(value).upper())
    if size is None:
        return None
    number, prefix, binary = size.groups()
    power = "KMGTP".index(prefix) + 1 if prefix else 0
    step = 1024 if binary else 1000
    return int(float(number) * step**power)


def _seconds(value: str) -> float | None:
    """Give a duration such as `5m` in seconds, or None for a word that sets no limit."""
    duration = re.match(r"([\d.]+) *([smhd]?)", value.lower())
    if duration is None:
        return None
    number, unit = duration.groups()
    return float(number) * SECONDS_PER_UNIT[unit]


def _diff(value: bool | dict[str, Any]) -> DiffSettings:
    if isinstance(value, bool):
        return DiffSettings(enabled=value)
    if "timeout" in value:
        value["timeout"] = _seconds(value["timeout"])
    return DiffSettings(**value)


def _rule(value: Any) -> RuleSettings:
    options = dict(value) if isinstance(value, dict) else {"severity": value}
    severity = options.pop("severity", None)
    return RuleSettings(
        # YAML reads a bare `off` as false, and a bare `on` as true.
        severity={False: "off", True: None}.get(severity, severity),
        include=_paths(options.pop("include", [])),
        exclude=_paths(options.pop("exclude", [])),
        options=options,
    )


def _paths(value: str | list[str]) -> tuple[str, ...]:
    return tuple(path.replace("\\", "/").removeprefix("./") for path in _texts(value))


def _texts(value: str | list[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)
