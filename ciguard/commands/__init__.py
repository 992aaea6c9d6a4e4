"""One module for each command. `cli` parses the options and shows what `run` returns."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Output:
    """Text for standard output, where a command has no Report."""

    text: str
    status: int = 0
