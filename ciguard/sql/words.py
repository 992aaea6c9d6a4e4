"""What a query's words suggest. That may add a build or a hint, and never excuses a difference."""

import re
from collections.abc import Collection
from functools import cached_property, lru_cache

from ciguard.model.dialects import sqlglot_dialect
from ciguard.sql.quoting import quoting_of
from ciguard.sql.tokens import Cursor, split, words

_CHANCE = words(
    "random rand randn rand32 rand64 randstr random_normal uniform normal shuffle array_shuffle "
    "sample tablesample array_sample gen_random_bytes gen_random_uuid generate_uuid uuid uuidv4 "
    "uuidv7 uuid_string uuid_generate_v1 uuid_generate_v4 uuid_generate_v7 nextval "
    "monotonically_increasing_id clock_timestamp timeofday"
)
# A tie leaves it open what these give.
_ORDERED = words(
    "row_number ntile lag lead first_value last_value nth_value first last any_value min_by max_by "
    "arg_min arg_max array_agg string_agg listagg list group_concat json_agg jsonb_agg "
    "collect_list collect_set"
)
_AGGREGATES = words("count count_if countif sum avg min max median")
_PYTHON_CHANCE = re.compile(r"\b(?:random|secrets|uuid\d?|faker|sample|shuffle|now|utcnow|time)\b")
_PYTHON_ORDER = re.compile(r"(?:sort|order).*", re.IGNORECASE)
_QUERY_OPENINGS = words("select with from values (")


class Words:
    """The tokens of one node's code, in lower case and without comments."""

    def __init__(self, code: str, adapter: str, language: str = "sql") -> None:
        self._python = code if language == "python" else ""
        self._statements = [] if self._python else list(split(code, sqlglot_dialect(adapter)))
        self._tokens = [token.lower() for part in self._statements for token in part.tokens]
        self._string_quotes = ("$", *quoting_of(sqlglot_dialect(adapter)).string_quotes)
        self._pairs = list(zip(self._tokens, self._tokens[1:], strict=False))

    @cached_property
    def chance(self) -> str | None:
        """The first function that it calls which gives another value each time."""
        if found := _PYTHON_CHANCE.search(self._python):
            return found[0]
        for word, following in self._pairs:
            if word in _CHANCE and following == "(":
                return word
            if word == "tablesample" or following == "nextval":
                return word
            if (word, following) == ("using", "sample"):
                return following
        return None

    @property
    def tie(self) -> str | None:
        """The first word that makes its result hang on an order of rows."""
        for word, following in self._pairs:
            if (word in _ORDERED and following == "(") or (word == "limit" and following.isdigit()):
                return word
            if (word, following) == ("distinct", "on"):
                return "distinct on"
        return None

    @property
    def aggregates(self) -> bool:
        """Whether a value may depend on which other rows there are."""
        calls = any(word in _AGGREGATES and following == "(" for word, following in self._pairs)
        return calls or ("group", "by") in self._pairs or "over" in self._tokens

    @property
    def orders(self) -> list[list[str]]:
        """The `order by` of each query in it. That of a window or an aggregate orders no rows."""
        if self._python:
            return [_PYTHON_ORDER.findall(self._python)]
        return [order for statement in self._statements for order in _orders(statement.at(0))]

    def quotes(self, names: Collection[str]) -> bool:
        """Whether one of these may get into its data, as a sandbox's name does through `this`."""
        if "dbt.this" in self._python:
            return True
        strings = " ".join(token for token in self._tokens if token[-1] in self._string_quotes)
        return any(name.lower() in strings for name in names)

    def names(self, identifier: str) -> bool:
        return any(identifier.lower() in token for token in self._tokens)

    def has(self, word: str) -> bool:
        return word in self._tokens


# An ancestor's words are asked for by each of its descendants.
read_words = lru_cache(maxsize=1024)(Words)


def _orders(cursor: Cursor) -> list[list[str]]:
    orders = []
    in_query = [True]
    while token := cursor.next():
        if token == "(":
            in_query.append(cursor.peek() in _QUERY_OPENINGS)
        elif token == ")":
            in_query = in_query[:-1] or [True]
        elif token == "order" and in_query[-1] and cursor.take("by"):
            end = cursor.at(cursor.position)
            last = end.seek(")", "limit")
            clause = cursor.tokens[cursor.position : end.position - bool(last)]
            orders.append([word.lower() for word in clause])
    return orders
