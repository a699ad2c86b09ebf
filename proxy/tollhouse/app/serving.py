"""Run the proxy until it is told to stop."""

import asyncio
import contextlib
import gc
import signal

import structlog
import uvloop
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from tollhouse.admin import admin_app
from tollhouse.app.assembly import Tollhouse, assemble
from tollhouse.config.models import Config
from tollhouse.errors import UsageError
from tollhouse.inbound import HttpServer, McpEndpoint, StdioListener

log = structlog.get_logger()


def serve(config: Config, *, on_stdio: bool) -> None:
    """Raises UsageError."""
    uvloop.run(_serve_stdio(config) if on_stdio else _serve_http(config))


async def _serve_http(config: Config) -> None:
    stop = _stop_on_signal()
    # First, so that a taken port leaves no run in the audit log.
    mcp = HttpServer("listen", config.listen, config.limits)
    admin = HttpServer("admin", config.admin, config.limits)
    async with (
        assemble(config, on_stdio=False) as tollhouse,
        admin.serving(_admin_app(tollhouse)),
        mcp.serving(_mcp_app(tollhouse)),
    ):
        for server in (mcp, admin):
            tollhouse.parts.sandboxes.keep_out_of(*server.address)
        _announce(config, mcp=f"http://{mcp.address}/mcp", admin=f"http://{admin.address}")
        await stop.wait()
        await tollhouse.drain()


async def _serve_stdio(config: Config) -> None:
    stop = _stop_on_signal()
    async with assemble(config, on_stdio=True) as tollhouse, contextlib.AsyncExitStack() as closing:
        listener = StdioListener(tollhouse.sessions, config.limits.message_bytes)
        closing.push_async_callback(listener.close)
        addresses = {"mcp": "stdio"}
        # A desktop client starts several at once, so no port is opened that the config does not name.
        if "admin" in config.model_fields_set:
            try:
                admin = HttpServer("admin", config.admin, config.limits)
                await closing.enter_async_context(admin.serving(_admin_app(tollhouse)))
                addresses["admin"] = f"http://{admin.address}"
            except UsageError as problem:
                log.warning("going on without the admin port", cause=str(problem))
        _announce(config, **addresses)
        reading = asyncio.create_task(listener.serve())
        reading.add_done_callback(lambda _: stop.set())
        await stop.wait()
        await tollhouse.drain()
        reading.cancel()


def _mcp_app(tollhouse: Tollhouse) -> ASGIApp:
    config = tollhouse.parts.config
    endpoint = McpEndpoint(config, tollhouse.sessions, tollhouse.authenticator)
    if not config.allowed_origins:
        return endpoint
    exposed = ["mcp-session-id", "www-authenticate"]
    return CORSMiddleware(
        endpoint, config.allowed_origins, ["GET", "POST", "DELETE"], ["*"], expose_headers=exposed
    )


def _admin_app(tollhouse: Tollhouse) -> ASGIApp:
    return admin_app(tollhouse.parts.approvals, tollhouse.authenticator.admin, tollhouse.problems)


def _stop_on_signal() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


def _announce(config: Config, **addresses: str) -> None:
    # What start-up made lives for good, and need not be walked by every collection.
    gc.freeze()
    if config.enforcement == "observe":
        log.warning("enforcement is 'observe': calls that the policy refuses are recorded, and still run")
    log.info("ready", **addresses, audit=str(config.audit_dir))
