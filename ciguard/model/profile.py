"""The dbt profile as it is written, and the target of it that a run uses."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ciguard.model.errors import CiguardError

PRODUCTION_NAMES = ("prod", "production", "prd")


class NoSuchTargetError(CiguardError):
    """The profile is there, but lacks the target. No stand-in may cover that up."""


@dataclass(frozen=True)
class Profile:
    directory: Path
    name: str
    target: str
    # The targets as they are written, before dbt renders them.
    outputs: Mapping[str, Any]
    stand_in: bool = False
    # Each target's adapter, where that renders.
    adapters: Mapping[str, str] = field(default_factory=dict)
    # Why the name of the profile or of its default target does not render here.
    problem: CiguardError | None = None

    @property
    def output(self) -> Mapping[str, Any]:
        """The target's settings. They are empty where it is not known which target is meant."""
        output = self.outputs.get(self.target)
        if self.problem or not isinstance(output, dict):
            return {}
        return output

    @property
    def adapter(self) -> str:
        return self.adapters.get(self.target, "")

    def for_target(self, target: str) -> "Profile":
        return replace(self, target=target)

    def production_target(self, defer: str | None) -> str | None:
        """The target that `defer` names, or else the first with a usual name for production."""
        usual = (name for name in map(str, self.outputs) if name.lower() in PRODUCTION_NAMES)
        return defer or next(usual, None)
