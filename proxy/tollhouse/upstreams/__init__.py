"""The servers behind Tollhouse, and each client's view of them."""

from tollhouse.upstreams.catalogue import Tool
from tollhouse.upstreams.child import child_process, inherited_environment
from tollhouse.upstreams.connection import Connection
from tollhouse.upstreams.directory import Upstreams
from tollhouse.upstreams.exchange import Chores, Client, Exchange, Origin, Sink, decline
from tollhouse.upstreams.view import Target, View

__all__ = [
    "Chores",
    "Client",
    "Connection",
    "Exchange",
    "Origin",
    "Sink",
    "Target",
    "Tool",
    "Upstreams",
    "View",
    "child_process",
    "decline",
    "inherited_environment",
]
