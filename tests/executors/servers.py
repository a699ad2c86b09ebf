"""`tollhouse executor serve` as a process."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.conftest import ROOT
from tests.executors.support import program, wait_for

USER = 23456


def as_ordinary_user():
    """Words to put before a command. Python or the checkout may lie in a folder that only root can enter."""
    if os.geteuid() != 0:
        return []
    needed = [ROOT, Path(sys.prefix), Path(sys.base_prefix)]
    closed = {folder for path in needed for folder in path.parents if not folder.stat().st_mode & 1}
    argv = [program("bwrap", "base"), "--dev-bind", "/", "/"]
    for folder in sorted(closed):
        argv += ["--tmpfs", folder]
    for path in (path for path in needed if closed & set(path.parents)):
        argv += [
            *(word for parent in reversed(path.parents) for word in ("--dir", parent)),
            "--bind",
            path,
            path,
        ]
    return [*argv, "setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"]


@contextlib.contextmanager
def served(kind):
    """Yields the socket's URL. The server runs as an ordinary user."""
    with tempfile.TemporaryDirectory(prefix="executor-") as name:
        folder = Path(name)
        folder.chmod(0o777)
        (folder / "tollhouse.yaml").write_text(f"executor: {{kind: {kind}}}\nstate_dir: state")
        url = f"unix://{folder}/executor.sock"
        serve = ["-m", "tollhouse", "executor", "serve", "--listen", url, "-c", folder / "tollhouse.yaml"]
        env = {"PATH": os.environ["PATH"], "HOME": name}
        argv = [*as_ordinary_user(), sys.executable, *serve]
        with subprocess.Popen(argv, env=env, cwd=folder, process_group=0) as server:
            try:
                wait_for(lambda: (folder / "executor.sock").exists() or server.poll() is not None)
                yield url
            finally:
                os.killpg(server.pid, 15)
                wait_for(lambda: not (folder / "executor.sock").exists())
