"""Fills in templates and writes files, without overwriting any. It keeps what there is to say."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from ciguard.workspace.files import write_atomically


def render(template: str, **values: object) -> str:
    # GitHub's own expressions use Jinja's usual braces.
    environment = Environment(
        loader=PackageLoader("ciguard.scaffold"),
        variable_start_string="<<",
        variable_end_string=">>",
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["scalar"] = scalar
    return environment.get_template(f"{template}.jinja").render(values)


def scalar(text: str) -> str:
    """Quote a text so that YAML reads it back as it is, even a folder named `on` or `2024`."""
    return json.dumps(text, ensure_ascii=False)


@dataclass
class Writer:
    root: Path
    has_written: bool = False
    # There is a line for each file, which says what became of it.
    done: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    # These are left for the user to do.
    next_steps: list[str] = field(default_factory=list)

    def create(self, path: Path, text: str) -> bool:
        """Write the file unless it exists, and return whether it was written."""
        is_new = not os.path.lexists(path)
        self.extend(path, text if is_new else "")
        return is_new

    def extend(self, path: Path, text: str) -> None:
        """Add the text to the end of the file, after a blank line and with its line endings."""
        name = path.relative_to(self.root).as_posix()
        if not text:
            self.note("kept", name)
            return
        before = path.read_bytes() if path.exists() else b""
        if before:
            # The blank line also ends a last line that a backslash would continue.
            text = f"\n{text}" if before.endswith(b"\n") else f"\n\n{text}"
        if b"\r\n" in before:
            text = text.replace("\n", "\r\n")
        write_atomically(path, before + text.encode())
        self.has_written = True
        self.note("added to" if before else "wrote", name)

    def note(self, verb: str, subject: str) -> None:
        self.done.append(f"{verb:<10}{subject}")

    def summary(self) -> str:
        """Say what became of each file, and what is left to do."""
        steps = [f"{number}. {step}" for number, step in enumerate(self.next_steps, 1)]
        return "\n\n".join(["\n".join(self.done), *self.remarks, "\n".join(["Next:", *steps])])
