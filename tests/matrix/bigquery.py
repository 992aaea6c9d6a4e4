"""The BigQuery emulator on loopback, behind a proxy that adds what it lacks: a price.

The proxy answers dry runs from a table of sizes and refuses a job over its cap. That tests
ciguard's handling of costs, not Google's estimates. A test can also give it a rule by which it
refuses queries, to stand in for a limit that the emulator does not have.
"""

import http.client
import json
import re
import socket
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.matrix.environments import programs

LOOPBACK = "127.0.0.1"
START_SECONDS = 120


@dataclass
class FailingJob:
    job: dict
    billed: int
    error: dict
    has_ended: bool = False

    def resource(self):
        if not self.has_ended:
            return {**self.job, "status": {"state": "RUNNING"}}
        status = {"state": "DONE", "errorResult": self.error, "errors": [self.error]}
        figures = {"totalBytesBilled": str(self.billed)}
        return {**self.job, "status": status, "statistics": {"query": figures}}


class Proxy(ThreadingHTTPServer):
    def __init__(self, emulator_port):
        super().__init__((LOOPBACK, 0), Handler)
        self.emulator_port = emulator_port
        self.reset()

    def reset(self):
        # What a query costs, by a pattern in its text. A dry run does not see the hidden ones.
        self.sizes, self.hidden_sizes = {}, {}
        # From the first query that holds this text, no request gets an answer.
        self.fails_at, self.is_down = None, False
        # The reason with which queries fail, by a text in them.
        self.errors = {}
        # What such a failure says, where its reason does not say enough.
        self.messages = {}
        # By a text in them, queries that bill this much, and then end for this reason. Those
        # whose reason is `stopped` run until they are cancelled.
        self.late_failures = {}
        # Given a query, it returns the reason and the message with which that fails, or None.
        self.refusal = lambda sql: None
        # What a dry run says of its estimate, and what each job's statistics hold besides.
        self.accuracy, self.statistics, self.hides_bills = "PRECISE", {}, False
        # The wait for the end of a query that holds this text gets no answer until `reset`.
        self.hangs_at, self.hanging_jobs = None, set()
        # The status and the body with which the API answers, by a text in the request's path.
        self.answers = {}
        self.updated_tables = []
        self.failing_jobs, self.caps, self.cancelled = {}, [], set()
        self.bills, self.queries, self.refused, self.created_datasets = {}, [], [], []

    @property
    def url(self):
        return f"http://{LOOPBACK}:{self.server_port}"

    def forward(self, method, path, body=None, headers=()):
        with closing(http.client.HTTPConnection(LOOPBACK, self.emulator_port)) as connection:
            connection.request(method, path, body, dict(headers))
            response = connection.getresponse()
            return response.status, response.getheaders(), response.read()

    def api(self, path, body=None, method=None):
        """A call of the test's own, which the proxy does not see."""
        method = method or ("POST" if body else "GET")
        payload = body and json.dumps(body)
        status, _, answer = self.forward(method, f"/bigquery/v2/projects/{path}", payload)
        assert status < 300, answer
        return json.loads(answer or "{}")

    def answer_job(self, job):
        """The job as BigQuery would end it, or None to have the emulator run it."""
        query = job["configuration"]["query"]
        sql = query["query"]
        seen, hidden = (_size(sizes, sql) for sizes in (self.sizes, self.hidden_sizes))
        if job["configuration"].get("dryRun"):
            accuracy = "LOWER_BOUND" if hidden else self.accuracy
            figures = {"totalBytesProcessed": str(seen), "totalBytesProcessedAccuracy": accuracy}
            return {**job, "status": {"state": "DONE"}, "statistics": {"query": figures}}
        self.is_down = bool(self.fails_at and self.fails_at in sql)
        reason = next((reason for text, reason in self.errors.items() if text in sql), None)
        if 0 < int(query.get("maximumBytesBilled", 0)) < seen + hidden:
            reason = "bytesBilledLimitExceeded"
        for text, (billed, late_reason) in self.late_failures.items():
            if text in sql:
                return self._start_failing(job, billed, late_reason)
        if self.hangs_at and self.hangs_at in sql:
            self.hanging_jobs.add(job["jobReference"]["jobId"])
            return {**job, "status": {"state": "RUNNING"}}
        message = self.messages.get(reason, f"The job failed: {reason}")
        reason, message = self.refusal(sql) or (reason, message)
        if reason:
            self.refused.append(sql)
            error = {"reason": reason, "message": message}
            return {**job, "status": {"state": "DONE", "errorResult": error, "errors": [error]}}
        self.queries.append(sql)
        self.bills[job["jobReference"]["jobId"]] = seen + hidden
        return None

    def _start_failing(self, job, billed, reason):
        cap = int(job["configuration"]["query"]["maximumBytesBilled"])
        self.caps.append(cap)
        if billed > cap:
            billed, reason = 0, "bytesBilledLimitExceeded"
        error = {"reason": reason, "message": f"The job failed: {reason}"}
        self.failing_jobs[job["jobReference"]["jobId"]] = FailingJob(job, billed, error)
        return {**job, "status": {"state": "RUNNING"}}

    def answer_failing(self, path):
        """As with BigQuery, the wait for a failed job ends in an HTTP error without the bill."""
        call = re.search(r"/(jobs|queries)/([^/]+)(/cancel)?$", path)
        failing = self.failing_jobs.get(call[2]) if call else None
        if failing is None:
            return None
        if call[3]:
            self.cancelled.add(call[2])
            return 200, {"job": failing.resource()}
        if call[1] == "jobs":
            return 200, failing.resource()
        if failing.error["reason"] == "stopped" and call[2] not in self.cancelled:
            time.sleep(0.2)
            return 200, {"jobReference": failing.job["jobReference"], "jobComplete": False}
        failing.has_ended = True
        return 400, {"error": {"message": failing.error["message"], "errors": [failing.error]}}

    def with_bill(self, answer):
        resource = json.loads(answer)
        bill = self.bills.get(resource.get("jobReference", {}).get("jobId"))
        if bill and "statistics" in resource:
            resource["statistics"] |= self.statistics
            resource["statistics"]["query"]["totalBytesBilled"] = str(bill)
            if self.hides_bills:
                del resource["statistics"]["query"]["totalBytesBilled"]
        return json.dumps(resource).encode()


def _size(sizes, sql):
    is_view = re.search(r"create or replace view", sql)
    return 0 if is_view else sum(size for pattern, size in sizes.items() if re.search(pattern, sql))


class Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        proxy, answer = self.server, None
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        if self.command == "POST" and not proxy.is_down:
            if re.fullmatch(r"/bigquery/.*/jobs", path) and b'"query"' in body:
                answer = proxy.answer_job(json.loads(body))
            elif path.endswith("/datasets"):
                proxy.created_datasets.append(json.loads(body))
                # The emulator has no access lists, so a test reads them from that record.
                dataset = json.loads(body)
                dataset.pop("access", None)
                body = json.dumps(dataset).encode()
        if self.command == "PATCH" and "/tables/" in path:
            proxy.updated_tables.append(json.loads(body))
        if proxy.is_down:
            return
        if self.command == "GET" and path.rpartition("/")[2] in proxy.hanging_jobs:
            while proxy.hanging_jobs:
                time.sleep(0.2)
            return
        status, answer = proxy.answer_failing(path) or (200, answer)
        for text, canned in proxy.answers.items():
            if text in path:
                status, answer = canned
        if answer:
            headers, content = [], json.dumps(answer).encode()
        else:
            # The emulator refuses this option, so a test enforces it with `refusal`.
            body = body.replace(b"require_partition_filter=True", b"require_partition_filter=False")
            del self.headers["Content-Length"]
            status, headers, content = proxy.forward(self.command, self.path, body, self.headers)
            content = proxy.with_bill(content) if content and "/jobs" in path else content
        self.send_response(status)
        for name, value in headers:
            if name.lower() != "content-length":
                self.send_header(name, value)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

    def log_message(self, *arguments):
        pass


@contextmanager
def emulator():
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        port = probe.getsockname()[1]
    command = [programs("emulator") / "crucible", "serve", "--dialect", "bigquery"]
    command += ["--host", LOOPBACK, "--port", str(port)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet) as server, Proxy(port) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            _wait_until_ready(server, proxy)
            yield proxy
        finally:
            proxy.shutdown()
            server.terminate()


def _wait_until_ready(server, proxy):
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(ConnectionError):
            return proxy.forward("GET", "/_crucible/health")
        time.sleep(0.2)
    raise AssertionError("The BigQuery emulator did not start.")
