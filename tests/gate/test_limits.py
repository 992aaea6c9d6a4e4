"""Files far past anything real are refused before dbt reads them."""

import pytest

from ciguard.model.errors import CiguardError
from ciguard.workspace.limits import check_files
from tests.gate.projects import chain

ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40)
)
TOO_MUCH = {
    "models/big.sql": ("select 1\n" * 600_000, "the limit is 5,000,000"),
    "macros/deep.sql": ("{% if x %}" * 51, "more than 50 deep"),
    "models/deep.yml": ("a: " + "[" * 100_000, "more than 200 deep"),
    "models/aliases.yml": (ALIASES, "once its aliases are written out"),
    "selectors.yml": (ALIASES, "once its aliases are written out"),
    "dbt_project.yml": ("a: " + "[" * 5000, "more than 200 deep"),
}


@pytest.mark.parametrize("path", TOO_MUCH)
def test_the_file_and_the_limit_are_named(make_repo, path):
    content, words = TOO_MUCH[path]
    repo = make_repo(chain())
    repo.write(path, content)
    run = repo.ciguard("check")
    assert run.status == 2
    assert path in run.output
    assert words in run.output


def test_the_limits_hold_for_a_command_that_needs_no_base(make_repo):
    repo = make_repo(chain({"models/aliases.yml": ALIASES}))
    repo.git("branch", "--delete", "main")
    run = repo.ciguard("compile", "orders")
    assert run.status == 2 and "once its aliases are written out" in run.output


def test_only_what_dbt_reads_is_limited(make_repo):
    repo = make_repo(chain({"dump.sql": TOO_MUCH["models/big.sql"][0], "models/a.yml": ALIASES}))
    with pytest.raises(CiguardError, match=r"models/a\.yml"):
        check_files(repo.root, repo.root, ["dump.sql", "models/gone.sql", "models/a.yml"])
