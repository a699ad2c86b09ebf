"""The configured secrets: who is handed them, and what is scrubbed."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable

import structlog

from tollhouse.config.models import Config
from tollhouse.config.secrets import SecretConfig
from tollhouse.errors import Unavailable, UsageError
from tollhouse.secrets.scrubber import Scrubber
from tollhouse.secrets.settings import credentials_of, without_scheme
from tollhouse.secrets.sources import describe, read_source

# Scrubbing anything shorter would damage nearly every message.
SHORTEST = 4
# For each secret. A file that rotates hourly must not slow every message after a month.
VALUES_REMEMBERED = 16

_log = structlog.get_logger()


class Secrets:
    def __init__(self, config: Config) -> None:
        """Reads every secret. Raises UsageError."""
        self._configured = config.secrets
        self._values: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=VALUES_REMEMBERED))
        for name, secret in config.secrets.items():
            self._values[name].append(_read(name, secret))
        self._others = {read_source(token.source) for token in (config.auth.tokens if config.auth else [])}
        self._others.update(*map(credentials_of, config.upstreams.values()))
        self._scrubber = self._new_scrubber()

    def add(self, value: str) -> None:
        """Scrub one more value from now on."""
        if value not in self._others:
            self._others.add(value)
            self._scrubber = self._new_scrubber()

    def headers(self, names: Iterable[str], upstream: str) -> dict[str, str]:
        """The headers that these secrets add for this upstream; others are left out. Raises Unavailable."""
        return self._grant(names, upstream)

    def variables(self, names: Iterable[str]) -> dict[str, str]:
        """The variables that these secrets add to a sandbox; others are left out. Raises Unavailable."""
        return self._grant(names, None)

    def scrub_text(self, text: str) -> str:
        return self._scrubber.text(text) if self._scrubber else text

    def scrub_json(self, raw: bytes) -> bytes:
        """`raw` is valid JSON. Only strings that held a secret change; if none did, `raw` is returned."""
        return self._scrubber.json(raw) if self._scrubber else raw

    def _grant(self, names: Iterable[str], upstream: str | None) -> dict[str, str]:
        granted, given_by = {}, dict[str, str]()
        for name in names:
            if name not in self._configured:
                raise Unavailable(f"the policy grants the secret {name!r}, which is not configured")
            target = self._configured[name].to
            if target.upstream == upstream:
                place = target.header or target.variable or ""
                other = given_by.setdefault(place.lower() if target.header else place, name)
                if other != name:
                    raise Unavailable(f"the policy grants both {other!r} and {name!r}, which set {place}")
                granted[place] = target.format.replace("{value}", self._current(name))
        return granted

    def _current(self, name: str) -> str:
        secret, values = self._configured[name], self._values[name]
        if secret.source.file:
            try:
                value = _read(name, secret)
                if value != values[-1]:
                    self._scrubber = self._new_scrubber(value)
                    values.append(value)
            except UsageError as error:
                # The caller learns the name; where the secret is kept is for the operator.
                _log.error("a secret cannot be read", cause=str(error))
                raise Unavailable(f"the secret {name!r} cannot be read now") from None
        return values[-1]

    def _new_scrubber(self, *rotated: str) -> Scrubber | None:
        # HTTP trims a header's value, so that is how it would come back.
        values = {value.strip() for value in self._others.union(rotated, *self._values.values())}
        values.update(*[set(without_scheme(value)) for value in values])
        values = {value for value in values if len(value) >= SHORTEST}
        return Scrubber(values) if values else None


def _read(name: str, secret: SecretConfig) -> str:
    try:
        value = read_source(secret.source)
    except UsageError as error:
        raise UsageError(f"secret {name!r}: {error}") from None
    where = f"secret {name!r}: {describe(secret.source)}"
    if len(value.strip()) < SHORTEST:
        raise UsageError(f"{where} holds fewer than {SHORTEST} characters, too few to scrub from results")
    if secret.to.header and re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value):
        raise UsageError(f"{where} holds a line break or control character, which a header cannot carry")
    return value
