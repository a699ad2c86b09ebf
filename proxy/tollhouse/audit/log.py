"""The audit log of one process."""

from collections.abc import Sequence
from typing import Any, Self

from tollhouse.audit import keys
from tollhouse.audit.chain import Chain, entry
from tollhouse.audit.redaction import Redactor, Rules, Scrubber
from tollhouse.audit.sign_ins import FailedSignIns
from tollhouse.audit.trail import Recorder, Trail
from tollhouse.audit.writer import Writer
from tollhouse.config.models import Config
from tollhouse.errors import UsageError

# An approval's members that say who, which may be e-mail addresses and are never redacted.
_WHO = {"subject", "subjects", "principal", "requester", "approver", "approvers", "by", "groups", "group"}


class AuditLog:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._writer = recorder, recorder.writer
        self._sign_ins = FailedSignIns(recorder.writer, recorder.scrubber)

    @classmethod
    def open(cls, config: Config, scrubber: Scrubber) -> Self:
        """Begin a run, inside the event loop that will use it. Raises UsageError."""
        key = keys.load_signing_key(config)
        start = {
            "environment": config.environment,
            "enforcement": config.enforcement,
            "sync": config.audit.sync,
        }
        try:
            chain = Chain(config.audit_dir, key, start)
        except OSError as error:
            cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise UsageError(f"the audit folder {config.audit_dir} cannot be written: {cause}") from None
        return cls(Recorder(Writer(chain), scrubber, keys.hashing_key(key), config.audit.sync))

    async def close(self) -> None:
        """Write `stop` and sync. Later records are refused."""
        self._sign_ins.end_window()
        await self._writer.close()

    def problem(self) -> str | None:
        """Why records cannot be written now. It clears by itself."""
        return self._writer.problem

    def trail(
        self,
        *,
        decision_id: str,
        tool: str | None,
        policy_input: dict[str, Any],
        payload: str = "redacted",
        redact: Sequence[str] = (),
    ) -> Trail:
        """`payload` and `redact` are the contract's `logging`."""
        return Trail(self._recorder, decision_id, tool, policy_input, payload, redact)

    async def approval(self, event: str, fields: dict[str, Any]) -> None:
        """On disk when this returns. Raises Unavailable."""
        redactor = Redactor(self._recorder.scrubber)
        record = {
            name: redactor.clean(f"/{name}", value, Rules(search=name not in _WHO, keys=name not in _WHO))
            for name, value in fields.items()
        }
        self._writer.write(entry("approval", {"event": event, **record, "redacted": redactor.notes()}))
        await self._writer.synced()

    def failed_sign_in(self, listener: str, peer: str, reason: str) -> None:
        self._sign_ins.add(listener, peer, reason)
