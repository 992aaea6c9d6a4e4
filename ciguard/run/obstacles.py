"""Where the base cannot be given its own code, nothing is compared and no failure is old."""

from collections.abc import Set

from ciguard.diff.comparison import can_compare
from ciguard.model.facts import Facts
from ciguard.model.gaps import Gap, Why
from ciguard.model.plan import Change
from ciguard.model.settings import Settings


def reads_any(change: Change, paths: Set[str]) -> bool:
    """Whether the code of either side reads one of these files. dbt finds a seed's file itself."""
    for project in filter(None, (change.head, change.base)):
        named = [node.files for node in project.nodes.values() if node.kind != "seed"]
        named += [macro.files for macro in project.macros.values()]
        named += [package.files for package in project.packages.values()]
        named += project.var_files.values()
        if any(not paths.isdisjoint(files) for files in named):
            return True
    return False


def obstacle(
    change: Change, settings: Settings, changed_paths: Set[str], known: Facts
) -> Gap | None:
    """Say why no node of the base can be held against the head's, if that is so."""
    head, base = change.head, change.base
    assert base is not None
    if not can_compare(head.adapter):
        return Why.NO_DIALECT.gap(adapter=head.adapter)
    # One process runs both sides, and Python loads a module only once.
    if head.plugin_files != base.plugin_files:
        return Why.PLUGIN_EDITED.gap()
    models = {node.path for node in head.nodes.values()}
    modules = {path for path in changed_paths if path.endswith(".py")} - models
    if reads_any(change, modules):
        return Why.MODULE_EDITED.gap()
    if change.plan.prepares_differently:
        if settings.hooks == "all":
            return Why.START_FOR_HEAD_ALONE.gap()
        if any(gap.why is Why.START_HOOK_SKIPPED for gap in known.unchecked):
            return Why.START_EDITED.gap()
    return None
