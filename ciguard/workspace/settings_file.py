"""Reads `ciguard.yml`. Its settings are in ciguard.schema.json, and each rule says its own."""

import difflib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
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
    path = (project_dir / SETTINGS_FILE).resolve()
    # A link may lead out of the repository.
    if not staged or not path.is_relative_to(repository.root):
        return load_settings(project_dir, repository.root, rule_schemas)
    name = path.relative_to(repository.root).as_posix()
    return parse_settings(repository.read("", name) or b"", name, rule_schemas)


def load_settings(project_dir: Path, root: Path, rule_schemas: RuleSchemas = None) -> Settings:
    path = project_dir / SETTINGS_FILE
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
    document, values = _read(content, name)
    if document is None or values is None:
        return Settings()
    _refuse_duplicates(document, name, set())
    schema = settings_schema(rule_schemas)
    if isinstance(values, dict):
        values = _as_meant(document, sections=["diff"])
        _fold_case(values, schema)
    _validate(values, schema, document, name)
    if "budget" in values:
        values["budget"] = _budget(values["budget"])
    if "timeout" in values:
        values["timeout"] = _seconds(values["timeout"])
    if "reuse" in values:
        values["reuse"] = _seconds(values["reuse"]) or 0
    if "readers" in values:
        values["readers"] = _readers(values["readers"])
    if "diff" in values:
        values["diff"] = _diff(values["diff"])
    if "exclude" in values:
        values["exclude"] = _texts(values["exclude"])
    if "plugins" in values:
        place = f"{name}:{_line(document, ['plugins'])}"
        values["plugins"] = tuple(Plugin(path, place) for path in _paths(values["plugins"]))
    values["rules"] = {rule: _rule(value) for rule, value in values.get("rules", {}).items()}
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


def _fold_case(values: dict[Any, Any], schema: Mapping[str, Any]) -> None:
    """Spell each value that is one of a setting's choices as the schema does.

    The user's names and patterns are no choices, and so keep their case.
    """
    from jsonschema import Draft7Validator

    if isinstance(values.get("adapter"), str):
        values["adapter"] = values["adapter"].lower()
    errors = list(Draft7Validator(schema).iter_errors(values))
    while errors:
        error = errors.pop()
        errors += error.context or ()
        if error.validator != "enum" or not isinstance(error.instance, str):
            continue
        *path, key = error.absolute_path
        choices: Any = error.validator_value
        for choice in choices:
            if isinstance(choice, str) and choice.lower() == error.instance.lower():
                reduce(getitem, path, values)[key] = choice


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


def _read(content: bytes, name: str) -> tuple[yaml.Node | None, Any]:
    """Give the file's syntax tree, which knows the lines, and its values."""
    if len(content) > MAX_BYTES:
        raise CiguardError(f"{name} is larger than 1 MB.", "Keep only settings in it.")
    try:
        values = load_yaml(content)
    except UnreadableYaml as error:
        place = f"{name}:{error.line}: this" if error.line else name
        raise CiguardError(f"{place} {error.with_cause}.", error.fix) from None
    return yaml.compose(content, Loader), values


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


def _validate(values: Any, schema: Mapping[str, Any], document: yaml.Node, name: str) -> None:
    from jsonschema import Draft7Validator, FormatChecker

    validator = Draft7Validator(schema, format_checker=FormatChecker(["regex"]))
    # A misspelt key comes first, since it also makes the right one missing.
    errors = sorted(validator.iter_errors(values), key=lambda error: error.validator == "required")
    if errors:
        path, message, fix = _explain(errors[0])
        raise CiguardError(f"{name}:{_line(document, path)}: {message}", fix)


def _explain(error: "ValidationError") -> tuple[list[Any], str, str]:
    """Give the path to the mistake, what it is, and its fix."""
    path = list(error.absolute_path)
    schema: Any = error.schema
    keys = [part for part in path if isinstance(part, str)]
    subject = f"`{keys[-1]}`" if keys else "the file"
    if error.validator == "additionalProperties":
        mapping: Any = error.instance
        unknown = [key for key in mapping if key not in schema["properties"]]
        key = unknown[0]
        kinds: dict[tuple[Any, ...], str] = {(): "a setting", ("rules",): "a rule"}
        kind = kinds.get(tuple(path), f"an option of {subject}")
        return [*path, key], f"`{key}` is not {kind}.", _nearest(key, schema["properties"])
    if error.validator == "required":
        return path, f"{subject} lacks an option.", f"Write {schema['title']}."
    found = f"{subject} cannot be {_show(error.instance)}"
    if error.validator == "enum":
        choices = [choice for choice in schema["enum"] if isinstance(choice, str)]
        return path, f"{found}.", _nearest(error.instance, choices)
    if error.validator == "type" and _is_quoted_scalar(error.instance):
        found += " in quotes"
    if error.cause:
        found += f": {error.cause}"
    return path, f"{found}.", f"Write {schema['title']}."


def _is_quoted_scalar(value: object) -> bool:
    """Tell whether a text would be a number or a boolean without its quotes."""
    return isinstance(value, str) and re.fullmatch(r"-?[\d.]+|true|false", value) is not None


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
    options = dict(value)
    if "timeout" in options:
        options["timeout"] = _seconds(options["timeout"])
    return DiffSettings(**options)


def _readers(value: str | list[str]) -> tuple[str, ...]:
    """Give the roles. As in the other settings, `none` is no name."""
    return tuple(role for role in _texts(value) if role.lower() != "none")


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
    if isinstance(value, str):
        return (value,)
    return tuple(value)
