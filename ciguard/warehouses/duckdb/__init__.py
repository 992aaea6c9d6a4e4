"""DuckDB, which runs in ciguard's own process."""

from ciguard.model.traits import Quotes, Traits, spelled_as
from ciguard.warehouses.postgres import instant_as

# A message opens with its class. These arise while a statement is read.
_ABOUT_THE_TEXT = ("Parser Error: ", "Binder Error: ", "Catalog Error: ")
_LOCAL_TIME = f"cast({instant_as('timestamp')} as time)"


def _unless_column(function: str, pinned: str) -> str:
    """DuckDB takes a bare word for the clock only where no column has that name."""
    is_clock = f"cast({{name}} as text) = cast({function} as text)"
    return f"case when {is_clock} then cast_to_type({pinned}, {{name}}) else {{name}} end"


_CLOCKS = {
    **spelled_as(
        "now() get_current_timestamp() transaction_timestamp()", instant_as("timestamptz")
    ),
    **spelled_as("today() current_date()", instant_as("date")),
    "get_current_time()": instant_as("timetz"),
    "current_localtimestamp()": instant_as("timestamp"),
    "current_localtime()": _LOCAL_TIME,
    "current_timestamp": _unless_column("now()", instant_as("timestamptz")),
    "current_date": _unless_column("today()", instant_as("date")),
    "current_time": _unless_column("get_current_time()", instant_as("timetz")),
    "localtimestamp": _unless_column("current_localtimestamp()", instant_as("timestamp")),
    "localtime": _unless_column("current_localtime()", _LOCAL_TIME),
}


def _error_quotes(error: BaseException, message: str) -> Quotes:
    if not message.startswith(_ABOUT_THE_TEXT):
        return "rows"
    # Older versions raise a Binder Error for a JSON path that comes from a row.
    return "statement" if "\nLINE " in str(error) else "rows-in-quotes"


TRAITS = Traits(
    sqlglot="duckdb",
    sqlfluff="duckdb",
    gateway="ciguard.warehouses.duckdb.gateway:DuckDBGateway",
    warehouse="ciguard.warehouses.duckdb.warehouse:DuckDB",
    diff_dialect="ciguard.warehouses.duckdb.dialect:DuckDBDialect",
    checks_syntax=True,
    # The target's database may be an attached one.
    defaults_to_target_database=False,
    single_floats=("float", "float4", "real"),
    views_can_pivot=False,
    placeholder_profile={"path": "db.duckdb"},
    is_strictly_guarded=True,
    is_fully_watched=True,
    clocks=_CLOCKS,
    clock_parser="ciguard.warehouses.duckdb.clock:checked_pins",
    error_quotes=_error_quotes,
    sqlstates={
        "ConversionException": "22018",
        "OutOfRangeException": "22003",
        "ConstraintException": "23000",
    },
)
