"""Makes up a profile and environment variables, for the commands that never connect."""

import json
import os
from pathlib import Path

from ciguard.dbt.core.installation import installed_adapters, require_adapter
from ciguard.dbt.env_vars import env_var_calls
from ciguard.model.errors import CiguardError
from ciguard.model.profile import Profile
from ciguard.model.traits import traits_of

_SERVER = {"host": "127.0.0.1", "port": 1, "user": "nobody", "password": "", "dbname": "db"}


def write_stand_in(profile: Profile, configured_adapter: str | None, folder: Path) -> Profile:
    """Write a profile of the same adapter that renders anywhere and leads nowhere."""
    adapter = profile.adapter or configured_adapter or _only_adapter(profile)
    require_adapter(adapter)
    settings = traits_of(adapter).placeholder_profile or _SERVER
    output = {"type": adapter, "schema": "staging", **settings}
    outputs = {profile.target: output}
    folder.mkdir(exist_ok=True)
    content = {profile.name: {"target": profile.target, "outputs": outputs}}
    (folder / "profiles.yml").write_text(json.dumps(content))
    adapters = {profile.target: adapter}
    return Profile(folder, profile.name, profile.target, outputs, stand_in=True, adapters=adapters)


def placeholders_for(text: str) -> dict[str, str]:
    """Give a value for each variable that the text needs and the environment lacks."""
    placeholders = {}
    for call in env_var_calls(text):
        if call.is_required and call.name not in os.environ:
            placeholders[call.name] = "True" if call.is_bool else "1"
    return placeholders


def _only_adapter(profile: Profile) -> str:
    """Give the one adapter that the profile's other targets use, or that is installed."""
    adapters = set(profile.adapters.values()) - {""}
    if not adapters:
        adapters = set(installed_adapters())
        if "redshift" in adapters:
            adapters.discard("postgres")  # dbt-redshift brings it along.
    if len(adapters) != 1:
        raise CiguardError(
            f"There is no dbt profile `{profile.name}` to say which warehouse this project uses.",
            "Name it in ciguard.yml, for example `adapter: bigquery`.",
        )
    return adapters.pop()
