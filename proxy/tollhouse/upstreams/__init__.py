"""The servers behind Tollhouse, and each client's view of them."""

from tollhouse.upstreams.catalogue import Tool
from tollhouse.upstreams.connection import Connection
from tollhouse.upstreams.directory import Upstreams
from tollhouse.upstreams.exchange import NOWHERE, Client, Exchange, Origin, Sink, decline
from tollhouse.upstreams.merged.view import MergedView
from tollhouse.upstreams.own_messages import own_request
from tollhouse.upstreams.transports.child import Process, child_process, inherited_environment
from tollhouse.upstreams.view import Target, View

__all__ = [
    "NOWHERE",
    "Client",
    "Connection",
    "Exchange",
    "MergedView",
    "Origin",
    "Process",
    "Sink",
    "Target",
    "Tool",
    "Upstreams",
    "View",
    "child_process",
    "decline",
    "inherited_environment",
    "own_request",
]
