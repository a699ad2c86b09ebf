"""Start a stdio server so that neither it nor its children outlive Tollhouse."""

import asyncio
import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Protocol

# Leads the server's process group. Its input closes however Tollhouse ends, SIGKILL included.
_WATCHDOG = ("/bin/sh", "-c", "trap '' TERM INT HUP; read _; kill -TERM 0; sleep 0.5; kill -KILL 0")
_EXIT_SECONDS = 1.0
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "LANGUAGE")


class Process(Protocol):
    @property
    def stdin(self) -> asyncio.StreamWriter | None: ...
    @property
    def stdout(self) -> asyncio.StreamReader | None: ...
    @property
    def stderr(self) -> asyncio.StreamReader | None: ...
    async def wait(self) -> int: ...


def inherited_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name in _INHERITED or name.startswith("LC_")}


class _Child:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.stdin: asyncio.StreamWriter | None = None
        self.stdout = asyncio.StreamReader()
        self.stderr = asyncio.StreamReader()
        self._process = process
        self._loop = asyncio.get_running_loop()
        self._exited = asyncio.Event()
        threading.Thread(target=self._reap, daemon=True).start()

    def _reap(self) -> None:
        self._process.wait()
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._exited.set)

    async def connect(self, pipes: contextlib.ExitStack) -> None:
        async def read(pipe: IO[bytes] | None, reader: asyncio.StreamReader) -> None:
            transport, _ = await self._loop.connect_read_pipe(
                lambda: asyncio.StreamReaderProtocol(reader), pipe
            )
            pipes.callback(transport.close)

        await read(self._process.stdout, self.stdout)
        await read(self._process.stderr, self.stderr)
        transport, flow = await self._loop.connect_write_pipe(
            lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), self._process.stdin
        )
        self.stdin = asyncio.StreamWriter(transport, flow, None, self._loop)
        pipes.callback(lambda: None if transport.is_closing() else transport.abort())

    async def wait(self) -> int:
        await self._exited.wait()
        return self._process.returncode

    async def wait_briefly(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.wait(), _EXIT_SECONDS)


@contextlib.asynccontextmanager
async def child_process(
    command: Sequence[str], env: Mapping[str, str], folder: Path | None
) -> AsyncIterator[Process]:
    """Raises OSError. Ends it as MCP says: close its input, then SIGTERM, then SIGKILL."""
    pipe, null = subprocess.PIPE, subprocess.DEVNULL
    # uvloop's subprocesses cannot join a process group.
    with (
        subprocess.Popen(_WATCHDOG, stdin=pipe, stdout=null, stderr=null, process_group=0) as watchdog,
        contextlib.ExitStack() as cleanup,
    ):
        cleanup.callback(os.killpg, watchdog.pid, signal.SIGKILL)
        child = _Child(
            subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd=folder, process_group=watchdog.pid
            )
        )
        await child.connect(cleanup)
        yield child
        if child.stdin:
            child.stdin.close()
        await child.wait_briefly()
        os.killpg(watchdog.pid, signal.SIGTERM)
        await child.wait_briefly()
