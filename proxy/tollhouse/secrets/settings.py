"""Find the credentials among an upstream's own settings."""

import base64
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress

from yarl import URL

from tollhouse.config.models import UpstreamConfig
from tollhouse.wire.secret_names import names_secret

# These are guesses from a name, and scrubbing `AUTH=none` or `PWD=/srv/app` would damage results.
_SHORTEST = 6
_NOT_A_CREDENTIAL = re.compile(
    r"(?i:(?:en|dis)abled|required|optional|default|bearer|oauth2)|[~.]?/[a-z\d_./-]*"
)


def credentials_of(upstream: UpstreamConfig) -> set[str]:
    command = upstream.command or []
    settings = [
        *upstream.headers.items(),
        *upstream.env.items(),
        *(word.partition("=")[::2] for word in command),
        *(pair for pair in itertools.pairwise(command) if re.fullmatch(r"--[\w-]+ [^-].*", " ".join(pair))),
    ]
    found = {
        part for name, value in settings if names_secret(name, setting=True) for part in _parts(name, value)
    }
    for text in [upstream.url or "", *command, *(value for _, value in settings)]:
        found.update(_in_url(text))
    return {value for value in found if len(value) >= _SHORTEST and not _NOT_A_CREDENTIAL.fullmatch(value)}


def without_scheme(value: str) -> Iterator[str]:
    """The credential in `Bearer …` or `Basic …`, which an upstream may echo alone."""
    if match := re.fullmatch(r"(?i)(basic|bearer|token|api-?key|bot) +(\S+)", value):
        yield match[2]
        if match[1].lower() == "basic":
            with suppress(ValueError):
                user, _, password = base64.b64decode(match[2]).decode().partition(":")
                yield password or user


def _parts(name: str, value: str) -> list[str]:
    value = value.strip()
    if name.lower() == "cookie":
        return [value, *(cookie.partition("=")[2].strip() for cookie in value.split(";"))]
    return list(without_scheme(value)) or [value]


def _in_url(text: str) -> Iterator[str]:
    with suppress(ValueError):
        url = URL(text)
        if url.absolute:
            # Over HTTP a user name without a password is a token; for a database it is only a name.
            yield url.password or (url.scheme in ("http", "https") and url.user) or ""
            yield from (value for name, value in url.query.items() if names_secret(name, setting=True))
