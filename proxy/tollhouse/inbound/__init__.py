"""Where clients come in: Streamable HTTP and stdio."""

from tollhouse.inbound.endpoint import McpEndpoint
from tollhouse.inbound.http_server import HttpServer
from tollhouse.inbound.origins import Origins
from tollhouse.inbound.sessions import Sessions
from tollhouse.inbound.standard_streams import StandardOutput
from tollhouse.inbound.stdio import StdioListener

__all__ = [
    "HttpServer",
    "McpEndpoint",
    "Origins",
    "Sessions",
    "StandardOutput",
    "StdioListener",
]
