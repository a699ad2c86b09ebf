"""Plain clients that can misbehave, and the server that misbehaves on request."""

import http.client
import itertools
import json
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import psutil

from tests.e2e.harness import SERVERS, facts_of, wait_for

UNRULY = [sys.executable, "-S", str(SERVERS / "unruly.py")]
CONTRACTS = {"capabilities": {"*": {"mode": "read"}, "a/risky": {"mode": "high_risk"}}}
MB = 2**20

_ids = itertools.count(1)


def request(method, **params):
    return {"jsonrpc": "2.0", "id": next(_ids), "method": method, "params": params}


def hello(**capabilities):
    client = {"name": "test", "version": "1"}
    return request("initialize", protocolVersion="2025-11-25", capabilities=capabilities, clientInfo=client)


def call(tool, **arguments):
    return request("tools/call", name=tool, arguments=arguments)


def text_of(reply):
    assert facts_of(reply)["status"] == "success", reply
    return reply["result"]["content"][0]["text"]


def status_of(reply):
    return facts_of(reply)["status"]


class Journal:
    """What the unruly server has been sent."""

    def __init__(self, folder):
        self.path = folder / "journal"
        self.path.touch()
        self.env = {"JOURNAL": str(self.path)}

    def entries(self):
        return [json.loads(line) for line in self.path.read_text().splitlines(True) if line.endswith("\n")]

    def marked(self, mark):
        return [entry for entry in self.entries() if entry.get("mark") == mark]

    def wait_for(self, mark, count=1):
        wait_for(lambda: len(self.marked(mark)) >= count, f"the server to get {mark}")


def unruly(journal, **settings):
    return {"command": UNRULY, **settings, "env": journal.env | settings.get("env", {})}


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def wait_until_gone(pids):
    try:
        wait_for(lambda: not any(map(is_running, pids)), "the processes to end", 30)
    finally:
        for pid in filter(is_running, pids):
            psutil.Process(pid).kill()


def connect(url):
    address = urlsplit(url)
    return socket.create_connection((address.hostname, address.port), timeout=60)


def read_to_end(connection):
    with connection, connection.makefile("rb") as incoming:
        return incoming.read()


class HttpClient:
    """Each request has a connection of its own."""

    def __init__(self, url, **headers):
        self.url = url
        self.headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
        self.headers |= headers

    def open(self, **capabilities):
        response = self.send(hello(**capabilities)).getresponse()
        assert "result" in (greeting := last_message(response)), greeting
        self.headers["mcp-session-id"] = response.headers["mcp-session-id"]
        return self

    def close(self):
        assert self.exchange(None, "DELETE")[0] == 200

    def send(self, message, method="POST", **headers):
        """Returns the connection, with nothing read from it."""
        address = urlsplit(self.url)
        connection = http.client.HTTPConnection(address.hostname, address.port, timeout=60)
        body = json.dumps(message).encode() if isinstance(message, dict) else message
        connection.request(method, address.path, body, self.headers | headers)
        return connection

    def exchange(self, message, method="POST", **headers):
        connection = self.send(message, method, **headers)
        response = connection.getresponse()
        result = response.status, response.read().decode()
        connection.close()
        return result

    def ask(self, message):
        return reply_on(self.send(message))

    def call(self, tool, **arguments):
        return self.ask(call(tool, **arguments))


def last_message(response):
    body = response.read()
    if response.headers["content-type"] == "text/event-stream":
        body = body.rpartition(b"\ndata: ")[2].partition(b"\n")[0]
    return json.loads(body)


def reply_on(connection):
    try:
        return last_message(connection.getresponse())
    finally:
        connection.close()


class StdioClient:
    def __init__(self, process):
        self.process = process

    def send(self, message):
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()
        return message["id"]

    def read(self):
        return json.loads(self.process.stdout.readline())

    def ask(self, message):
        id = self.send(message)
        reply = self.read()
        assert reply["id"] == id, reply
        return reply

    def call(self, tool, **arguments):
        return self.ask(call(tool, **arguments))


@contextmanager
def on_stdio(tollhouse, **options):
    """Yields a client that has been greeted."""
    with (tollhouse.folder / "stderr.log").open("w") as log:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log} | options
        with subprocess.Popen(tollhouse.stdio_command, env=tollhouse.env, **pipes) as process:
            try:
                client = StdioClient(process)
                assert "result" in client.ask(hello())
                yield client
            finally:
                process.kill()
    assert "Traceback" not in tollhouse.log, tollhouse.log
