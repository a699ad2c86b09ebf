"""Where a config keeps credentials, wherever in it that is."""

from collections.abc import Iterator
from pathlib import Path

from tollhouse.config.secrets import SecretSource
from tollhouse.config.tls import ClientTls, ServerTls
from tollhouse.config.yaml_file import Section


def sources_in(section: object) -> list[SecretSource]:
    """Every variable and file that holds one."""
    return [each for each in _sections(section) if isinstance(each, SecretSource) and (each.env or each.file)]


def private_files(section: Section) -> list[Path]:
    # Without `key`, the certificate's file holds it.
    keys = [
        each.key or each.certificate for each in _sections(section) if isinstance(each, ClientTls | ServerTls)
    ]
    return [file for file in (*keys, *(source.file for source in sources_in(section))) if file]


def _sections(value: object) -> Iterator[Section]:
    if isinstance(value, Section):
        yield value
        value = vars(value)
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _sections(inner)
