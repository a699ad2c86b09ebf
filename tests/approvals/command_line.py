import asyncio

import pytest
from click.testing import CliRunner

from tollhouse.cli import main


@pytest.fixture
def empty_machine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


async def tollhouse(*arguments, token=None):
    return await asyncio.to_thread(
        CliRunner().invoke, main, arguments, env={"TOLLHOUSE_TOKEN": token}, catch_exceptions=False
    )
