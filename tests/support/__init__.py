"""What the tests share: real repositories, a quick way to run ciguard, and a real Postgres."""

from tests.support.environment import EXAMPLE, FIXTURES, ROOT, missing_tool
from tests.support.postgres import Database
from tests.support.repo import Repo, tiny_project
from tests.support.runner import Run

__all__ = ["EXAMPLE", "FIXTURES", "ROOT", "Database", "Repo", "Run", "missing_tool", "tiny_project"]
