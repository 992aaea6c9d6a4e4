"""A Git-aware quality gate for dbt projects."""

__version__ = "0.2.0"
