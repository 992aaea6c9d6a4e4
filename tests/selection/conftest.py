import pytest

from tests.selection.harness import Parses


@pytest.fixture(scope="session")
def selection(tmp_path_factory):
    return Parses("selection", tmp_path_factory.mktemp("selection"))


@pytest.fixture(scope="session")
def corners(tmp_path_factory):
    return Parses("corners", tmp_path_factory.mktemp("corners"))
