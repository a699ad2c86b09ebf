"""All that a client asks comes in through `Relay`, and whatever reaches data or effects passes `Gate`."""

from tollhouse.gate.call import Caller, Request
from tollhouse.gate.gate import Gate
from tollhouse.gate.parts import Parts
from tollhouse.gate.relay import Relay

__all__ = ["Caller", "Gate", "Parts", "Relay", "Request"]
