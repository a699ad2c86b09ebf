"""MCP over this process's standard input and output."""

import asyncio
import contextlib
import os
import threading
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor

from tollhouse.inbound.session import Session
from tollhouse.inbound.sessions import Sessions
from tollhouse.principal import LOCAL_AGENT
from tollhouse.upstreams import Chores
from tollhouse.wire import from_client, messages, protocol
from tollhouse.wire.framing import LineSplitter, TooLarge
from tollhouse.wire.from_client import Malformed
from tollhouse.wire.messages import Message, ProtocolError

_CHUNK = 256 * 1024
# Past this many, the input is left unread until some have been answered.
_MAX_UNANSWERED = 1024


class StdioListener:
    """Threads do the reading and writing, since either end may be a file or a terminal as well as a pipe."""

    def __init__(self, sessions: Sessions, limit: int) -> None:
        self._sessions = sessions
        self._limit = limit
        # From here on, a stray print cannot reach the client.
        self._output = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        self._writer = ThreadPoolExecutor(1)
        self._opened: tuple[str, Session] | None = None
        self._implied: set[Session] = set()
        self._greeted = asyncio.Event()
        self._room = asyncio.Semaphore(_MAX_UNANSWERED)
        self._chores = Chores()

    async def serve(self) -> None:
        """Until the input ends."""
        lines = LineSplitter(self._limit)
        async for chunk in _standard_input():
            for line in lines.feed(chunk):
                if line is None:
                    text = f"Too large: {TooLarge(self._limit)}"
                    await self._write(messages.error(None, protocol.INVALID_REQUEST, text))
                elif line.strip():
                    await self._take(line)
        for session in self._known_sessions():
            session.abandon_held()

    async def close(self) -> None:
        await self._chores.close(grace_seconds=2)
        self._writer.shutdown(wait=False, cancel_futures=True)

    def _known_sessions(self) -> list[Session]:
        return [*self._implied, *([self._opened[1]] if self._opened else [])]

    async def _take(self, line: bytes) -> None:
        message = None
        try:
            message = await from_client.read_large(line)
            if message.is_request:
                session = self._session_for(message)
                await self._room.acquire()
                self._chores.start(self._answer(session, message))
            else:
                # A cancellation does not say which era its request was of.
                for session in self._known_sessions():
                    self._chores.start(session.take(message))
            # So that messages begin in the order in which they came.
            await asyncio.sleep(0)
        except ProtocolError as mistake:
            guess = mistake.guess if isinstance(mistake, Malformed) else message
            assert guess is not None
            await self._write(await self._sessions.relay.turn_away(LOCAL_AGENT, guess, mistake))

    def _session_for(self, request: Message) -> Session:
        if self._sessions.draining:
            raise ProtocolError(protocol.INTERNAL_ERROR, "Tollhouse is shutting down")
        if request.method == "initialize":
            if self._opened:
                self._sessions.end(self._opened[0])
            _, session = self._opened = self._sessions.open(LOCAL_AGENT, None, request)
            session.outlet = self._write
            session.view.listen()
            return session
        if stateless := protocol.VERSION_KEY in request.meta:
            from_client.check_stateless_meta(request)
            from_client.check_stateless_version(request)
        elif self._opened:
            return self._opened[1]
        session = self._sessions.implied(LOCAL_AGENT, None, stateless=stateless, alone=True)
        self._implied.add(session)
        return session

    async def _answer(self, session: Session, message: Message) -> None:
        try:
            session.permanent = True
            if reply := await session.answer(LOCAL_AGENT, session.request(message, self._write)):
                await self._write(reply)
        finally:
            self._room.release()

    async def _write(self, message: Message) -> bool:
        try:
            await asyncio.get_running_loop().run_in_executor(self._writer, self._put, message.line)
        except OSError:
            return False
        return True

    def _put(self, line: bytes) -> None:
        self._output.write(line + b"\n")
        self._output.flush()


async def _standard_input() -> AsyncIterator[bytes]:
    loop = asyncio.get_running_loop()
    chunks: asyncio.Queue[bytes] = asyncio.Queue()
    taken = threading.Semaphore(2)

    def read() -> None:
        with contextlib.suppress(RuntimeError):
            try:
                while taken.acquire() and (chunk := os.read(0, _CHUNK)):
                    loop.call_soon_threadsafe(chunks.put_nowait, chunk)
            except OSError:
                pass
            loop.call_soon_threadsafe(chunks.put_nowait, b"")

    # Not an executor's thread: those are waited for at exit, and this one may never return.
    threading.Thread(target=read, daemon=True).start()
    while chunk := await chunks.get():
        taken.release()
        yield chunk
    # A last line need not end in a line break.
    yield b"\n"
