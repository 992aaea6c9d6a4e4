"""Has the warehouse parse an edited `on-run-end` hook, which ciguard must not run."""

from ciguard.backend.protocol import Side
from ciguard.jinja.reads import reads_of_value
from ciguard.model.errors import RenderError
from ciguard.model.gaps import Why
from ciguard.model.plan import Change
from ciguard.model.project import Project
from ciguard.model.traits import traits_of
from ciguard.run import blame
from ciguard.run.state import RunState
from ciguard.selection.analysis import Analyzer

# What a hook takes from these is not there until the end of a real run.
_KNOWN_ONLY_IN_A_RUN = frozenset(
    {"execute", "results", "graph", "selected_resources", "adapter", "run_query", "load_result"}
)


def has_end_hook_to_parse(change: Change) -> bool:
    edits = (Why.SETTING_CHANGED, Why.SETTING_AFFECTED)
    is_edited = any(gap.why in edits and gap.check == "hook" for gap in change.plan.unchecked)
    return is_edited and traits_of(change.head.adapter).checks_syntax


def parse_end_hooks(state: RunState) -> None:
    """The hook stays listed all the same, since to parse it is not to run it."""
    has_run = state.settings.hooks == "all" and state.head.has_run_hooks
    if has_run or not has_end_hook_to_parse(state.change):
        return
    for package, hook in _complete_hooks(state.change.head):
        error = _error(state, state.head, package, hook)
        if error and not _fails_on_base(state, package, hook):
            state.facts.failures.append(blame.end_hook_failure(state.head, error))


def _complete_hooks(project: Project) -> list[tuple[str, str]]:
    """The user's hooks that render whole without a run, each after its package.

    Any other may well be broken SQL here, as where it loops over `results` to list some values.
    """
    analyzer = Analyzer(project)
    hooks = []
    for name, package in project.packages.items():
        for hook in package.settings.get("on-run-end", ()) if package.origin == "own" else ():
            macro_ids = analyzer.walker(name).follow(reads_of_value(hook)).named("macro")
            reads = reads_of_value([hook, *(project.macros[each].code for each in macro_ids)])
            if _KNOWN_ONLY_IN_A_RUN.isdisjoint(used for used, _ in reads.uses):
                hooks.append((name, hook))
    return hooks


def _fails_on_base(state: RunState, package: str, hook: str) -> bool:
    assert state.change.base
    is_old = (package, hook) in _complete_hooks(state.change.base)
    return is_old and _error(state, state.base.side, package, hook) is not None


def _error(state: RunState, side: Side, package: str, hook: str) -> str | None:
    try:
        return state.connection.warehouse.syntax_error(side.render_end_hook(package, hook))
    except RenderError as error:
        return str(error)
