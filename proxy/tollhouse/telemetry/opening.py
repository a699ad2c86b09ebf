"""Traces are on when the standard variables name a collector."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import structlog

from tollhouse.errors import install_extra

if TYPE_CHECKING:
    from tollhouse.telemetry.traces import Traces

log = structlog.get_logger()


def open_traces(scrub: Callable[[str], str]) -> "Traces | None":
    named = os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get(
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"
    )
    if not named or os.environ.get("OTEL_TRACES_EXPORTER", "").lower() == "none":
        return None
    try:
        from tollhouse.telemetry.traces import Traces
    except ImportError:
        # Not an error: under `wrap` the variable may be meant for the server.
        log.warning(f"no spans are sent: {install_extra('otel')}")
        return None
    return Traces(scrub)
