"""What a recording driver answers to a query that counts.

Each side of a comparison has 20 rows with a sound key, and one row has changed.
"""

import re

import sqlglot

COUNTS = {"row_count": 20, "null_keys": 0, "repeated_keys": 0, "n0": 0, "n1": 0}
_COUNTING = re.compile(r"\s*(/\*.*?\*/)?\s*select\b(?!.*should_warn).*\b(count|sum)\(", re.DOTALL)
_HEADS = set()


def is_counting(sql):
    return bool(_COUNTING.match(sql))


def is_of_two_builds(sql):
    """Whether a query holds a table that was an earlier one's head against a later build."""
    _HEADS.update(re.findall(r"(\S+) as head\b", sql))
    return not _HEADS.isdisjoint(re.findall(r"(\S+) as base\b", sql))


def counts(sql, dialect, changed=1):
    """The names of the result's columns, and its rows."""
    query = sqlglot.parse_one(sql, dialect=dialect)
    names = query.named_selects
    row = [COUNTS.get(name, changed) for name in names]
    if isinstance(query, sqlglot.exp.Union):
        return names, [(side, *row[1:]) for side in (0, 1)]
    return names, [row]
