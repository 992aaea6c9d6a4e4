"""Times `ciguard check` against the tools that it replaces, and prints Markdown tables."""

import argparse
import json
import os
import platform
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import count
from pathlib import Path
from statistics import median

from benchmarks import recce, tools
from benchmarks.generate import BigTable, Domains, NewColumn, PullRequest, Refactor
from benchmarks.tools import Measure

# These cases run on each size of project that --models names.
SIZED_CASES = ("gate", "no-diff", "fresh", "shortcuts", "breakdown")
CASES = ("refactor", "column", "big", "pushes", *SIZED_CASES)
NO_DIFF_GOALS = {("cold", 200): 2.0, ("cold", 2000): 2.0, ("warm", 200): 2.7, ("warm", 2000): 4.2}
DIFF_GOALS = {"cold": 2, "warm": 3}
COLUMNS = (
    *("Case", "Others", "ciguard", "Times as fast", "Builds: others"),
    *("Builds: ciguard's head + base", "Peak MB: others, ciguard", "Goal"),
)
# Each edit differs from all before it, so that no tool can answer from an earlier run.
edit_numbers = count()


@dataclass(frozen=True)
class Sample:
    """One run of a case."""

    case: str
    goal: str
    others: Measure
    ciguard: Measure


def forget_caches(root: Path) -> None:
    for folder in ("target", ".ciguard"):
        shutil.rmtree(root / folder, ignore_errors=True)


def warm_up(root: Path) -> None:
    tools.measure(root, "dbt", "parse")
    tools.measure(root, "ciguard", "plan", "--base", "main")


def descendants(project: Refactor | NewColumn, case: str, goal: str, runs: int) -> Iterator[Sample]:
    root = project.root
    project.edit(next(edit_numbers))
    warm_up(root)
    for _ in range(runs):
        edit = project.edit(next(edit_numbers))
        others = tools.pipeline_without_recce(root, edit).then(tools.recce_diff(root, edit))
        yield Sample(case, goal, others, tools.check(root, edit))


def big_table(project: BigTable, runs: int) -> Iterator[Sample]:
    root = project.root
    project.edit(next(edit_numbers))
    warm_up(root)
    for _ in range(runs):
        edit = project.edit(next(edit_numbers))
        others = tools.dbt_build(root).then(tools.recce_diff(root, edit))
        case = "One table of 1,000,000 rows, against dbt and Recce alone"
        yield Sample(case, "2 times", others, tools.check(root, edit))


def whole_gate(project: Domains, models: int, cases: Sequence[str]) -> Iterator[Sample]:
    """A cold run has no caches. A warm one has those of the last run, and a new edit."""
    root = project.root
    forget_caches(root)
    for warmth in ("cold", "warm"):
        edit = project.edit(next(edit_numbers))
        pipeline = tools.pipeline_without_recce(root, edit)
        if "gate" in cases:
            others = pipeline.then(tools.recce_diff(root, edit))
            case, goal = f"{models:,} models, {warmth}", f"{DIFF_GOALS[warmth]} times"
            yield Sample(case, goal, others, tools.check(root, edit))
        if "no-diff" in cases:
            if warmth == "cold":
                shutil.rmtree(root / ".ciguard", ignore_errors=True)
            case = f"{models:,} models, {warmth}, `--no-diff` and no Recce"
            times = NO_DIFF_GOALS.get((warmth, models))
            ours = tools.check(root, edit, with_diff=False)
            yield Sample(case, f"{times} times" if times else "", pipeline, ours)


def fresh_checkout(project: Domains) -> tuple[Measure, Measure]:
    """Time a warm run, and one in a clone with a later base and only the cache that CI keeps."""
    warm = tools.check(project.root, project.edit(next(edit_numbers)))
    clone = project.checkout_after_other_merges(project.root.with_name("clone"))
    shutil.copytree(project.root / ".ciguard/cache/parse", clone.root / ".ciguard/cache/parse")
    fresh = tools.check(clone.root, clone.edit(next(edit_numbers)))
    shutil.rmtree(clone.root)
    return warm, fresh


def pushes(project: PullRequest, runs: int) -> dict[str, list[Measure]]:
    """Time three pushes with `--keep`, each from a fresh clone. Each report must be whole."""
    measures = defaultdict(list)
    for _ in range(runs):
        number = next(edit_numbers)
        edit = project.edit(number)
        measures["The first push"].append(tools.check(project.push(), edit, keep=True))
        project.edit_words(number)
        case = "Only Markdown and a description (goal: no build)"
        measures[case].append(tools.check(project.push(), edit, keep=True))
        project.edit_leaf(number)
        case = "A leaf (goal: 3 builds, half of the time)"
        measures[case].append(tools.check(project.push(), edit, keep=True))
    return measures


def breakdown(project: Domains) -> dict[str, float]:
    """The seconds that one warm check spends in each of its parts."""
    project.edit(next(edit_numbers))
    output = project.root.with_suffix(".json")
    script = Path(__file__).with_name("breakdown.py")
    tools.measure(project.root, sys.executable, str(script), str(output), *tools.CHECK)
    return json.loads(output.read_text())


def shortcuts(project: Domains, runs: int) -> dict[str, list[Measure]]:
    """Time the runs that can answer without dbt."""
    root, measures = project.root, defaultdict(list)
    for _ in range(runs):
        project.edit(next(edit_numbers))
        tools.measure(root, "ciguard", "test", "--state", "state")
        measures["`verify` straight after `test`"].append(tools.measure(root, "ciguard", "verify"))
    shutil.rmtree(root / ".ciguard")
    tools.measure(root, "git", "restore", ".")
    for number in range(runs):
        (root / "README.md").write_text(f"Edit {number}.\n")
        for command in ("check", "verify"):
            case = f"`{command}`, when only idle files changed"
            measures[case].append(tools.measure(root, "ciguard", command))
    return measures


class Figures:
    """Collects the results, and shows each as it comes, since all of them take long."""

    def __init__(self, by_processor: bool) -> None:
        self._by_processor = by_processor
        self._samples: dict[str, list[Sample]] = defaultdict(list)
        # These are seconds of ciguard alone, by what was timed and by the number of models.
        self._seconds: dict[str, dict[int, str]] = defaultdict(dict)
        self._pushes: list[list[str]] = []

    def seconds(self, measures: Iterable[Measure]) -> float:
        if self._by_processor:
            return median(taken.processor_seconds for taken in measures)
        return median(taken.seconds for taken in measures)

    def add(self, samples: Iterable[Sample]) -> None:
        for sample in samples:
            self._samples[sample.case].append(sample)
            print(*self._row([sample]), sep=" | ", file=sys.stderr)

    def add_seconds(self, name: str, models: int, seconds: float, remark: str = "") -> None:
        self._seconds[name][models] = f"{seconds:.2f} s{remark}"
        print(name, models, self._seconds[name][models], sep=" | ", file=sys.stderr)

    def add_pushes(self, measures: dict[str, list[Measure]]) -> None:
        first = self.seconds(next(iter(measures.values())))
        for case, taken in measures.items():
            seconds, builds = self.seconds(taken), taken[-1].head_builds + taken[-1].base_builds
            self._pushes.append([case, f"{seconds:.1f} s", f"{seconds / first:.0%}", str(builds)])
            print(*self._pushes[-1], sep=" | ", file=sys.stderr)

    def print(self, sizes: Sequence[int]) -> None:
        print_table(COLUMNS, [self._row(samples) for samples in self._samples.values()])
        print_table(("`--keep`, 25 models", "ciguard", "Of the first", "Builds"), self._pushes)
        rows = []
        for name, by_size in self._seconds.items():
            rows.append([name, *(by_size[models] for models in sizes)])
        print_table(["ciguard alone", *(f"{models:,} models" for models in sizes)], rows)

    def _row(self, samples: Sequence[Sample]) -> list[str]:
        others = self.seconds(sample.others for sample in samples)
        ours = self.seconds(sample.ciguard for sample in samples)
        last = samples[-1]
        return [
            last.case,
            f"{others:.1f} s",
            f"{ours:.1f} s",
            f"{others / ours:.1f}",
            str(last.others.head_builds),
            f"{last.ciguard.head_builds} + {last.ciguard.base_builds}",
            f"{last.others.megabytes:.0f}, {last.ciguard.megabytes:.0f}",
            last.goal,
        ]


def print_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        for cells in (columns, ["---", *["--:"] * (len(columns) - 1)], *rows):
            print(f"| {' | '.join(cells)} |")
        print()


def time_domains(
    root: Path, models: int, cases: Sequence[str], runs: int, figures: Figures
) -> None:
    project = Domains(root, models)
    if "gate" in cases or "no-diff" in cases:
        for _ in range(runs):
            figures.add(whole_gate(project, models, cases))
    else:
        tools.check(root, project.edit(next(edit_numbers)))
    if "fresh" in cases:
        warm, fresh = zip(*(fresh_checkout(project) for _ in range(runs)), strict=True)
        times = f", {figures.seconds(fresh) / figures.seconds(warm):.2f} times a warm run"
        case = "A fresh checkout, CI's cache and a new base (goal: 1.6 times)"
        figures.add_seconds(case, models, figures.seconds(fresh), times)
    if "breakdown" in cases:
        for part, seconds in breakdown(project).items():
            figures.add_seconds(f"Elapsed in one warm `check`: {part}", models, seconds)
    if "shortcuts" in cases:
        for case, measures in shortcuts(project, runs).items():
            figures.add_seconds(case, models, figures.seconds(measures))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--models", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--runs", type=int, default=3, help="Each figure is their median.")
    parser.add_argument("--processor-time", action="store_true", help="For a busy machine.")
    arguments = parser.parse_args()
    cases, runs = arguments.cases, arguments.runs
    tools.install()
    figures = Figures(arguments.processor_time)
    with tempfile.TemporaryDirectory(prefix="ciguard-bench-") as name:
        folder = Path(name)
        if "refactor" in cases:
            case, goal = "A refactor of a table with 100 descendants", "3 builds, 5 times"
            figures.add(descendants(Refactor(folder / "refactor"), case, goal, runs))
        if "column" in cases:
            case = "A new staging column that 3 of 100 descendants carry"
            figures.add(descendants(NewColumn(folder / "column"), case, "25 builds", runs))
        if "big" in cases:
            figures.add(big_table(BigTable(folder / "big"), runs))
        if "pushes" in cases:
            figures.add_pushes(pushes(PullRequest(folder / "pushes"), runs))
        if set(cases).intersection(SIZED_CASES):
            for models in arguments.models:
                time_domains(folder / f"models{models}", models, cases, runs, figures)
    figures.print(arguments.models)
    versions = ", ".join(f"{name} {version(name)}" for name in ("dbt-core", "duckdb", "sqlfluff"))
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    clock = "Processor time" if arguments.processor_time else "Elapsed time"
    print(f"{clock}, median of {runs}. {machine}, {versions}, {tools.BOUNCER}, {recce.RECCE}.")


if __name__ == "__main__":
    main()
