"""Reads dbt's templates without rendering them."""
