import sys
import traceback

import pytest

from tollhouse.config.loading import load_config
from tollhouse.errors import UsageError
from tollhouse.store import open_store


def config_with(url, folder, monkeypatch):
    monkeypatch.setenv("STORE_URL", url)
    (folder / "tollhouse.yaml").write_text("store:\n  url: ${STORE_URL}\n")
    return load_config(folder / "tollhouse.yaml")


@pytest.mark.parametrize(
    "url",
    [
        "mysql://ann:hidden@127.0.0.1:9/db",
        "host=127.0.0.1 port=9 password=hidden",
        "postgresql://ann:is@hidden@127.0.0.1:9/db",
        "postgresql://ann:hidden/too@127.0.0.1:9/db",
        "postgresql://ann:hidden too@127.0.0.1:9/db",
        "postgresql://ann:%hidden@127.0.0.1:9/db",
        "postgresql://ann:hidden%ff@127.0.0.1:9/db",
        "postgresql://ann:hidden@[::1/db",
        "postgresql://127.0.0.1:9/db?password=is&hidden",
        "",
    ],
)
async def test_a_wrong_url_is_refused_without_showing_its_password(url, tmp_path, monkeypatch):
    with pytest.raises(UsageError, match=r"store\.url") as refusal:
        await open_store(config_with(url, tmp_path, monkeypatch))
    assert "hidden" not in "".join(traceback.format_exception(refusal.value))


async def test_a_missing_driver_is_named(tmp_path, monkeypatch):
    config = config_with("postgres://ann:hidden@127.0.0.1:9/db", tmp_path, monkeypatch)
    assert "hidden" not in repr(config)
    monkeypatch.delitem(sys.modules, "tollhouse.store.postgres")
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(UsageError, match="the extra 'postgres'"):
        await open_store(config)
