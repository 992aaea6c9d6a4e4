"""The make targets that `init` writes."""

import os
import re
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from ciguard.scaffold.writer import Writer
from ciguard.workspace import package_files

INCLUDED_FILE = "ciguard.mk"
# make looks for its file in this order.
MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
PREFIX = "ciguard-"

_RULE = re.compile(r"^([^\s#:=][^#:=\n]*):(?!:?=)", re.MULTILINE)
_INCLUDE = re.compile(r"^ *[-s]?include\s+([^#\n]*)", re.MULTILINE)


@dataclass(frozen=True)
class Target:
    name: str
    arguments: str
    summary: str


TARGETS = (
    Target("help", "", "List these targets"),
    Target("plan", "plan $(CIGUARD_MODELS)", "Show what your change affects, and why"),
    Target("compile", "compile $(CIGUARD_MODELS)", "Print a model's SQL, to paste into a console"),
    Target("test", "test $(CIGUARD_MODELS)", "Format, then build and test what has not passed yet"),
    Target("check", "check $(CIGUARD_MODELS)", "Run every check, as CI does"),
    Target("diff", "diff $(CIGUARD_MODELS)", "Show what your change does to the data"),
    Target("format", "format $(CIGUARD_MODELS)", "Tidy the changed lines of SQL"),
    Target("docs", "docs $(CIGUARD_MODELS)", "Mend the YAML that your change has outdated"),
    Target("site", "site", "Write dbt's documentation as one file"),
    Target("clean", "clean", "Drop your temporary schemas"),
)


def write_targets(writer: Writer, project_dir: Path) -> None:
    """Write the file of make targets, and include it in the Makefile."""
    makefile = find_makefile(project_dir)
    names = target_names(makefile)
    packages_dir = Path(os.path.relpath(package_files.install_dir(project_dir), project_dir))
    text = targets_file(names, packages_dir.as_posix())
    is_new = writer.create(project_dir / INCLUDED_FILE, text)
    writer.extend(makefile, include_line(makefile))
    renamed = [f"`make {name}`" for usual, name in names.items() if name != usual]
    if is_new and renamed:
        writer.remarks.append(
            f"{makefile.name} keeps its own targets. ciguard's of the same names are "
            f"{', '.join(renamed)}."
        )


def find_makefile(project_dir: Path) -> Path:
    present = {path.name for path in project_dir.iterdir()}
    for name in MAKEFILES:
        if name in present:
            return project_dir / name
    return project_dir / "Makefile"


def target_names(makefile: Path) -> dict[str, str]:
    """Map each target to its name here: one that the project already uses gets a prefix."""
    taken = set()
    for text in _own_makefiles(makefile):
        for targets in _RULE.findall(text):
            taken.update(targets.split())
    names = {}
    for target in TARGETS:
        if target.name in taken:
            names[target.name] = PREFIX + target.name
        else:
            names[target.name] = target.name
    return names


def targets_file(names: dict[str, str], packages_dir: str) -> str:
    """Return the text of ciguard.mk, with the targets under these names."""
    from jinja2 import Template

    source = (files("ciguard.scaffold") / "templates" / f"{INCLUDED_FILE}.jinja").read_text("utf-8")
    template = Template(source, trim_blocks=True, keep_trailing_newline=True)
    width = len("make ") + max(map(len, names.values()))
    packages_dir = packages_dir.replace("$", "$$").replace("#", "\\#")
    return str(
        template.render(targets=TARGETS, names=names, width=width, packages_dir=packages_dir)
    )


def include_line(makefile: Path) -> str:
    """Return what to add to the end of the Makefile: nothing, if it already has the targets."""
    for text in _own_makefiles(makefile):
        for name in _included(text):
            if name.endswith(INCLUDED_FILE):
                return ""
    return f"include {INCLUDED_FILE}\n"


def _own_makefiles(makefile: Path) -> list[str]:
    """Return the texts of the Makefile and of all that it includes, except ciguard.mk."""
    if not makefile.is_file():
        return []
    texts = []
    paths = [makefile]
    # The list grows while it is walked, as includes are found.
    for path in paths:
        text = path.read_text("utf-8-sig", "replace").replace("\\\n", " ")
        texts.append(text)
        for file in _included_files(text, makefile.parent):
            if file.is_file() and file.name != INCLUDED_FILE and file not in paths:
                paths.append(file)
    return texts


def _included_files(text: str, folder: Path) -> list[Path]:
    paths = []
    for name in _included(text):
        if Path(name).is_absolute():
            paths.append(Path(name))
        else:
            paths.extend(folder.glob(name))
    return paths


def _included(text: str) -> list[str]:
    """List the names and globs on the `include` lines of a makefile."""
    names = []
    for line in _INCLUDE.findall(text):
        names += line.split()
    return names
