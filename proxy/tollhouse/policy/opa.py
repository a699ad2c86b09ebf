"""Run the `opa` program on copies of Rego files, and report its errors against the originals."""

import json
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tollhouse.errors import UsageError
from tollhouse.policy.engine import ENTRYPOINTS

_TIMEOUT_SECONDS = 120


def find_opa(origin: Path) -> str:
    if program := shutil.which("opa"):
        return os.path.abspath(program)  # noqa: PTH100
    raise UsageError(
        f"{origin}: a folder with Rego needs `opa` on PATH; "
        "or run `tollhouse policy build` where it is, and use the bundle"
    )


def parse(rego: str, name: str, origin: Path) -> dict[str, Any]:
    """The syntax tree of one file, with locations."""
    with _copies({name: rego}) as folder:
        flags = ("--format", "json", "--json-include", "locations,-comments")
        tree: dict[str, Any] = json.loads(_run(folder, origin, "parse", *flags, f"./{name}"))
        return tree


def compile_wasm(rego: dict[str, str], origin: Path) -> bytes:
    with _copies(rego) as folder:
        entrypoints = [f"--entrypoint={entrypoint}" for entrypoint in ENTRYPOINTS]
        _run(folder, origin, "build", "--target=wasm", "--output=../built.tar.gz", *entrypoints, ".")
        with tarfile.open(folder.parent / "built.tar.gz") as archive:
            wasm = archive.extractfile("/policy.wasm")
            assert wasm is not None
            return wasm.read()


@contextmanager
def _copies(files: dict[str, str]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="tollhouse-") as temporary:
        folder = Path(temporary, "rego")
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, "utf-8")
        yield folder


def _run(folder: Path, origin: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(
            [find_opa(origin), *arguments],
            cwd=folder,
            # In stdio mode this process's own stdin carries MCP.
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UsageError(f"{origin}: `opa {arguments[0]}` did not run: {error}") from None
    if done.returncode != 0:
        raise UsageError(_problems((done.stdout + done.stderr).strip(), origin))
    return done.stdout


def _problems(output: str, origin: Path) -> str:
    try:
        # `opa parse` reports in JSON, and `opa build` in text.
        errors = json.loads(output)["errors"]
        return "\n".join(
            f"{origin / error['location']['file']}:{error['location']['row']}: {error['message']}"
            for error in errors
        )
    except (ValueError, LookupError):
        output = re.sub(r"^error: (load error: )?(\d+ errors? occurred( during loading)?:\s*)?", "", output)
        located, count = re.subn(r"(?m)^(\S.*?\.rego):(?=\d)", lambda match: f"{origin / match[1]}:", output)
        return located if count else f"{origin}: {output}"
