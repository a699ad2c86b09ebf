"""An MCP server whose tools misbehave on request. On stdio; or on HTTP, given a port.

Each call is noted in the file $JOURNAL before it runs. It uses no SDK, so that it starts at once.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path


def echo(arguments, tell):
    return json.dumps(arguments)


def big(arguments, tell):
    return "x" * arguments["size"]


def wait(arguments, tell):
    while not Path(arguments["until"]).exists():
        time.sleep(0.02)
    return "x" * arguments.get("size", 1)


def flood(arguments, tell):
    params = {"level": "info", "data": "x" * arguments["size"]}
    while not Path(arguments["until"]).exists():
        tell({"jsonrpc": "2.0", "method": "notifications/message", "params": params})
        if arguments.get("junk"):
            os.write(1, b"not JSON\n" * 100)
            os.write(2, b"noise\n" * 100)
    return "over"


def crash(arguments, tell):
    os.write(2, b"my last words")
    os._exit(3)


def shout(arguments, tell):
    os.write(2, arguments["text"].encode() + b"\n")
    return "done"


def environment(arguments, tell):
    return json.dumps(dict(os.environ))


def pid(arguments, tell):
    return str(os.getpid())


def spawn(arguments, tell):
    """Two children that ignore SIGTERM. One leaves the session, with an empty environment."""
    stubborn = ["/bin/sh", "-c", "trap '' TERM; echo; exec sleep 600"]
    children = [
        subprocess.Popen(stubborn, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, **options)
        for options in ({}, {"start_new_session": True, "env": {}})
    ]
    for child in children:
        child.stdout.readline()
    return json.dumps([os.getpid(), *(child.pid for child in children)])


TOOLS = {each.__name__: each for each in (echo, big, wait, flood, crash, shout, environment, pid, spawn)}
TOOLS["risky"] = echo


def note(entry):
    if "JOURNAL" in os.environ:
        with Path(os.environ["JOURNAL"]).open("a") as journal:
            journal.write(json.dumps(entry) + "\n")


def answer(request, tell, headers=None):
    method, params = request["method"], request.get("params", {})
    if method == "initialize":
        result = {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}, "logging": {}},
            "serverInfo": {"name": "unruly", "version": "1"},
        }
    elif method == "tools/list":
        result = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]}
    elif method == "tools/call":
        arguments = params.get("arguments", {})
        note({"tool": params["name"], "mark": arguments.get("mark"), "headers": headers})
        result = {"content": [{"type": "text", "text": TOOLS[params["name"]](arguments, tell)}]}
    elif method == "ping":
        result = {}
    elif method == "prompts/list":
        note({"mark": params.get("cursor")})
        threading.Event().wait()
    else:
        return tell({"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32601, "message": "Unknown"}})
    return tell({"jsonrpc": "2.0", "id": request["id"], "result": result})


def is_request(message):
    if message.get("method") == "notifications/cancelled":
        note({"cancelled": message["params"].get("reason")})
    return "method" in message and "id" in message


def serve_stdio():
    writing = threading.Lock()

    def tell(message):
        with writing:
            sys.stdout.write(json.dumps(message) + "\n")
            sys.stdout.flush()

    if "STUBBORN" in os.environ:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    print("a banner that is not MCP", flush=True)
    for line in sys.stdin:
        if is_request(message := json.loads(line)):
            threading.Thread(target=answer, args=(message, tell), daemon=True).start()
    if "STUBBORN" in os.environ:
        time.sleep(600)
    os._exit(0)


def serve_http(port):
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["content-length"])))
            asked = is_request(message)
            self.send_response(200 if asked else 202)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            if asked:
                answer(message, self.tell, {name.lower(): value for name, value in self.headers.items()})

        def tell(self, message):
            self.wfile.write(f"data: {json.dumps(message)}\n\n".encode())

    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    serve_http(int(sys.argv[1])) if sys.argv[1:] else serve_stdio()
