"""Tells a failure of the warehouse from a fault in a statement.

An error's text can quote the user's SQL and data, and so can hold any words. Only the driver's
class, its code, and what it puts at the very start of a message count.
"""

import errno
import os
import re
from typing import Literal

from ciguard.model.errors import DeniedError, OutageError
from ciguard.redaction.messages import causes, driver_error

# What is wrong with the warehouse. `outage_error` turns it into the OutageError that users see.
OutageKind = Literal["unreachable", "lost", "denied", "no-compute", "quota"]

# What drivers raise when the fault is in the line and not in the statement.
_TRANSPORT_ERRORS = {
    "ConnectionError",
    "Py4JNetworkError",
    "TTransportException",
    "databricks.RequestError",
    "databricks.InvalidServerResponseError",
    "snowflake.OperationalError",
    "snowflake.HttpError",
    "snowflake.InternalServerError",
    "snowflake.ServiceUnavailableError",
    "snowflake.GatewayTimeoutError",
    "snowflake.BadGatewayError",
    "snowflake.RequestTimeoutError",
    "snowflake.TokenExpiredError",
}

_DENIED_STATES = ("42501", "25006")
# Classes of SQLSTATE: connection, login, resources, shutdown, and the server's own disks.
_LOST_STATES = ("08", "28", "53", "57P", "58000", "58030")

_SNOWFLAKE_CODE = re.compile(r"(-?\d{5,6})(?: \((\w{5})\))?: ")
# No active warehouse, and a resource monitor whose quota is used up.
_SNOWFLAKE_NO_COMPUTE = ("000606", "090073")
# The connector's numbers for a failed request, and the service's for a login or a session.
_SNOWFLAKE_LOST = ("25000", "390")

# Spark and Databricks name an error's class first, or after the Java class that carried it.
_JAVA_CARRIER = re.compile(
    r"(?:(?:org\.apache\.(?:hive|spark\.sql)|com\.databricks)\.[\w.]+: ?|Error running query: )*"
)
_ERROR_CLASS = re.compile(r"\[(?:RequestId=\S+ ErrorClass=)?([A-Z_]{5,})[.\]]|([A-Z]+_[A-Z_]+): ")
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

_DUCKDB_READ_ONLY = re.compile(
    r"Invalid Input Error: Cannot execute statement of type .* is attached in read-only mode"
)
# The system's words follow the file's name. A background write wraps them in JSON.
_DUCKDB_DISK_FULL = re.compile(rf'": {os.strerror(errno.ENOSPC)}(",|$)', re.MULTILINE)

# By SQLSTATE, BigQuery's reason, or the words with which the others open their message.
_EXHAUSTED = {
    "disk space": re.compile(r"53100|Disk Full", re.IGNORECASE),
    "temporary space": re.compile(r"53400|Out of Memory Error: failed to offload"),
    "memory": re.compile(r"53200|Out of Memory|java\.lang\.OutOfMemoryError", re.IGNORECASE),
    "memory or disk space": re.compile(r"53000|resourcesExceeded"),
}


def outage_error(kind: OutageKind, target: str, cause: str) -> OutageError:
    """Return the error that tells the user of an outage of this target's warehouse."""
    match kind:
        case "unreachable":
            return OutageError(
                f"The warehouse of the target `{target}` cannot be reached: {cause}",
                "Check that it is up and that the profile is right. `ciguard doctor` tests both.",
            )
        case "lost":
            return OutageError(
                f"The connection to the warehouse was lost: {cause}",
                "Run it again once the warehouse is up. That run, or `ciguard clean`, removes "
                "what this one left.",
            )
        case "denied":
            return DeniedError(
                f"The warehouse denied access: {cause}",
                f"Let the role of the target `{target}` create schemas and read the project's "
                "sources. `ciguard doctor` shows what it may do.",
            )
        case "no-compute":
            return OutageError(
                f"The warehouse runs no queries: {cause}",
                f"Give the target `{target}` a `warehouse` that its role may use, and that has "
                "credits left.",
            )
        case "quota":
            return OutageError(
                f"A quota of BigQuery is used up: {cause}",
                "Run it again later, or with fewer --threads.",
            )


def exhausted_resource(error: BaseException) -> str | None:
    """Name what a statement ran out of, where the warehouse still serves smaller ones."""
    cause = driver_error(error)
    if type(cause).__name__ == "IOException" and _DUCKDB_DISK_FULL.search(str(cause)):
        return "disk space"
    signs = [sqlstate(error), _message(cause)]
    if code := _SNOWFLAKE_CODE.match(_message(cause)):
        signs.append(code[2] or "")
    # Redshift's driver passes on the server's fields, and BigQuery's client a list of them.
    details = getattr(cause, "errors", None)
    for fields in (*cause.args, *(details if isinstance(details, list) else ())):
        if isinstance(fields, dict):
            signs += [fields.get("M", ""), fields.get("reason", "")]
    for resource, pattern in _EXHAUSTED.items():
        if any(pattern.match(sign) for sign in signs):
            return resource
    return None


def duckdb_outage(error: BaseException) -> OutageKind | None:
    cause = driver_error(error)
    kind = type(cause).__name__
    if kind in ("FatalException", "ConnectionException"):
        return "lost"
    if kind in ("IOException", "TransactionException") and _DUCKDB_DISK_FULL.search(str(cause)):
        return "lost"
    if kind == "InvalidInputException" and _DUCKDB_READ_ONLY.match(str(cause)):
        return "denied"
    return None


def postgres_outage(error: BaseException) -> OutageKind | None:
    """Return the kind of outage that an error of Postgres or Redshift shows, if any."""
    if state := sqlstate(error):
        return _by_sqlstate(state)
    # Without a code, the server never answered.
    kind = type(driver_error(error)).__name__
    if kind in ("OperationalError", "InterfaceError", "DatabaseError"):
        return "lost"
    if _is_transport_error(error):
        return "lost"
    return None


def any_outage(error: BaseException) -> OutageKind | None:
    """Return the kind of outage for Snowflake, Databricks, Spark or an unknown adapter, if any."""
    message = _message(driver_error(error))
    if code := _SNOWFLAKE_CODE.match(message):
        number, state = code.groups(default="")
        return _by_snowflake_code(number, state)
    if error_class := _ERROR_CLASS.match(message):
        in_brackets, before_colon = error_class.groups()
        if in_brackets in _DENIED_CLASSES or before_colon in _DENIED_CLASSES:
            return "denied"
        return None
    if outage := _by_sqlstate(sqlstate(error)):
        return outage
    if _is_transport_error(error) or _LOST_OPENING.match(message):
        return "lost"
    if _DENIED_OPENING.match(message):
        return "denied"
    return None


def sqlstate(error: BaseException) -> str:
    """Return an error's SQLSTATE, or "" if it has none.

    Most drivers have an attribute for it. Redshift's passes on the server's fields.
    """
    cause = driver_error(error)
    if cause.args and isinstance(cause.args[0], dict):
        return str(cause.args[0].get("C", ""))
    for attribute in ("pgcode", "sqlstate"):
        if state := getattr(cause, attribute, None):
            return str(state)
    return ""


def _by_sqlstate(state: str) -> OutageKind | None:
    if state in _DENIED_STATES:
        return "denied"
    if state.startswith(_LOST_STATES):
        return "lost"
    return None


def _by_snowflake_code(number: str, state: str) -> OutageKind | None:
    if number in _SNOWFLAKE_NO_COMPUTE:
        return "no-compute"
    if number.startswith(_SNOWFLAKE_LOST):
        return "lost"
    return _by_sqlstate(state)


def _message(cause: BaseException) -> str:
    """Return the server's own message, which Trino's driver and others keep in an attribute."""
    message: object = cause
    for attribute in ("message", "msg"):
        if value := getattr(cause, attribute, None):
            message = value
            break
    return _JAVA_CARRIER.sub("", str(message).lstrip(), count=1)


def _is_transport_error(error: BaseException) -> bool:
    for cause in causes(error):
        for kind in type(cause).__mro__:
            package, _, _ = kind.__module__.partition(".")
            if {kind.__name__, f"{package}.{kind.__name__}"} & _TRANSPORT_ERRORS:
                return True
    return False
