"""Credentials in a variable or a file."""

import re
from collections import deque

from tollhouse.config.secrets import SecretSource
from tollhouse.errors import Unavailable, UsageError
from tollhouse.secrets.settings import SHORTEST
from tollhouse.secrets.sources import describe, read_source
from tollhouse.secrets.spotter import Spotter, Watched

# For each file. One that rotates hourly must not fill the memory after a year.
VALUES_REMEMBERED = 16


class Stored:
    def __init__(
        self, source: SecretSource, spotter: Spotter, *, for_header: bool, watch: bool = True
    ) -> None:
        """Without `watch`, the first value is scrubbed by other means. Raises UsageError."""
        self._source = source
        self._spotter = spotter
        self._for_header = for_header
        self.first = self._read()
        self._values = deque([(spotter.watch if watch else Watched)(self.first)], VALUES_REMEMBERED)

    def current(self) -> Watched:
        """Raises Unavailable, with a cause that is for the operator."""
        if self._source.file:
            try:
                if (value := self._read()) != self._values[-1].value:
                    self._values.append(self._spotter.watch(value))
            except UsageError as problem:
                raise Unavailable(str(problem)) from None
        return self._values[-1]

    def _read(self) -> str:
        value = read_source(self._source)
        if problem := fault_of(value, SHORTEST, for_header=self._for_header):
            raise UsageError(f"{describe(self._source)} holds {problem}")
        return value


def fault_of(value: str, shortest: int, *, for_header: bool) -> str | None:
    if len(value.strip()) < shortest:
        return f"fewer than {shortest} characters, too few to scrub from results"
    if for_header and re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value):
        return "a line break or control character, which a header cannot carry"
    return "a NUL character" if "\0" in value else None
