"""The config that `tollhouse wrap` runs with."""

import os
import re
import shutil
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tollhouse.config.models import Config
from tollhouse.errors import UsageError

# Programs that only start another, which gives the better name.
_RUNNERS = re.compile(
    r"npx|npm|pnpm|bunx?|uvx?|pipx|node|deno|python[\d.]*|docker|podman|run|exec|dlx|tool|env"
)


def wrap_config(target: list[str], headers: list[str], policy: Path | None, name: str | None) -> Config:
    """Raises UsageError."""
    upstream: dict[str, Any]
    if re.match(r"(?i)https?://", target[0]):
        if len(target) > 1:
            raise UsageError("give one URL, or '--' and a command")
        upstream = {"url": target[0], "headers": dict(map(_header, headers))}
    elif headers:
        raise UsageError("--header is for a URL; a command gets this process's environment")
    elif not shutil.which(target[0]):
        raise UsageError(
            f"there is no program {target[0]!r} on PATH; give its full path, or a URL with http(s)://"
        )
    else:
        upstream = {"command": target, "env": {key: value for key, value in os.environ.items() if key}}
    given = {"upstreams": {name or upstream_name(target): upstream}, "policy": {"path": policy}}
    try:
        return Config.model_validate(given, context={"expand": "url" in upstream})
    except ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(f"{'.'.join(map(str, problem['loc'][2:])) or '--name'}: {problem['msg']}") from None


def _header(line: str) -> tuple[str, str]:
    name, colon, value = line.partition(":")
    if not colon:
        raise UsageError("--header: expected 'Name: value'")
    return name.strip(), value.strip()


def upstream_name(target: list[str]) -> str:
    """As contracts and records will call it: the host, or the program."""
    if re.match(r"(?i)https?://", target[0]):
        word = target[0].split("/")[2].rpartition("@")[2].partition(":")[0].partition("?")[0]
    else:
        programs = (
            Path(word).name.partition("@")[0]
            for word in target
            if not word.startswith("-") and "=" not in word
        )
        word = next((each for each in programs if not _RUNNERS.fullmatch(each)), "")
    return (
        re.sub(r"[^A-Za-z0-9.-]+", "_", re.sub(r"\.(py|[mc]?js|ts)$", "", word)).strip("_.-")[:60]
        or "upstream"
    )
