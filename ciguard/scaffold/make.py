"""The make targets that `init` writes."""

import re
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

INCLUDED_FILE = "ciguard.mk"
# In the order in which make looks for them.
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
    Target("check", "check $(CIGUARD_MODELS)", "Run the whole gate, as CI does"),
    Target("format", "format $(CIGUARD_MODELS)", "Tidy the changed SQL"),
    Target("docs", "docs $(CIGUARD_MODELS)", "Make the YAML match the real columns"),
    Target("site", "site", "Write dbt's documentation as one file"),
    Target("clean", "clean", "Drop your sandboxes"),
)


def find_makefile(project_dir: Path) -> Path:
    present = {path.name for path in project_dir.iterdir()}
    return project_dir / next((name for name in MAKEFILES if name in present), "Makefile")


def target_names(makefile: Path) -> dict[str, str]:
    """What each target is called here: a name that the project already uses gets a prefix."""
    taken = {
        name
        for text in _own_makefiles(makefile)
        for names in _RULE.findall(text)
        for name in names.split()
    }
    return {each.name: PREFIX * (each.name in taken) + each.name for each in TARGETS}


def targets_file(names: dict[str, str], packages_dir: str) -> str:
    from jinja2 import Template

    source = (files("ciguard.scaffold") / "templates" / f"{INCLUDED_FILE}.jinja").read_text("utf-8")
    template = Template(source, trim_blocks=True, keep_trailing_newline=True)
    width = len("make ") + max(map(len, names.values()))
    packages_dir = packages_dir.replace("$", "$$").replace("#", "\\#")
    return str(
        template.render(targets=TARGETS, names=names, width=width, packages_dir=packages_dir)
    )


def include_line(makefile: Path) -> str:
    """What to add to the end of the Makefile. Nothing, if it already has the targets."""
    included = (name for text in _own_makefiles(makefile) for name in _included(text))
    if any(name.endswith(INCLUDED_FILE) for name in included):
        return ""
    return f"include {INCLUDED_FILE}\n"


def _own_makefiles(makefile: Path) -> list[str]:
    """The text of the Makefile and of what it includes."""
    paths, texts = [makefile] if makefile.is_file() else [], []
    for path in paths:
        texts.append(path.read_text("utf-8-sig", "replace").replace("\\\n", " "))
        for name in _included(texts[-1]):
            matches = [Path(name)] if Path(name).is_absolute() else makefile.parent.glob(name)
            paths += [
                each
                for each in matches
                if each.is_file() and each.name != INCLUDED_FILE and each not in paths
            ]
    return texts


def _included(text: str) -> list[str]:
    return [name for names in _INCLUDE.findall(text) for name in names.split()]
