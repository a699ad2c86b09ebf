"""Code mode: a program in Deno calls the tools, and each of its calls goes to the gate."""

from tollhouse.codemode import definitions, names
from tollhouse.codemode.bridge import Answer, Asked
from tollhouse.codemode.cache import KeptRun, RunCache
from tollhouse.codemode.results import Ending, tool_result
from tollhouse.codemode.runs import Runs
from tollhouse.codemode.signatures import signature

__all__ = [
    "Answer",
    "Asked",
    "Ending",
    "KeptRun",
    "RunCache",
    "Runs",
    "definitions",
    "names",
    "signature",
    "tool_result",
]
