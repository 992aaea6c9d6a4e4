"""Reads the class, the SQLSTATE and the message of a driver's error, without importing the driver.

An error's text can quote the user's SQL and data, and so can hold any words. Only the driver's
class, its code, and what it puts at the very start of a message count.
"""

import re
from collections.abc import Iterator

# Spark and Databricks name an error's class first, or after the Java class that carried it.
_JAVA_CARRIER = re.compile(
    r"(?:(?:org\.apache\.(?:hive|spark\.sql)|com\.databricks)\.[\w.]+: ?|Error running query: )*"
)
_ERROR_CLASS = re.compile(r"\[(?:RequestId=\S+ ErrorClass=)?([A-Z_]{5,})[.\]]|([A-Z]+_[A-Z_]+): ")
_STATE_AFTER_NUMBER = re.compile(r"-?\d{5,6} \((\w{5})\): ")
_LAST_STATE = re.compile(r".*SQLSTATE: (\w{5})", re.DOTALL)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and all that led to it. dbt raises its own while it handles the driver's."""
    while error:
        yield error
        error = error.__cause__ or error.__context__


def driver_error(error: BaseException) -> BaseException:
    """Give the driver's error that dbt wrapped in its own, or the error itself if there is none."""
    for cause in causes(error):
        if not is_dbt_exception(cause):
            return cause
    return error


def is_dbt_exception(error: BaseException) -> bool:
    return type(error).__module__.startswith("dbt")


def server_message(error: BaseException) -> str:
    """Return the server's own message, which Trino's driver and others keep in an attribute."""
    cause = driver_error(error)
    message = getattr(cause, "message", None) or getattr(cause, "msg", None) or cause
    return _JAVA_CARRIER.sub("", str(message).lstrip(), count=1)


def server_fields(error: BaseException) -> dict[str, str]:
    """Return the fields of Postgres's protocol by their letters, if the driver passes them on."""
    arguments = driver_error(error).args
    return arguments[0] if arguments and isinstance(arguments[0], dict) else {}


def named_class(error: BaseException) -> str | None:
    """Return the class with which the server opens its message, as in `[DIVIDE_BY_ZERO]`."""
    if opening := _ERROR_CLASS.match(server_message(error)):
        return opening[1] or opening[2]
    return None


def sqlstate(error: BaseException) -> str:
    """Return an error's SQLSTATE, or "" if it has none."""
    cause = driver_error(error)
    state = getattr(cause, "pgcode", None) or getattr(cause, "sqlstate", None)
    if state := state or server_fields(cause).get("C"):
        return str(state)
    pattern = _LAST_STATE if named_class(cause) else _STATE_AFTER_NUMBER
    written = pattern.match(server_message(cause))
    return written[1] if written else ""
