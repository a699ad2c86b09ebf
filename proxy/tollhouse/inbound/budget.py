"""The bytes of all the requests that are being read or answered."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tollhouse.config.limits import LimitsConfig
from tollhouse.wire import protocol
from tollhouse.wire.messages import ProtocolError

# Never refused: a cancellation or an answer may be what lets a large call end.
_SMALL_BYTES = 16 * 1024


class Budget:
    def __init__(self, limits: LimitsConfig) -> None:
        self._megabytes = max(limits.requests_mb, limits.message_mb)
        self._held = 0

    @contextmanager
    def share(self) -> Iterator[Callable[[int], None]]:
        """For one request. What it yields takes that many bytes more, or raises ProtocolError."""
        own = 0

        def take(size: int) -> None:
            nonlocal own
            if own + size > _SMALL_BYTES and self._held + size > self._megabytes * 2**20:
                limit = f"{self._megabytes} MiB (limits.requests_mb)"
                text = f"The requests that Tollhouse holds would be more than {limit}. Try again later"
                raise ProtocolError(protocol.INTERNAL_ERROR, text, http_status=503)
            own += size
            self._held += size

        try:
            yield take
        finally:
            self._held -= own
