"""TLS settings for the back ends that are reached over a network."""

import ssl
from pathlib import Path

from tollhouse.errors import Unavailable, UsageError


def trusting(ca: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise Unavailable(f"the certificates in {ca} cannot be read: {error.strerror}") from None


def presenting(certificate: Path, key: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key)
    except OSError as error:
        raise UsageError(f"{certificate} and its key cannot be read: {error.strerror}") from None
    return context
