"""Read a credential from where the config says it is."""

import os

from tollhouse.config.secrets import SecretSource
from tollhouse.errors import UsageError

LONGEST = 16_384


def read_source(source: SecretSource) -> str:
    """The value, without a BOM or trailing line ends. Raises UsageError."""
    try:
        if source.file:
            with source.file.open("rb") as file:
                stored = file.read(LONGEST + 1)
        else:
            stored = os.fsencode(os.environ[source.env or ""])
        if len(stored) > LONGEST:
            raise UsageError(f"{describe(source)} is longer than {LONGEST} bytes")
        value = stored.decode("utf-8-sig").rstrip("\r\n")
    except KeyError:
        raise UsageError(f"{describe(source)} is not set") from None
    except OSError as error:
        raise UsageError(f"{describe(source)} cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"{describe(source)} is not UTF-8 text") from None
    if not value.strip():
        raise UsageError(f"{describe(source)} is empty")
    if "\0" in value:
        raise UsageError(f"{describe(source)} holds a NUL character; save it as UTF-8 text")
    return value


def describe(source: SecretSource) -> str:
    return f"the file {source.file}" if source.file else f"the environment variable {source.env}"
