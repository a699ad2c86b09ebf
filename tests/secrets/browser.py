"""Stands in for the user's browser: `BROWSER="python browser.py USER SECONDS %s"`."""

import sys
import time
from pathlib import Path

import httpx

sys.path.insert(0, str(Path(__file__).parents[2]))

if __name__ == "__main__":
    from tests.identity.provider import sign_in

    user, seconds, address = sys.argv[1:]
    print("a browser's chatter, which is not MCP", flush=True)
    time.sleep(float(seconds))
    httpx.get(sign_in(address, user), trust_env=False, timeout=60)
