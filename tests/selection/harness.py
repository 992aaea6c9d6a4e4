"""Applies a scenario's edits to a copy of a project, and parses both sides with real dbt."""

import itertools
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import yaml

from ciguard.dbt.core.adapters import builtin_packages, dispatch_prefixes
from ciguard.dbt.core.installation import installed_version
from ciguard.dbt.core.parse_cache import ParseCache
from ciguard.dbt.core.partial_parsing import safe_partial_parsing
from ciguard.dbt.core.speedups import quick_commands
from ciguard.dbt.core.variables import watch_reads
from ciguard.dbt.load.manifest import Installation, to_project
from ciguard.model.project import Project
from ciguard.workspace.git import Tree
from ciguard.workspace.package_files import local_packages, project_name
from tests.support.built_in_macros import parse_built_in_macros

FIXTURES = Path(__file__).parents[1] / "fixtures"


def load_scenarios(fixture):
    return yaml.safe_load((FIXTURES / fixture / "scenarios.yml").read_bytes())


def apply(root, edits):
    for edit in edits:
        file = root / edit["path"]
        if "write" in edit:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(edit["write"].encode())
        elif "append" in edit:
            file.write_bytes(file.read_bytes() + edit["append"].encode() * edit.get("times", 1))
        elif "move_to" in edit:
            (root / edit["move_to"]).parent.mkdir(parents=True, exist_ok=True)
            file.rename(root / edit["move_to"])
        elif "delete" in edit:
            file.unlink()
        else:
            text = file.read_bytes().decode()
            assert edit["find"] in text, edit
            file.write_bytes(text.replace(edit["find"], edit["replace"], 1).encode())


def short_name(node_id):
    """An id without its type and package, and a generic test's without its hash."""
    kind, _, *name = node_id.split(".")
    return {"test": name[0], "unit_test": name[-1]}.get(kind, ".".join(name))


class DoesNotParse(Exception):
    pass


@dataclass
class ParsedSide:
    root: Path
    project: Project


class Parses:
    """Each side is parsed in a folder of its own, on top of the parse that it was edited from."""

    def __init__(self, fixture, folder):
        parse_built_in_macros()
        self._source = FIXTURES / fixture / "project"
        self._folders = (folder / str(number) for number in itertools.count())
        self._sides = {}

    def sides(self, scenario):
        """The head and the base."""
        setup = scenario.get("setup", [])
        base = self.side(setup, self.side([]))
        return self.side(setup + scenario["edits"], base).project, base.project

    def side(self, edits, previous=None):
        key = json.dumps(edits)
        if key not in self._sides:
            root = self.copy(edits)
            if previous:
                shutil.copytree(previous.root / "target", root / "target")
            self._sides[key] = ParsedSide(root, parse(root))
        return self._sides[key]

    def copy(self, edits=()):
        root = shutil.copytree(self._source, next(self._folders))
        apply(root, edits)
        for package in local_packages(root):
            (root / "dbt_packages").mkdir(exist_ok=True)
            (root / "dbt_packages" / project_name(package)).symlink_to(package)
        if (root / "third_party").is_dir():
            shutil.copytree(root / "third_party", root / "dbt_packages", dirs_exist_ok=True)
        return root


def parse(root, *options):
    from dbt.adapters.factory import FACTORY
    from dbt.cli.main import dbtRunner

    quiet = ["--log-level", "none", "--log-level-file", "none", "--no-write-json"]
    folders = ["--project-dir", str(root), "--profiles-dir", str(root)]
    command = [*quiet, "parse", *folders, *options]
    cache = ParseCache.of_side(root / "target" / "cache", False)
    with quick_commands(), watch_reads() as reads, safe_partial_parsing(reads, cache):
        result = dbtRunner().invoke(command)
    if not result.success:
        raise DoesNotParse(str(result.exception))
    files = [path.relative_to(root).as_posix() for path in root.glob("data/**/*.*")]
    config = FACTORY.adapters["duckdb"].config
    dbt = Installation(installed_version(), builtin_packages("duckdb"), dispatch_prefixes("duckdb"))
    return to_project(result.result, config, Tree(root, files), root, dbt)
