"""Keep one comment on a pull request up to date, through GitHub's REST API."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from http.client import HTTPException
from itertools import count
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

ATTEMPTS = 4
# A comment is not worth holding a runner for longer.
LONGEST_WAIT = 60
TIMEOUT = 20


class CommentError(Exception):
    """The comment could not be posted."""

    def __init__(self, reason: str, *, temporary: bool = False, wait: float | None = None) -> None:
        super().__init__(reason)
        self.temporary = temporary
        # The seconds that GitHub asks for before another try.
        self.wait = wait


def marker(directory: str) -> str:
    """The hidden first line by which a project's comment is found again."""
    digest = hashlib.sha256(ascii(directory).encode()).hexdigest()
    return f"<!-- ciguard {digest[:12]} -->"


@dataclass
class PullRequest:
    api_url: str
    repository: str
    number: int
    token: str
    sleep: Callable[[float], None] = time.sleep

    def comment(self, first_line: str, body: str) -> None:
        """Update our comment that has this first line, or else add it."""
        for attempt in range(1, ATTEMPTS + 1):
            try:
                # Every try looks first: a request that seemed to fail may have added the comment.
                return self._write(first_line, body)
            except CommentError as error:
                wait = 2 ** (attempt - 1) if error.wait is None else error.wait
                if not error.temporary or attempt == ATTEMPTS or wait > LONGEST_WAIT:
                    raise
                self.sleep(wait)
        return None

    def _write(self, first_line: str, body: str) -> None:
        marked = (each for each in self._comments() if each["body"].startswith(first_line))
        ours = next(filter(self._is_ours, marked), None)
        content = {"body": f"{first_line}\n{body}"}
        issues = f"/repos/{self.repository}/issues"
        if ours:
            self._call("PATCH", f"{issues}/comments/{ours['id']}", content)
        else:
            self._call("POST", f"{issues}/{self.number}/comments", content)

    def _comments(self) -> Iterator[dict[str, Any]]:
        path = f"/repos/{self.repository}/issues/{self.number}/comments?per_page=100"
        for page in count(1):
            comments, links = self._call("GET", f"{path}&page={page}")
            yield from comments
            if 'rel="next"' not in links:
                return

    def _is_ours(self, comment: dict[str, Any]) -> bool:
        """Anyone can paste the first line, and the token could edit their comment too."""
        author = comment["user"] or {}
        if self._login:
            return bool(author.get("login") == self._login)
        return bool(author.get("type") == "Bot")

    @cached_property
    def _login(self) -> str | None:
        """Whose token it is. GitHub refuses to say for a workflow's or an app's."""
        try:
            return str(self._call("GET", "/user")[0]["login"])
        except CommentError as error:
            if error.temporary:
                raise
            return None

    def _call(self, method: str, path: str, content: object = None) -> tuple[Any, str]:
        """The answer and its Link header."""
        request = Request(
            self.api_url + path,
            data=None if content is None else json.dumps(content).encode(),
            method=method,
            headers={
                "Accept": "application/vnd.github+json",
                "Content-Type": "application/json",
                "User-Agent": "ciguard",
            },
        )
        request.add_unredirected_header("Authorization", f"Bearer {self.token}")
        try:
            with urlopen(request, timeout=TIMEOUT) as response:
                return json.load(response), response.headers.get("Link", "")
        except HTTPError as error:
            with error:
                raise _refusal(error) from error
        except (OSError, HTTPException, json.JSONDecodeError) as error:
            raise CommentError(f"GitHub did not answer ({error})", temporary=True) from error


def _refusal(error: HTTPError) -> CommentError:
    if error.code >= 500:
        return CommentError(f"GitHub answered {error.code}", temporary=True)
    wait = _asked_wait(error) if error.code in (403, 429) else None
    if wait is not None:
        return CommentError("GitHub's rate limit is used up", temporary=True, wait=wait)
    if error.code in (403, 404):
        return CommentError(
            f"GitHub answered {error.code}. The job needs the permission `pull-requests: write`, "
            "which a pull request from a fork never has"
        )
    return CommentError(f"GitHub answered {error.code} {error.reason}")


def _asked_wait(error: HTTPError) -> float | None:
    if error.headers.get("Retry-After", "").isdecimal():
        return float(error.headers["Retry-After"])
    if error.headers.get("X-RateLimit-Remaining") == "0":
        return max(float(error.headers.get("X-RateLimit-Reset", "inf")) - time.time(), 0) + 1
    # A secondary limit may come with no header. GitHub then asks for a minute.
    return LONGEST_WAIT if error.code == 429 or b"rate limit" in error.read() else None
