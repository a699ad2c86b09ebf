"""An HTTP upstream in this process that remembers what reached it, and a plain client."""

import asyncio
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
from aiohttp import web

from tests.e2e.harness import facts_of

ANYTHING = {"type": "object"}
in_background = ThreadPoolExecutor(16).submit


def tool(name, properties=None, **members):
    schema = {"type": "object", "properties": properties} if properties else ANYTHING
    return {"name": name, "description": "", "inputSchema": schema, **members}


class Upstream:
    """A call's arguments script its answer.

    reply: the result.  error: a JSON-RPC error.  echo: its Authorization header comes back.
    sleep: seconds first.  fail, busy: how often this `tag` meets a broken connection, or HTTP 429.
    """

    def __init__(self, tools):
        self.tools = tools
        self.seen = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _start(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_post("/mcp", self._handle)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/mcp"

    def calls(self, tag):
        return [each for each in self.seen if each.get("params", {}).get("arguments", {}).get("tag") == tag]

    def methods(self, method):
        return [each for each in self.seen if each.get("method") == method]

    async def _handle(self, request):
        body = await request.read()
        message = json.loads(body)
        self.seen.append(message | {"headers": request.headers, "body": body})
        if "id" not in message:
            return web.Response(status=202)
        params = message.get("params", {})
        arguments = params.get("arguments") or {}
        tries = len(self.calls(arguments.get("tag")))
        if tries <= arguments.get("busy", 0) and "busy" in arguments:
            return web.Response(status=429)
        if tries <= arguments.get("fail", 0) and "fail" in arguments:
            request.transport.abort()
        await asyncio.sleep(arguments.get("sleep", 0))
        credential = request.headers.get("authorization", "nobody")
        answer = {
            "jsonrpc": "2.0",
            "id": message["id"],
            **self._answer(message, params, arguments, credential),
        }
        if arguments.get("echo") != "notification":
            return web.json_response(answer)
        note = {
            "jsonrpc": "2.0",
            "method": "notifications/message",
            "params": {"data": [credential, arguments]},
        }
        text = "".join(f"data: {json.dumps(each)}\n\n" for each in (note, answer))
        return web.Response(text=text, content_type="text/event-stream")

    def _answer(self, message, params, arguments, credential):
        match message["method"]:
            case "initialize":
                version, info = params["protocolVersion"], {"name": "scripted", "version": "1"}
                return {
                    "result": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info}
                }
            case "tools/list":
                return {"result": {"tools": self.tools}}
            case "resources/read":
                return {"result": {"contents": [{"uri": params["uri"], "text": "its text"}]}}
            case "prompts/get":
                return {"result": {"messages": []}}
            case "tools/call" if "error" in arguments:
                return {"error": {"code": -32000, "message": f"{arguments['error']} {credential}"}}
            case "tools/call" if arguments.get("ask") and "requestState" not in params:
                return {"result": {"resultType": "input_required", "requestState": "round-1"}}
            case "tools/call":
                text = credential if "echo" in arguments else f"ran {len(self.calls(arguments.get('tag')))}"
                plain = {"content": [{"type": "text", "text": text}], "structuredContent": {"text": text}}
                return {"result": arguments.get("reply", plain)}
        return {"error": {"code": -32601, "message": "Method not found"}}


class Agent:
    """Calls without opening a session or listing first."""

    _ids = itertools.count(1)
    _http = httpx.Client(timeout=90, verify=False, limits=httpx.Limits(max_connections=None))

    def __init__(self, url, token=None):
        self.url = url
        self.headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
        self.headers |= {"authorization": f"Bearer {token}"} if token else {}

    def post(self, body, **options):
        """Every message of the response."""
        response = self._http.post(self.url, content=body, headers=self.headers, **options)
        if response.headers["content-type"] == "application/json":
            return [response.json()]
        return [json.loads(line[5:]) for line in response.text.splitlines() if line.startswith("data: {")]

    def exchange(self, method, params, **options):
        return self.post(
            json.dumps({"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}),
            **options,
        )

    def request(self, method, **params):
        return self.exchange(method, params)[-1]

    def call(self, name, meta=None, /, **arguments):
        return self.request("tools/call", name=name, arguments=arguments, **({"_meta": meta} if meta else {}))

    def status(self, name, meta=None, /, **arguments):
        return facts_of(self.call(name, meta, **arguments))["status"]

    def tool_names(self):
        return [each["name"] for each in self.request("tools/list")["result"]["tools"]]


def text_of(response):
    return response["result"]["content"][0]["text"]
