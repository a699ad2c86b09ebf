"""How metrics and traces learn of calls."""

from typing import Protocol

from tollhouse.gate.call import Call
from tollhouse.gate.outcome import Outcome


class Observer(Protocol):
    """It must not raise or wait."""

    def began(self, call: Call) -> None: ...

    def leaving(self, call: Call) -> None:
        """The call is on record, and about to run."""

    def ended(self, call: Call, outcome: Outcome) -> None: ...
