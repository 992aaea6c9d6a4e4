"""Tells a failure of the warehouse from a fault in a statement, on any warehouse."""

import errno
import os
import re
from collections.abc import Collection
from typing import Literal

from ciguard.model.driver_errors import (
    causes,
    driver_error,
    named_class,
    server_fields,
    server_message,
    sqlstate,
)
from ciguard.model.errors import DeniedError, OutageError

# What is wrong with the warehouse. `outage_error` turns it into the OutageError that users see.
OutageKind = Literal["unreachable", "lost", "denied", "no-compute", "quota"]

# What drivers raise when the fault is in the line and not in the statement.
_TRANSPORT_ERRORS = ("ConnectionError", "Py4JNetworkError", "TTransportException")

_DENIED_STATES = ("42501", "25006")
# Classes of SQLSTATE: connection, login, resources, shutdown, and the server's own disks.
_LOST_STATES = ("08", "28", "53", "57P", "58000", "58030")

_DENIED_CLASSES = ("INSUFFICIENT_PERMISSIONS", "PERMISSION_DENIED", "UNAUTHORIZED_ACCESS")

# For an error without a code: the words with which a driver opens its message.
_LOST_OPENING = re.compile(
    r"(the )?connection (\w+ ){0,2}(closed|refused|reset|aborted|lost|timed out)|lost connection"
    r"|server closed the conn|terminating connection|broken pipe|(could not|failed to) connect"
    r"|error during request to server|invalid sessionhandle",
    re.IGNORECASE,
)
_DENIED_OPENING = re.compile(
    r"insufficient (privileges|permissions)|access denied|sql access control error", re.IGNORECASE
)

# A write can fail in a statement, in a commit or in a checkpoint.
_DUCKDB_FILE_ERRORS = ("IOException", "TransactionException", "FatalException")
# In DuckDB's error, the system's words follow the file's name, or are wrapped in JSON.
_DISK_FULL = re.compile(rf'": {os.strerror(errno.ENOSPC)}(",|$)', re.MULTILINE)

# By SQLSTATE, BigQuery's reason, or the words with which the others open their message.
_EXHAUSTED = {
    "disk space": re.compile(r"53100|Disk Full", re.IGNORECASE),
    "temporary space": re.compile(r"53400|Out of Memory Error: failed to offload"),
    "memory": re.compile(r"53200|Out of Memory|java\.lang\.OutOfMemoryError", re.IGNORECASE),
    "memory or disk space": re.compile(r"53000|resourcesExceeded"),
}

_LEFTOVERS = "That run, or `ciguard clean`, removes what this one left."
# What the user is told of each kind, and its fix.
_WORDS: dict[OutageKind, tuple[str, str]] = {
    "unreachable": (
        "The warehouse of the target `{target}` cannot be reached",
        "Check that it is up and that the profile is right. `ciguard doctor` tests both.",
    ),
    "lost": (
        "The connection to the warehouse was lost",
        f"Run it again once the warehouse is up. {_LEFTOVERS}",
    ),
    "denied": (
        "The warehouse denied access",
        "Let the role of the target `{target}` create schemas and read the project's sources. "
        "`ciguard doctor` shows what it may do.",
    ),
    "no-compute": (
        "The warehouse runs no queries",
        "Give the target `{target}` a `warehouse` that its role may use, and that has "
        "credits left.",
    ),
    "quota": ("A quota of BigQuery is used up", "Run it again later, or with fewer --threads."),
}


def outage_error(kind: OutageKind, target: str, cause: str, exhausted: str | None) -> OutageError:
    """Return the error that tells the user of an outage of this target's warehouse."""
    what, fix = (words.format(target=target) for words in _WORDS[kind])
    if exhausted and kind in ("unreachable", "lost"):
        what = f"The warehouse ran out of {exhausted}"
        fix = f"Free some or allow it more, and run again. {_LEFTOVERS}"
    error_class = DeniedError if kind == "denied" else OutageError
    return error_class(f"{what}: {cause}", fix)


def exhausted_resource(error: BaseException) -> str | None:
    """Name what a statement ran out of, where the warehouse still serves smaller ones."""
    cause = driver_error(error)
    if type(cause).__name__ in _DUCKDB_FILE_ERRORS and _DISK_FULL.search(str(cause)):
        return "disk space"
    signs = [sqlstate(error), server_message(error), server_fields(error).get("M", "")]
    # BigQuery's client has a list of details.
    details = getattr(cause, "errors", None)
    if isinstance(details, list):
        signs += [detail.get("reason", "") for detail in details if isinstance(detail, dict)]
    for resource, pattern in _EXHAUSTED.items():
        if any(pattern.match(sign) for sign in signs):
            return resource
    return None


def any_outage(error: BaseException, transport_errors: Collection[str] = ()) -> OutageKind | None:
    """Return the kind of outage, by the server's class, the SQLSTATE or else the opening words."""
    if error_class := named_class(error):
        return "denied" if error_class in _DENIED_CLASSES else None
    if outage := outage_by_sqlstate(sqlstate(error)):
        return outage
    message = server_message(error)
    if is_transport_error(error, transport_errors) or _LOST_OPENING.match(message):
        return "lost"
    if _DENIED_OPENING.match(message):
        return "denied"
    return None


def outage_by_sqlstate(state: str) -> OutageKind | None:
    if state in _DENIED_STATES:
        return "denied"
    if state.startswith(_LOST_STATES):
        return "lost"
    return None


def is_transport_error(error: BaseException, drivers_own: Collection[str] = ()) -> bool:
    """`drivers_own` names further classes, each as `package.Class`."""
    for cause in causes(error):
        for kind in type(cause).__mro__:
            package, _, _ = kind.__module__.partition(".")
            if kind.__name__ in _TRANSPORT_ERRORS or f"{package}.{kind.__name__}" in drivers_own:
                return True
    return False
