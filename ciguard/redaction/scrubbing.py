"""Takes the secrets out of what leaves the process."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

from ciguard.model.report import Report
from ciguard.redaction.secrets import Secrets

# Programs follow these fields, so a password such as `shop` must not be cut out of them.
_IDENTIFIERS = frozenset(
    {"id", "name", "node", "test", "parents", "path", "directory", "selector", "renamed_to"}
    | {"command", "base", "base_commit", "target", "rule", "severity", "check", "change"}
    | {"kind", "type", "action", "result", "full_refresh", "migration"}
)


def scrub_report(report: Report, secrets: Secrets) -> Report:
    """Mask the secrets in a report's fields.

    It is done before rendering, since each format escapes, wraps and cuts text in its own way.
    """
    scrubbed: Report = _scrubbed(report, secrets)
    return scrubbed


def _scrubbed(value: Any, secrets: Secrets) -> Any:
    if isinstance(value, str):
        return secrets.scrub(value)
    if isinstance(value, tuple):
        return tuple(_scrubbed(item, secrets) for item in value)
    if is_dataclass(value) and not isinstance(value, type):
        scrubbed = {}
        for field in fields(value):
            if field.name not in _IDENTIFIERS:
                scrubbed[field.name] = _scrubbed(getattr(value, field.name), secrets)
        return replace(value, **scrubbed)
    return value
