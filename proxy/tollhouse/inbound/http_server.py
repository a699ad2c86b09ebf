"""An ASGI application on a port, with the limits that uvicorn leaves to others."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Generator

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tollhouse.config.models import LimitsConfig
from tollhouse.config.values import Address
from tollhouse.errors import UsageError

# Longer than load balancers keep a connection, or a POST could meet one that we are closing.
_KEEP_ALIVE_SECONDS = 650


def _guarded(limits: LimitsConfig) -> type[HttpToolsProtocol]:
    header_bytes = limits.header_kb * 1024
    text = f"The request's headers are larger than {limits.header_kb} KiB (limits.header_kb)\n".encode()
    too_large = b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\n"
    too_large += b"content-type: text/plain\r\ncontent-length: %d\r\n\r\n%b" % (len(text), text)

    class Guarded(HttpToolsProtocol):
        """Drops a client whose headers are too large, or that stalls in sending or reading."""

        # How much of an unfinished request's head has come; None outside a head.
        _head: int | None = 0
        _receiving = True
        _progress: object = None
        _received = 0

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._progress = 0, 0
            self._timer = self.loop.call_later(limits.stall_seconds, self._check_progress)

        def connection_lost(self, exc: Exception | None) -> None:
            self._timer.cancel()
            super().connection_lost(exc)

        def data_received(self, data: bytes) -> None:
            # In slices, so that the limit holds wherever a head ends in what one read brings.
            while data and not self.transport.is_closing():
                if self._head is None:
                    self._received += len(data)
                    return super().data_received(data)
                room = header_bytes - self._head
                if room <= 0:
                    self.transport.write(too_large)
                    return self.transport.close()
                self._head += min(room, len(data))
                super().data_received(data[:room])
                data = data[room:]
            return None

        def on_message_begin(self) -> None:
            self._receiving = True
            super().on_message_begin()

        def on_headers_complete(self) -> None:
            self._head = None
            self._received += 1
            super().on_headers_complete()

        def on_message_complete(self) -> None:
            self._head, self._receiving = 0, False
            super().on_message_complete()

        def _check_progress(self) -> None:
            unsent = self.transport.get_write_buffer_size()
            progress = (self._received, unsent) if self._receiving or unsent else None
            if progress is not None and progress == self._progress:
                return self.transport.abort()
            self._progress = progress
            self._timer = self.loop.call_later(limits.stall_seconds, self._check_progress)
            return None

    return Guarded


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """Tollhouse stops its parts in its own order."""
        yield


class HttpServer:
    def __init__(self, key: str, address: Address, limits: LimitsConfig) -> None:
        """Binds the port, without taking connections yet. `key` names the setting. Raises UsageError."""
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        self._socket = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            self._socket.bind(address)
        except OSError as problem:
            self._socket.close()
            raise UsageError(f"{key}: cannot listen on {address}: {problem.strerror}") from None
        self.address = Address(address.host, self._socket.getsockname()[1])
        self._key = key
        self._limits = limits

    @contextlib.asynccontextmanager
    async def serving(self, app: ASGIApp) -> AsyncIterator[None]:
        try:
            self._socket.listen(2048)
        except OSError as problem:
            raise UsageError(f"{self._key}: cannot listen on {self.address}: {problem.strerror}") from None
        server = _Server(
            uvicorn.Config(
                app,
                http=_guarded(self._limits),
                ws="none",
                lifespan="off",
                interface="asgi3",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=_KEEP_ALIVE_SECONDS,
                timeout_graceful_shutdown=2,
            )
        )
        running = asyncio.create_task(server.serve([self._socket]))
        try:
            yield
        finally:
            server.should_exit = True
            await running
