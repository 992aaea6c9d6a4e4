"""A stand-in for GitHub's comment API, on loopback."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

TOKEN = "token-of-the-job"
BOT = {"login": "github-actions[bot]", "type": "Bot"}
PERSON = {"login": "analyst", "type": "User"}
COMMENTS = "/repos/acme/shop/issues/7/comments"


@dataclass
class Fault:
    """The answer to the next request with this method."""

    method: str
    status: int
    headers: dict = field(default_factory=dict)
    message: str = "No"
    # The request has its effect, and only the answer is lost.
    applied: bool = False


class GitHub(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.user = BOT
        self.comments = []
        self.faults = []
        self.authorizations = []

    def add(self, body, user=PERSON):
        self.comments.append({"id": len(self.comments), "body": body, "user": user})
        return self.comments[-1]

    def bodies(self, user=BOT):
        return [each["body"] for each in self.comments if each["user"] == user]


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        faults = self.server.faults
        self.server.authorizations.append(self.headers.get_all("Authorization"))
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = faults.pop(0) if faults and faults[0].method == self.command else None
        if not fault or fault.applied:
            status, answer, headers = self.route(json.loads(content or "{}").get("body"))
        if fault:
            status, answer, headers = fault.status, {"message": fault.message}, fault.headers
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_GET = do_POST = do_PATCH = respond

    def route(self, body):
        github, url = self.server, urlsplit(self.path)
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"message": "Bad credentials"}, {}
        if body and len(body) > 65_536:
            return 422, {"message": "Body is too long"}, {}
        if url.path == "/user":
            return (403, {}, {}) if github.user == BOT else (200, github.user, {})
        if (self.command, url.path) == ("GET", COMMENTS):
            return self.page(parse_qs(url.query))
        if (self.command, url.path) == ("POST", COMMENTS):
            return 201, github.add(body, github.user), {}
        folder, _, number = url.path.rpartition("/")
        if (self.command, folder) == ("PATCH", "/repos/acme/shop/issues/comments"):
            github.comments[int(number)]["body"] = body
            return 200, github.comments[int(number)], {}
        return 404, {"message": "Not Found"}, {}

    def page(self, query):
        size, page = min(int(query.get("per_page", [30])[0]), 100), int(query.get("page", [1])[0])
        comments = self.server.comments
        link = f'<{self.server.url}{COMMENTS}?per_page={size}&page={page + 1}>; rel="next"'
        headers = {"Link": link} if page * size < len(comments) else {}
        return 200, comments[(page - 1) * size : page * size], headers

    def log_message(self, *arguments):
        pass


@contextmanager
def fake_github():
    with GitHub() as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
