"""Failed sign-ins, at a rate that cannot fill the disk."""

import asyncio
import uuid
from typing import Any

from tollhouse.audit.chain import entry
from tollhouse.audit.redaction import Redactor, Rules, Scrubber
from tollhouse.audit.writer import Writer

WINDOW_SECONDS = 60.0
PER_WINDOW = 10


class FailedSignIns:
    def __init__(self, writer: Writer, scrubber: Scrubber) -> None:
        self._writer, self._scrubber = writer, scrubber
        self._count = 0
        self._window: asyncio.TimerHandle | None = None

    def add(self, listener: str, peer: str, reason: str) -> None:
        if not self._window:
            self._window = asyncio.get_running_loop().call_later(WINDOW_SECONDS, self.end_window)
        self._count += 1
        if self._count <= PER_WINDOW:
            self._write(reason, {"listener": listener, "peer": peer})

    def end_window(self) -> None:
        if self._count > PER_WINDOW:
            left_out = self._count - PER_WINDOW
            self._write(f"{left_out} more failed sign-ins were not recorded singly", {"left_out": left_out})
        if self._window:
            self._window.cancel()
        self._count, self._window = 0, None

    def _write(self, reason: str, sign_in: dict[str, Any]) -> None:
        redactor = Redactor(self._scrubber)
        record = {
            "decision_id": uuid.uuid4().hex,
            "tool": None,
            "effect": "deny",
            "reasons": redactor.clean("/reasons", [reason], Rules(512)),
            "sign_in": redactor.clean("/sign_in", sign_in, Rules(512)),
        }
        self._writer.write_or_keep(entry("decision", {**record, "redacted": redactor.notes()}))
