"""What ciguard.yml may say of each rule, as JSON Schema. The references lead into its schema."""

from collections.abc import Mapping
from typing import Any

from ciguard.rules.declaration import Rule

_SEVERITY = {"$ref": "#/definitions/severity"}
_PATHS = {"$ref": "#/definitions/paths"}
# YAML reads a bare `off` as false.
_OFF = {"enum": ["off", False]}
_ERROR = {"enum": ["error", True, None]}
_ALWAYS = {
    "title": "error, or leave it out: this rule always counts",
    "anyOf": [
        _ERROR,
        {"type": "object", "properties": {"severity": _ERROR}, "additionalProperties": False},
    ],
}


def rule_schemas(rules: Mapping[str, Rule]) -> dict[str, Any]:
    """The schema of each rule's setting, by the rule's name."""
    return {name: {"description": rule.summary, **_schema(rule)} for name, rule in rules.items()}


def _schema(rule: Rule) -> Mapping[str, Any]:
    if rule.always:
        return _ALWAYS
    properties: dict[str, Any] = {"severity": _SEVERITY, "include": _PATHS, "exclude": _PATHS}
    required = {}
    for name, option in rule.options.items():
        properties[name] = option.schema
        if option.required:
            required[name] = f"{name}: {option.example}"
    as_mapping: dict[str, Any] = {"properties": properties, "additionalProperties": False}
    if not required:
        return {"if": {"type": "object"}, "then": as_mapping, "else": _SEVERITY}

    # Only a rule that is turned off can do without the options that it requires.
    title = f"its {' and '.join(required)}, such as {{{', '.join(required.values())}}}"
    as_mapping["if"] = {"properties": {"severity": _OFF}, "required": ["severity"]}
    as_mapping["else"] = {"title": title, "required": list(required)}
    as_word = {"title": title, "anyOf": [_OFF]}
    return {"if": {"type": "object"}, "then": as_mapping, "else": as_word}
