"""Building the head and the base, rehearsing, and saying what failed."""
