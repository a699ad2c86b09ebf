"""From the `policy` section of the config to a running engine."""

import asyncio
from pathlib import Path

from tollhouse.config.models import PolicyConfig
from tollhouse.policy.engine import Policy


async def open_policy(config: PolicyConfig, cache_dir: Path) -> Policy:
    """Raises UsageError for a wrong folder, contract, Rego file or bundle. A server need not be up yet."""
    # Each engine's libraries cost start-up time and memory, so only the one in use is imported.
    if config.url is not None:
        from tollhouse.policy.server import ServerEngine

        return await ServerEngine.open(config.url, config.path)

    from tollhouse.policy.build import load_policy
    from tollhouse.policy.cache import Cache
    from tollhouse.policy.embedded import EmbeddedEngine

    cache = Cache(cache_dir)
    return await EmbeddedEngine.open(await asyncio.to_thread(load_policy, config.path, cache), cache)
