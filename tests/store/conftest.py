import time
from types import SimpleNamespace

import pytest

from tollhouse.config.models import Config
from tollhouse.store import labels, open_store, sqlite


@pytest.fixture
async def store(tmp_path):
    opened = await open_store(Config(state_dir=tmp_path))
    yield opened
    await opened.close()


@pytest.fixture
def clock(monkeypatch):
    """The store's time, which stands still until a test moves `now`."""
    clock = SimpleNamespace(now=1_800_000_000.0, monotonic=time.monotonic)
    clock.time = lambda: clock.now
    monkeypatch.setattr(sqlite, "time", clock)
    monkeypatch.setattr(labels, "time", clock)
    return clock
