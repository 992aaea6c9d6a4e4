"""The commands. `cli` calls one of these functions, and `main` shows the Output."""

from dataclasses import dataclass

from ciguard.model.report import Report


@dataclass(frozen=True)
class Output:
    """What every command returns: a text, a report, or both.

    With both, the text takes the place of the report's `text` format.
    """

    text: str | None = None
    report: Report | None = None
    # This is the exit status where there is no report. A report has its own.
    status: int = 0
    # The text is known to hold no secret, so a word in it that equals a password is not masked.
    is_verbatim: bool = False
