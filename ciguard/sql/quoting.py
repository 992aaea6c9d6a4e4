"""How each dialect writes its quotes and comments. The dialects have sqlglot's names."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Quoting:
    line_comments: tuple[str, ...] = ("--",)
    nested_comments: bool = True
    # A quote comes before any shorter one that it starts with.
    string_quotes: tuple[str, ...] = ("'",)
    name_quotes: tuple[str, ...] = ('"',)
    backslash_escapes: bool = False
    dollar_quotes: bool = False


_STANDARD = Quoting()
_POSTGRES = Quoting(dollar_quotes=True)
_HIVE = Quoting(string_quotes=("'", '"'), name_quotes=("`",), backslash_escapes=True)
_MYSQL = replace(_HIVE, line_comments=("--", "#"), nested_comments=False)
_TRINO = Quoting(nested_comments=False, dollar_quotes=True)
_QUOTING = {
    # Athena's queries are Trino's. Its definitions are Hive's, with names in backticks.
    "athena": Quoting(nested_comments=False, name_quotes=('"', "`")),
    "bigquery": replace(_MYSQL, string_quotes=('"""', "'''", "'", '"')),
    "clickhouse": Quoting(
        line_comments=("--", "#"),
        name_quotes=('"', "`"),
        backslash_escapes=True,
        dollar_quotes=True,
    ),
    "databricks": replace(_HIVE, dollar_quotes=True),
    "doris": _MYSQL,
    "dremio": Quoting(line_comments=("--", "//")),
    "duckdb": _POSTGRES,
    "exasol": Quoting(name_quotes=('"', "[")),
    "fabric": Quoting(name_quotes=("[", '"')),
    "hive": _HIVE,
    "materialize": _POSTGRES,
    "mysql": _MYSQL,
    "oracle": Quoting(nested_comments=False),
    "postgres": _POSTGRES,
    "redshift": replace(_POSTGRES, backslash_escapes=True),
    "risingwave": _POSTGRES,
    "singlestore": _MYSQL,
    "snowflake": replace(_TRINO, line_comments=("--", "//"), backslash_escapes=True),
    "spark": _HIVE,
    "sqlite": Quoting(nested_comments=False, name_quotes=('"', "[", "`")),
    "starrocks": replace(_HIVE, nested_comments=False),
    "trino": _TRINO,
    "tsql": Quoting(name_quotes=("[", '"')),
}


def quoting_of(dialect: str | None) -> Quoting:
    return _QUOTING.get(dialect or "", _STANDARD)


def literal(text: str) -> str:
    """Return a text as a string of standard SQL."""
    return "'" + text.replace("'", "''") + "'"


def quoted_name(*parts: str) -> str:
    """Return a dotted name of standard SQL, with each part in quotes."""
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)
