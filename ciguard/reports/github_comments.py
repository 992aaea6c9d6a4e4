"""Keep one comment on a pull request up to date, through GitHub's REST API."""

import hashlib
import json
import time
from collections.abc import Callable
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
_HEADERS = {
    "Accept": "application/vnd.github+json",
    "Content-Type": "application/json",
    "User-Agent": "ciguard",
}


class CommentError(Exception):
    """The comment could not be posted."""

    def __init__(self, reason: str, *, temporary: bool = False, wait: float | None = None) -> None:
        super().__init__(reason)
        self.temporary = temporary
        # GitHub asks for this many seconds before another try.
        self.wait = wait


def marker(directory: str) -> str:
    """Return the hidden first line by which a project's comment is found again."""
    digest = hashlib.sha256(ascii(directory).encode()).hexdigest()
    return f"<!-- ciguard {digest[:12]} -->"


@dataclass
class PullRequest:
    api_url: str
    repository: str
    number: int
    token: str
    sleep: Callable[[float], None] = time.sleep

    def comment(self, first_line: str, write: Callable[[str], str]) -> None:
        """Update our comment that has this first line, or else add it.

        `write` gives the new text from the old, which is empty if there is none.
        """
        for attempt in range(1, ATTEMPTS + 1):
            try:
                # Every try looks first: a request that seemed to fail may have added the comment.
                self._write(first_line, write)
                return
            except CommentError as error:
                wait = 2 ** (attempt - 1) if error.wait is None else error.wait
                if not error.temporary or attempt == ATTEMPTS or wait > LONGEST_WAIT:
                    raise
                self.sleep(wait)

    def _write(self, first_line: str, write: Callable[[str], str]) -> None:
        ours = self._find_ours(first_line)
        body = write(ours["body"] if ours else "")
        content = {"body": f"{first_line}\n{body}"}
        issues = f"/repos/{self.repository}/issues"
        if ours:
            self._call("PATCH", f"{issues}/comments/{ours['id']}", content)
        else:
            self._call("POST", f"{issues}/{self.number}/comments", content)

    def _find_ours(self, first_line: str) -> dict[str, Any] | None:
        path = f"/repos/{self.repository}/issues/{self.number}/comments?per_page=100"
        for page in count(1):
            comments, links = self._call("GET", f"{path}&page={page}")
            for comment in comments:
                if comment["body"].startswith(first_line) and self._is_ours(comment):
                    return dict(comment)
            if 'rel="next"' not in links:
                break
        return None

    def _is_ours(self, comment: dict[str, Any]) -> bool:
        """Tell whether the token's owner wrote the comment.

        Anyone can paste the first line, and the token could edit their comment too.
        """
        author = comment["user"] or {}
        if self._login:
            return bool(author.get("login") == self._login)
        return bool(author.get("type") == "Bot")

    @cached_property
    def _login(self) -> str | None:
        """Return whose token it is. GitHub refuses to say that of a workflow's or an app's."""
        try:
            return str(self._call("GET", "/user")[0]["login"])
        except CommentError as error:
            if error.temporary:
                raise
            return None

    def _call(self, method: str, path: str, content: object = None) -> tuple[Any, str]:
        """Send a request, and return the answer's JSON and its Link header."""
        data = None if content is None else json.dumps(content).encode()
        request = Request(self.api_url + path, data, _HEADERS, method=method)
        request.add_unredirected_header("Authorization", f"Bearer {self.token}")
        try:
            with urlopen(request, timeout=TIMEOUT) as response:
                return json.load(response), response.headers.get("Link", "")
        except HTTPError as error:
            with error:
                raise _comment_error(error) from error
        except (OSError, HTTPException, json.JSONDecodeError) as error:
            raise CommentError(f"GitHub did not answer ({error})", temporary=True) from error


def _comment_error(error: HTTPError) -> CommentError:
    if error.code >= 500:
        return CommentError(f"GitHub answered {error.code}", temporary=True)
    wait = _asked_wait(error)
    if wait is not None:
        return CommentError("GitHub's rate limit is used up", temporary=True, wait=wait)
    if error.code in (403, 404):
        return CommentError(
            f"GitHub answered {error.code}. The job needs the permission `pull-requests: write`, "
            "which a pull request from a fork never has"
        )
    return CommentError(f"GitHub answered {error.code} {error.reason}")


def _asked_wait(error: HTTPError) -> float | None:
    """Return the seconds to wait if the error is a rate limit, and None if it is not."""
    if error.code not in (403, 429):
        return None
    if error.headers.get("Retry-After", "").isdecimal():
        return float(error.headers["Retry-After"])
    if error.headers.get("X-RateLimit-Remaining") == "0":
        reset = float(error.headers.get("X-RateLimit-Reset", "inf"))
        return max(reset - time.time(), 0) + 1
    # A secondary limit may come with no header. GitHub then asks for a minute.
    if error.code == 429 or b"rate limit" in error.read():
        return LONGEST_WAIT
    return None
