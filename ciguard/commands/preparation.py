"""Opens a project for a command: loads its own rules, and holds its settings to all the rules."""

from dataclasses import replace

from ciguard.model.profile import Profile
from ciguard.model.settings import Options
from ciguard.redaction.secrets import Secrets
from ciguard.workspace.plugin_files import find_plugins
from ciguard.workspace.settings_file import read_settings
from ciguard.workspace.workspace import Workspace, open_workspace


def open_project(options: Options, secrets: Secrets) -> Workspace:
    workspace = open_workspace(options, secrets)
    if not workspace.settings.rules and not workspace.settings.plugins:
        return workspace

    # Without a setting that needs them, an idle change need not wait for the rules' imports.
    from ciguard.rules.catalog import rules_in_use
    from ciguard.rules.scope import rule_schemas

    plugins = find_plugins(workspace)
    schemas = rule_schemas(rules_in_use(replace(workspace.settings, plugins=plugins)))
    settings = read_settings(workspace.repository, workspace.project_dir, options.staged, schemas)
    return replace(workspace, settings=replace(settings, plugins=plugins))


def unused_production(workspace: Workspace, profile: Profile) -> str | None:
    """A target that seems to be production, where the run builds elsewhere and defers to none."""
    if workspace.settings.defer or workspace.options.state:
        return None
    target = profile.production_target(defer=None)
    return None if target == profile.target else target
