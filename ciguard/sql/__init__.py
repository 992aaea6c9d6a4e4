"""Reads and rewrites SQL as text."""
