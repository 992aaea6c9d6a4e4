"""The make targets that `init` writes."""

import os
import re
from pathlib import Path

from ciguard.scaffold.writer import Writer, render
from ciguard.workspace import package_files

INCLUDED_FILE = "ciguard.mk"
# make looks for its file in this order.
MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
# Each but the first runs the command of its name.
TARGETS = {
    "help": "List these targets",
    "plan": "Show what your change affects, and why",
    "compile": "Print a model's SQL, to paste into a console",
    "test": "Format, then build and test what has not passed yet",
    "check": "Run every check, as CI does",
    "diff": "Show what your change does to the data",
    "format": "Tidy the changed lines of SQL",
    "docs": "Mend the YAML that your change has outdated",
    "site": "Write dbt's documentation as one file",
    "clean": "Drop your temporary schemas",
}

_RULE = re.compile(r"^([^\s#:=][^#:=\n]*):(?!:?=)", re.MULTILINE)
_INCLUDE = re.compile(r"^ *[-s]?include\s+([^#\n]*)", re.MULTILINE)


def write_targets(writer: Writer, project_dir: Path) -> None:
    """Write the file of make targets, and include it in the Makefile."""
    # On a file system that ignores case, only a listing tells `makefile` from `Makefile`.
    present = {path.name for path in project_dir.iterdir()}
    makefile = project_dir / next((name for name in MAKEFILES if name in present), "Makefile")
    taken, included = _read(makefile)
    names = {name: f"ciguard-{name}" if name in taken else name for name in TARGETS}
    packages_dir = Path(os.path.relpath(package_files.install_dir(project_dir), project_dir))
    text = render(INCLUDED_FILE, targets=TARGETS, names=names, packages_dir=packages_dir.as_posix())
    is_new = writer.create(project_dir / INCLUDED_FILE, text)
    has_targets = any(name.endswith(INCLUDED_FILE) for name in included)
    writer.extend(makefile, "" if has_targets else f"include {INCLUDED_FILE}\n")
    renamed = [f"`make {names[name]}`" for name in TARGETS if name in taken]
    if is_new and renamed:
        writer.remarks.append(
            f"{makefile.name} keeps its own targets. ciguard's of the same names are "
            f"{', '.join(renamed)}."
        )


def _read(makefile: Path) -> tuple[set[str], set[str]]:
    """Return a Makefile's own targets, and the names and globs that it includes, at any depth."""
    targets, included = set(), set()
    paths = [makefile] if makefile.is_file() else []
    # The list grows while it is walked, as includes are found.
    for path in paths:
        text = path.read_text("utf-8-sig", "replace").replace("\\\n", " ")
        targets.update(" ".join(_RULE.findall(text)).split())
        for name in " ".join(_INCLUDE.findall(text)).split():
            included.add(name)
            files = [Path(name)] if Path(name).is_absolute() else makefile.parent.glob(name)
            for file in files:
                if file.is_file() and file.name != INCLUDED_FILE and file not in paths:
                    paths.append(file)
    return targets, included
