import gc
import itertools
import os

import pytest

from tests.support import EXAMPLE, Repo
from tests.support.cheap_keys import use_cheap_keys
from tests.support.environment import FIXED, TOOL_PREFIXES, keep_temporary_files_in_memory
from tests.support.postgres import postgres_server

# git, dbt, pip and the browser all need a folder, and `request` can ask for any fixture.
OUTSIDE_WORLD = {"tmp_path_factory", "request", "running_postgres", "browser"}


def pytest_configure():
    # By default, a third of a test that parses in this process goes to walking earlier parses.
    gc.set_threshold(200_000, 100, 100)
    use_cheap_keys()
    keep_temporary_files_in_memory()


def pytest_sessionfinish():
    # pytest and Python would each walk every parse several times more on their way out.
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if OUTSIDE_WORLD.isdisjoint(item.fixturenames):
            item.add_marker("quick")


@pytest.fixture(scope="session", autouse=True)
def isolated_environment():
    """For the code that tests call in this process. `Repo` cleans its commands' own."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(TOOL_PREFIXES)]:
            patch.delenv(name)
        for name, value in FIXED.items():
            patch.setenv(name, value)
        yield


@pytest.fixture
def make_repo(tmp_path):
    """`Repo.create` in a folder of this test's."""
    numbers = itertools.count(1)

    def make(content, **options):
        return Repo.create(tmp_path / f"repo{next(numbers)}", content, **options)

    return make


@pytest.fixture
def shop(make_repo):
    """The example project, committed on `main`, with a new branch checked out."""
    return make_repo(EXAMPLE)


@pytest.fixture(scope="session")
def running_postgres():
    with postgres_server() as database:
        yield database


@pytest.fixture
def postgres(running_postgres):
    """An empty database."""
    running_postgres.reset()
    return running_postgres
