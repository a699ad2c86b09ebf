"""fastmcp's proxy at its best: one client that stays connected, and JSON replies. In its own environment."""

import logging
import sys

import uvicorn
import uvloop
from fastmcp import Client
from fastmcp.server import create_proxy


async def serve(url, port):
    logging.disable(logging.INFO)
    async with Client(url, mode="legacy") as shared:
        app = create_proxy(shared).http_app(json_response=True)
        config = uvicorn.Config(app, port=port, log_level="error", access_log=False, timeout_keep_alive=600)
        await uvicorn.Server(config).serve()


uvloop.run(serve(sys.argv[1], int(sys.argv[2])))
