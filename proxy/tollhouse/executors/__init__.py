"""Runs code, and stdio servers, in sandboxes that hold them to a decision."""

from tollhouse.executors.conversation import Conversation
from tollhouse.executors.grants import Grants, Limits
from tollhouse.executors.output import Output
from tollhouse.executors.results import SandboxOutcome
from tollhouse.executors.sandboxes import Sandboxes
from tollhouse.executors.tools import InvalidArguments, SandboxTool

__all__ = [
    "Conversation",
    "Grants",
    "InvalidArguments",
    "Limits",
    "Output",
    "SandboxOutcome",
    "SandboxTool",
    "Sandboxes",
]
