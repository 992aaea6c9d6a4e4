"""The family of a column's type, so that `int8` and `bigint` agree on any warehouse."""

import re
from typing import Literal

from ciguard.model.traits import traits_of

Family = Literal[
    "boolean",
    "integer",
    "decimal",
    "float",
    "text",
    "date",
    "time",
    "timestamp",
    "json",
    "array",
    "struct",
    "other",
]

# A type is known by its first word. Later words, as in `double precision`, only refine it.
# The values of these types compare and convert as their family's do.
_PLAIN_WORDS: dict[Family, str] = {
    "boolean": "bool boolean",
    "integer": """
        int integer tinyint smallint bigint hugeint byteint long longinteger
        int1 int2 int4 int8 int16 int32 int64 int128 int256
        utinyint usmallint uinteger ubigint uhugeint uint8 uint16 uint32 uint64 uint128 uint256
    """,
    "decimal": "decimal numeric number fixed bignumeric bigdecimal",
    "float": "float float4 float8 float64 double real",
    "text": "text string char character varchar bpchar",
    "date": "date",
    "timestamp": """
        timestamp timestamptz timestamp_tz timestamp_ltz timestamp_ntz timestamp_s timestamp_ms
        datetime
    """,
}
# The values of these are not known to: `citext` ignores case, and a cast cuts `timestamp_ns`.
_FURTHER_WORDS: dict[Family, str] = {
    "boolean": "logical",
    "integer": """
        mediumint largeint byte short signed unsigned varint bignum
        serial smallserial bigserial serial2 serial4 serial8 oid
    """,
    "decimal": "dec decfloat money smallmoney decimal32 decimal64 decimal128 decimal256",
    "float": "float32 bfloat16 binary_float binary_double",
    "text": """
        varchar2 nchar nvarchar nvarchar2 ntext national tinytext mediumtext longtext clob nclob
        citext name sysname fixedstring enum enum8 enum16
    """,
    "date": "date32",
    "time": "time timetz time64 time_ns",
    "timestamp": """
        timestampltz timestampntz timestamp_us timestamp_ns
        datetime2 datetime64 smalldatetime datetimeoffset
    """,
    "json": "json jsonb variant super object",
    "array": "array list",
    "struct": "struct record row tuple",
    "other": """
        binary varbinary varbyte bytes bytea blob tinyblob mediumblob longblob image raw
        bit varbit bitstring uuid uniqueidentifier interval map union hstore xml vector hllsketch
        geography geometry point line polygon inet cidr macaddr ipaddress ipv4 ipv6 tsvector
        range int4range int8range numrange daterange tsrange tstzrange
    """,
}


def _by_word(table: dict[Family, str]) -> dict[str, Family]:
    return {word: family for family, words in table.items() for word in words.split()}


PLAIN_FAMILIES = _by_word(_PLAIN_WORDS)
_FAMILIES = PLAIN_FAMILIES | _by_word(_FURTHER_WORDS)

_TRANSACT_SQL: dict[str, Family] = {"bit": "boolean", "timestamp": "other", "rowversion": "other"}
# These words mean something else on one warehouse than on the others.
_LOCAL_WORDS: dict[str, dict[str, Family]] = {
    "clickhouse": {"nested": "array"},
    "fabric": _TRANSACT_SQL,
    # MySQL stores a boolean as a tinyint.
    "mariadb": {"bool": "integer", "boolean": "integer"},
    "mysql": {"bool": "integer", "boolean": "integer"},
    "sqlserver": _TRANSACT_SQL,
    "synapse": _TRANSACT_SQL,
}


_FIRST_WORD = re.compile(r'(?:pg_catalog\.)?"?([a-z][a-z0-9_]*)"?(?=$|[\s(<])')
# ClickHouse wraps a type in what says how it is stored.
_WRAPPED = re.compile(r"(?:nullable|lowcardinality) ?\((.*)\)")
_ARRAY_SUFFIX = re.compile(r"(?:\[ ?\d* ?\]| array)(?: not null)?$")
_PRECISION_AND_SCALE = re.compile(r"\( ?[\d*]+ ?(?:, ?(-?\d+) ?)?\)")


def type_family(adapter: str, type_text: str) -> Family | None:
    """The family of a built type or of a `data_type`, or None if the text names no known type.

    A type of the user's own, such as a domain, could be of any family, and so has none.
    """
    text = " ".join(type_text.lower().split())
    while wrapped := _WRAPPED.fullmatch(text):
        text = wrapped[1].strip()
    if _ARRAY_SUFFIX.search(text):
        return "array"
    first_word = _FIRST_WORD.match(text)
    if first_word is None:
        return None
    word = first_word[1]
    family = _LOCAL_WORDS.get(adapter, {}).get(word) or _FAMILIES.get(word)
    if word == "object" and text.removeprefix(word).lstrip().startswith("("):
        return "struct"
    if family == "decimal" and not traits_of(adapter).has_integers and word != "decfloat":
        return _exact_number(adapter, text)
    return family


def types_disagree(adapter: str, written: str, built: str) -> bool:
    """Whether a `data_type` is surely of another family than the built type."""
    families = {type_family(adapter, written), type_family(adapter, built)}
    if None in families or len(families) == 1:
        return False
    if families == {"integer", "decimal"} and not traits_of(adapter).has_integers:
        # People, and dbt's own catalog, write a bare `number` for any scale.
        is_bare = written_scale(written) is None
        return not (is_bare and _FAMILIES.get(written.strip().lower()) == "decimal")
    return True


def written_scale(type_text: str) -> int | None:
    """The decimal places of an exact number, if its type has a size."""
    size = _PRECISION_AND_SCALE.search(type_text)
    return int(size[1] or 0) if size else None


def _exact_number(adapter: str, text: str) -> Family:
    """The family of a `number`, where its scale alone tells an integer from a decimal."""
    scale = written_scale(text)
    if scale is None:
        # Oracle's bare `number` has any scale. Elsewhere the default scale is 0.
        return "decimal" if adapter == "oracle" else "integer"
    return "decimal" if scale > 0 else "integer"
