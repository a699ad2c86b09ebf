"""Metrics and traces. They observe the gate, and hold nothing that a client wrote."""

from tollhouse.telemetry.metrics import Metrics, Readings
from tollhouse.telemetry.opening import open_traces

__all__ = ["Metrics", "Readings", "open_traces"]
