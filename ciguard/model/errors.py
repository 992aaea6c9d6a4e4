"""The ways a run, or a step of it, stops early."""

from ciguard.model.project import Location
from ciguard.model.report import Finding
from ciguard.model.run import FailedStatement

# This is the reason given for a node that does not render without a warehouse.
NEEDS_WAREHOUSE = "it queries the warehouse while it compiles"


class CiguardError(Exception):
    """ciguard could not do its job: exit status 2."""

    def __init__(self, message: str, fix: str) -> None:
        super().__init__(message, fix)
        self.message = message
        self.fix = fix

    def __str__(self) -> str:
        return self.message


class OutageError(CiguardError):
    """The warehouse was lost, or runs no queries. That is never the fault of the change."""


class DeniedError(OutageError):
    """The role may not do this. Unlike after other outages, the warehouse still answers."""


class ColumnDeniedError(DeniedError):
    """The role may read a table, but not one of the columns that the statement asks for."""


class LockedError(CiguardError):
    """ciguard gave up waiting for another session to let go of a part of a sandbox."""


class CancelledError(Exception):
    """ciguard itself ended a statement. This is set as the cause of that statement's error."""


class RefusedError(Exception):
    """The guard did not send a node's statement. This is set as the cause of the node's error."""


class UnreadableError(Exception):
    """Production cannot be read. The text says why."""


class ParseError(Exception):
    """The dbt project does not parse: a `parse-error` finding, and exit status 1."""

    def __init__(self, message: str, location: Location | None) -> None:
        super().__init__(message, location)
        self.message = message
        self.location = location

    def __str__(self) -> str:
        return self.message

    def finding(self, fix: str, preface: str = "") -> Finding:
        path, line = (self.location.path, self.location.line) if self.location else (None, None)
        return Finding("parse-error", "error", preface + self.message, fix, path=path, line=line)


class RenderError(Exception):
    """One node's Jinja could not be rendered, so what needed its SQL is not checked."""

    def __init__(self, message: str, statement: FailedStatement | None = None) -> None:
        super().__init__(message)
        # This is set where a query of the template failed.
        self.statement = statement


class OfflineError(RenderError):
    """A template queries the warehouse, and this run does not connect to it."""

    def __init__(self) -> None:
        super().__init__(NEEDS_WAREHOUSE)
