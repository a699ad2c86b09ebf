"""Who a bearer token belongs to."""

import hashlib
from collections.abc import Callable

from tollhouse.config.models import Config
from tollhouse.errors import UsageError
from tollhouse.principal import LOCAL_ADMIN, LOCAL_AGENT, Principal
from tollhouse.secrets import read_source


def _digest(token: str) -> bytes:
    # Looking up a digest tells nothing of the token by its timing.
    return hashlib.sha256(token.strip().encode(errors="replace")).digest()


class Authenticator:
    def __init__(
        self, config: Config, admin_token: str | None, failed: Callable[[str, str, str], None]
    ) -> None:
        """`failed` gets the listener, the peer and the reason. Raises UsageError."""
        self._open = config.auth is None
        self._failed = failed
        self._principals = {_digest(admin_token): LOCAL_ADMIN} if admin_token else {}
        for token in config.auth.tokens if config.auth else ():
            principal = Principal(token.subject, tuple(token.groups))
            other = self._principals.setdefault(_digest(read_source(token.source)), principal)
            if other != principal:
                raise UsageError(f"auth.tokens: {other.subject!r} and {token.subject!r} have the same token")

    async def client(self, header: str | None, peer: str) -> Principal | None:
        return LOCAL_AGENT if self._open else await self._sign_in("mcp", header, peer)

    async def admin(self, header: str | None, peer: str) -> Principal | None:
        return await self._sign_in("admin", header, peer)

    async def _sign_in(self, listener: str, header: str | None, peer: str) -> Principal | None:
        scheme, _, token = (header or "").partition(" ")
        if scheme.lower() != "bearer":
            self._failed(listener, peer, "no bearer token")
            return None
        if (principal := self._principals.get(_digest(token))) is None:
            self._failed(listener, peer, "unknown token")
        return principal
