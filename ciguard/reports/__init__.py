"""The formats of a Report. They know nothing about dbt or git."""

from importlib import import_module

from ciguard.model.report import Report

# A format's module is imported only when it is used, to keep start-up short.
_MODULES = {
    "text": "terminal",
    "json": "json_report",
    "markdown": "markdown",
    "sarif": "sarif",
    "junit": "junit",
    "gitlab": "gitlab",
    "html": "html_report",
    "selector": "selector",
}
FORMATS = tuple(_MODULES)


def render(report: Report, format: str) -> str:
    """Return the report in one of FORMATS, ending with a newline."""
    text: str = import_module(f"{__name__}.{_MODULES[format]}").render(report)
    return text
