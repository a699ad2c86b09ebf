"""The parent of one stdio server: a program of its own, which uses the standard library alone.

Its argument is a socket to Tollhouse. It reads the command from there, and writes back the errno of
starting it and later its exit status. The socket closes however Tollhouse ends, SIGKILL included,
and then the keeper ends every process below itself.
"""

import contextlib
import marshal
import os
import signal
import subprocess
import sys
import threading
import time

_TERM_SECONDS = 1
_PR_SET_CHILD_SUBREAPER = 36


def keep(line: int) -> None:
    # A stray copy of a pipe would hide the end of the server's output.
    os.closerange(3, line)
    os.closerange(line + 1, line + 256)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        # A service manager signals every process at once. Unlike SIG_IGN, a handler is not inherited.
        signal.signal(number, lambda *_: None)
    _adopt_orphans()
    with os.fdopen(line, "rb", closefd=False) as orders:
        command, env, folder = marshal.load(orders)
    try:
        server = subprocess.Popen(command, env=env, cwd=folder, process_group=0)
    except OSError as problem:
        return _report(line, problem.errno or 1)
    _report(line, 0)
    os.closerange(0, 3)
    reaper = threading.Thread(target=_reap, args=(server.pid, line), daemon=True)
    reaper.start()
    with contextlib.suppress(OSError):
        os.read(line, 1)
    return _end_all(server.pid, reaper)


def _adopt_orphans() -> None:
    """So that a process which leaves the server's group, as browsers do, still comes to us."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _report(line: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.write(line, b"%d\n" % number)


def _reap(server: int, line: int) -> None:
    """Until no process is left below us."""
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            if pid == server:
                _report(line, os.waitstatus_to_exitcode(status))


def _end_all(server: int, reaper: threading.Thread) -> None:
    patience = time.monotonic() + _TERM_SECONDS
    asked: set[int] = set()
    while reaper.is_alive():
        for group in {server, *_groups_of_children()}:
            if time.monotonic() > patience:
                _signal(group, signal.SIGKILL)
            elif group not in asked:
                asked.add(group)
                _signal(group, signal.SIGTERM)
        reaper.join(0.05)
    if sys.platform != "linux":
        # Its orphans went to another parent.
        _signal(server, signal.SIGKILL)


def _groups_of_children() -> set[int]:
    groups = set()
    # Not pathlib, whose import would slow the start of every server.
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):  # noqa: PTH208
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
            parent, group = map(int, stat.read().rpartition(b")")[2].split()[1:3])
            if parent == os.getpid():
                groups.add(group)
    return groups


def _signal(group: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(group, number)


if __name__ == "__main__":
    keep(int(sys.argv[1]))
