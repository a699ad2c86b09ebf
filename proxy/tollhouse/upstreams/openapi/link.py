"""Answers as an MCP server of either era would, and makes each call one HTTP request."""

from typing import Any

import aiohttp
from msgspec import Raw
from yarl import URL

from tollhouse.errors import Unavailable
from tollhouse.upstreams.exchange import Exchange
from tollhouse.upstreams.http_client import HttpClient, NotReceived, Rejected, StreamBroke
from tollhouse.upstreams.openapi import responses
from tollhouse.upstreams.openapi.api import Api
from tollhouse.upstreams.openapi.operation import HttpRequest, Operation
from tollhouse.upstreams.openapi.styles import BadArgument
from tollhouse.upstreams.subscription import Subscription
from tollhouse.wire import exact_json, messages, protocol
from tollhouse.wire.large import aside
from tollhouse.wire.messages import Message

_CAPABILITIES: dict[str, Any] = {"tools": {}}
# These say nothing of the call itself, so a contract's `retry` applies.
_OUTAGES = (502, 503, 504)


class ApiClient(HttpClient):
    # Even within the origin, a redirect leads to a path that the policy did not decide on.
    followed_redirects = ()

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._headers.setdefault("accept", "application/json, */*;q=0.8")
        # aiohttp would send a PUT or DELETE again when the connection drops, and has no public switch.
        self._session._retry_connection = False

    def failure(self, response: aiohttp.ClientResponse) -> Unavailable:
        text = f"upstream {self.name!r} answered HTTP {response.status} to the credentials that Tollhouse has"
        return Rejected(text, response.status)


class ApiLink:
    alive = True

    def __init__(self, api: Api, client: HttpClient, stateless: bool) -> None:
        self._api = api
        self._client = client
        self._stateless = stateless

    async def request(self, message: Message, exchange: Exchange) -> Message:
        result: Any
        match message.method, self._stateless:
            case "tools/call", _:
                name = message.params.get("name")
                if not (isinstance(name, str) and name in self._api.operations):
                    return messages.error(message.id, protocol.INVALID_PARAMS, "Unknown tool")
                result = await self._call(name, message, exchange)
            case "tools/list", _:
                result = Raw(self._api.listing)
            case "initialize", False:
                version = protocol.session_version(message.params.get("protocolVersion"))
                result = {
                    "protocolVersion": version,
                    "capabilities": _CAPABILITIES,
                    "serverInfo": self._api.info,
                }
            case "ping", False:
                result = {}
            case "server/discover", True:
                result = {"supportedVersions": [protocol.STATELESS_VERSION], "capabilities": _CAPABILITIES}
            case "subscriptions/listen", True:
                await Subscription(message, exchange.sink).serve([], [])
            case _:
                status = 404 if self._stateless else 200
                return messages.error(message.id, protocol.METHOD_NOT_FOUND, "Method not found", None, status)
        reply = messages.result(message.id, result)
        if not self._stateless:
            return reply
        return messages.completed(reply, message.method).with_meta({protocol.SERVER_INFO_KEY: self._api.info})

    async def _call(self, name: str, message: Message, exchange: Exchange) -> Raw:
        operation = self._api.operations[name]
        try:
            request = await aside(len(message.payload), self._request_for, operation, message)
        except BadArgument as problem:
            return responses.failure(f"Invalid call: {problem}. Nothing was sent.")
        sent_before, exchange.sent = exchange.sent, True
        try:
            response = await self._client.open(
                operation.route.method,
                {**request.headers, **exchange.headers},
                request.body,
                self._url(request),
            )
        except NotReceived:
            exchange.sent = sent_before
            raise
        async with response:
            if response.status in _OUTAGES:
                raise Unavailable(f"upstream {self._client.name!r} answered HTTP {response.status}")
            try:
                body = await self._client.read(response)
            except StreamBroke:
                raise
            except Unavailable:
                size = f"The answer is larger than {self._client.limit // 2**20} MiB. Ask for less."
                return responses.failure(f"{responses.headline(response)}\n\n{size}")
        uri = f"openapi://{self._client.name}/{name}"
        return await aside(len(body), responses.result_of, response, body, uri)

    def _request_for(self, operation: Operation, message: Message) -> HttpRequest:
        try:
            arguments = exact_json.loads(bytes(messages.members_of(message.payload).get("arguments", b"{}")))
        except ValueError as problem:
            raise BadArgument(str(problem)) from None
        if not isinstance(arguments, dict | None):
            raise BadArgument("the arguments must be an object")
        return operation.request(arguments or {}, self._api.routes)

    def _url(self, request: HttpRequest) -> URL:
        """Put together from parts, so that nothing in a path is ever read as a host."""
        base = self._client.url
        return URL.build(
            scheme=base.scheme,
            authority=base.raw_authority,
            path=base.raw_path.rstrip("/") + request.path,
            query_string="&".join(filter(None, (base.raw_query_string, request.query))),
            encoded=True,
        )

    async def send(self, message: Message) -> None:
        """An API has no use for a notification."""

    def listen(self) -> None:
        """Nor does it say anything unasked."""

    async def close(self) -> None:
        """The connections are the upstream's."""
