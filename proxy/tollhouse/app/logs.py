"""Tollhouse's own log, on standard error: JSON, or plain lines for a terminal."""

import json
import logging
import sys
from collections.abc import Callable
from typing import Any

import structlog
from structlog.typing import EventDict

from tollhouse.printable import printable


def configure(scrub: Callable[[str], str]) -> None:
    """Libraries' warnings go the same way."""

    def scrubbed(logger: object, level: str, event: EventDict) -> EventDict:
        plain = int | float | None
        return {key: value if isinstance(value, plain) else scrub(str(value)) for key, value in event.items()}

    stages: list[Any] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="time"),
        structlog.processors.format_exc_info,
        scrubbed,
        _plain_line if sys.stderr.isatty() else structlog.processors.JSONRenderer(),
    ]
    structlog.configure(stages, logger_factory=structlog.WriteLoggerFactory(sys.stderr))
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *stages]
        )
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)


def _plain_line(logger: object, level: str, event: EventDict) -> str:
    time, level, text = event.pop("time")[11:19], event.pop("level"), event.pop("event")
    trace = event.pop("exception", "")
    fields = "".join(f" {key}={json.dumps(value)}" for key, value in event.items())
    lines = [f"{time} {level:<7} {text}{fields}", *trace.splitlines()]
    return "\n".join(map(printable, lines))
