"""One configured secret, whatever its source."""

import structlog

from tollhouse.config.secrets import CredentialSource, SecretConfig
from tollhouse.errors import Unavailable, UsageError
from tollhouse.principal import Principal
from tollhouse.secrets.fetched import Fetched, Fetcher, NoValue
from tollhouse.secrets.spotter import Spotter, Watched
from tollhouse.secrets.stored import Stored

log = structlog.get_logger()


class Secret:
    def __init__(self, name: str, config: SecretConfig, spotter: Spotter) -> None:
        """Reads what is stored here, and fetches nothing yet. Raises UsageError."""
        self.name = name
        self.to = config.to
        source, for_header = config.source, config.to.header is not None
        try:
            self.stored = (
                Stored(source, spotter, for_header=for_header, watch=False)
                if source.env or source.file
                else None
            )
            self._by_subject = {
                subject: Stored(each, spotter, for_header=for_header)
                for subject, each in (source.per_principal or {}).items()
            }
            fetcher = _fetcher(source, spotter)
        except UsageError as error:
            raise UsageError(f"secret {name!r}: {error}") from None
        self.fetched = Fetched(fetcher, spotter, for_header=for_header) if fetcher else None

    async def value(self, principal: Principal) -> Watched:
        """Raises Unavailable."""
        try:
            if self.fetched:
                return await self.fetched.value(principal)
            if stored := self.stored or self._by_subject.get(principal.subject):
                return stored.current()
            raise NoValue("it has no value for this principal")
        except NoValue as reason:
            raise Unavailable(f"the secret {self.name!r} cannot be granted: {reason}") from None
        except Unavailable as problem:
            # The caller learns the name; where the secret is kept is for the operator.
            log.error(
                "a secret cannot be read", secret=self.name, subject=principal.subject, cause=str(problem)
            )
            raise Unavailable(f"the secret {self.name!r} cannot be read now") from None

    def formatted(self, value: str) -> str:
        return self.to.format.replace("{value}", value)

    def refused(self, sent: str) -> bool:
        """An upstream has refused this header value. Returns whether asking again may give another."""
        before, *_, after = self.to.format.split("{value}")
        return self.fetched is not None and self.fetched.discard(
            sent.removeprefix(before).removesuffix(after)
        )


def _fetcher(source: CredentialSource, spotter: Spotter) -> Fetcher | None:
    if not (source.client_credentials or source.token_exchange or source.vault):
        return None
    # Commands that only read a variable or a file need no HTTP client.
    from tollhouse.secrets.oauth_grants import ClientCredentialsGrant, TokenExchangeGrant
    from tollhouse.secrets.vault import VaultField

    if source.client_credentials:
        return ClientCredentialsGrant(source.client_credentials, spotter)
    if source.token_exchange:
        return TokenExchangeGrant(source.token_exchange, spotter)
    return VaultField(source.vault, spotter) if source.vault else None
