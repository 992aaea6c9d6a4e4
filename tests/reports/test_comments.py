import time

import pytest

from ciguard.reports.github_comments import CommentError, PullRequest, marker
from tests.reports.fake_github import BOT, PERSON, TOKEN, Fault

MARKER = marker("")


@pytest.fixture
def waits():
    return []


@pytest.fixture
def post(github, waits):
    def post(body, directory=""):
        request = PullRequest(github.url, "acme/shop", 7, TOKEN, waits.append)
        request.comment(marker(directory), lambda _old: body)

    return post


def test_the_comment_is_found_again_on_the_third_page(github, post):
    for number in range(250):
        github.add(f"remark {number}")
    post("first")
    post("second")
    assert github.bodies() == [f"{MARKER}\nsecond"]


def test_each_project_has_its_own_comment(github, post):
    for directory in ("sales", "sales/eu", "sales"):
        post(directory, directory)
    assert [body.splitlines()[1] for body in github.bodies()] == ["sales", "sales/eu"]


@pytest.mark.parametrize("user", [BOT, {"login": "release-account", "type": "User"}])
def test_a_persons_copy_of_the_comment_is_left_alone(github, post, user):
    github.user = user
    github.add(f"{MARKER}\nmy copy")
    github.add(f"{MARKER}\nfrom a deleted account", None)
    post("first")
    post("second")
    assert github.bodies(PERSON) == [f"{MARKER}\nmy copy"]
    assert github.bodies(user) == [f"{MARKER}\nsecond"]


def test_a_lost_answer_makes_no_second_comment(github, post, waits):
    github.faults = [Fault("GET", 503), Fault("POST", 502, applied=True)]
    post("once")
    assert github.bodies() == [f"{MARKER}\nonce"]
    assert waits == [1, 2]


@pytest.mark.parametrize(
    ("fault", "seconds"),
    [
        (Fault("POST", 403, {"Retry-After": "7"}), 7),
        (Fault("GET", 429), 60),
        (Fault("POST", 403, message="You have exceeded a secondary rate limit"), 60),
        (Fault("GET", 403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1"}), 1),
    ],
)
def test_a_short_rate_limit_is_waited_out(github, post, waits, fault, seconds):
    github.faults = [fault]
    post("late")
    assert (len(github.bodies()), waits) == (1, [seconds])


def test_a_long_rate_limit_is_not(github, post, waits):
    reset = str(int(time.time()) + 3000)
    github.faults = [Fault("GET", 403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": reset})]
    with pytest.raises(CommentError, match="rate limit"):
        post("never")
    assert waits == []


def test_a_refusal_names_the_permission(github, post, waits):
    github.faults = [Fault("POST", 403)]
    with pytest.raises(CommentError, match="pull-requests: write"):
        post("never")
    assert waits == []


def test_it_gives_up_on_an_outage(github, post, waits):
    github.faults = [Fault("GET", 500)] * 9
    with pytest.raises(CommentError, match="500"):
        post("never")
    assert waits == [1, 2, 4]
