"""Credentials that an upstream's connection asks for, since they expire or depend on the principal."""

from collections.abc import Mapping
from typing import Protocol


class Access(Protocol):
    """Header names are in lower case. Each method may raise Unavailable."""

    async def headers(self, subject: str, granted: Mapping[str, str]) -> dict[str, str]:
        """For a request of this principal, which already has the `granted` headers."""

    async def refused(self, method: str, sent: Mapping[str, str], status: int, challenge: str) -> bool:
        """After a 401 or 403. Returns whether `headers` may now give others."""

    async def user_finished(self) -> bool:
        """If a person is signing in, waits for that and returns True."""
