"""What a principal has read stays with it, and holds a write that could carry it outside."""

import time

import mcp
import pytest

from tests.e2e.harness import Tollhouse, facts_of, http_server, python_server, wait_for
from tests.policy.calls import write_folder

pytestmark = pytest.mark.heavy

CONTRACTS = {
    "read_note": {"mode": "read", "trust": "trusted", "labels": ["private_data"]},
    "get_page": {"mode": "read"},
    "send_mail": {"mode": "write", "trust": "trusted"},
    "get_news": {"mode": "write", "trust": "trusted", "network": "internal_only"},
}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    (edits := folder / "edits.json").write_text("{}")
    with http_server(python_server("notebook.py", edits)) as url:
        config = {
            "upstreams": {"notes": {"url": f"{url}/mcp"}},
            "approvals": {"hold_seconds": 0},
            "policy": {"poll_seconds": 0.1},
        }
        with Tollhouse(folder, config, {"capabilities": CONTRACTS}) as tollhouse:
            yield tollhouse


@pytest.fixture
def tollhouse(running):
    running.admin_request("DELETE", "/v1/labels/local-agent")
    assert labels(running) == set()
    return running


def labels(tollhouse):
    return {row["label"] for row in tollhouse.admin_request("GET", "/v1/labels").json()["labels"]}


async def call(tollhouse, tool, era="legacy", **arguments):
    """Each on a connection of its own."""
    async with mcp.Client(tollhouse.url, mode=era) as client:
        return facts_of(await client.call_tool(tool, arguments))


@pytest.mark.parametrize("read", ["read_note", "get_page"])
async def test_one_label_alone_holds_nothing(tollhouse, read):
    await call(tollhouse, read)
    assert (await call(tollhouse, "send_mail"))["status"] == "success"


async def test_both_labels_hold_an_outward_write_across_reconnects_and_a_restart(tollhouse):
    await call(tollhouse, "read_note")
    await call(tollhouse, "get_page", "2026-07-28")
    held = await call(tollhouse, "send_mail", text="one")
    assert held["status"] == "approval_required"
    assert "both private data and untrusted input" in " ".join(held["reasons"])
    assert (await call(tollhouse, "get_page"))["status"] == "success"
    assert (await call(tollhouse, "get_news"))["status"] == "success"

    tollhouse.stop()
    tollhouse.start()
    held = await call(tollhouse, "send_mail", "2026-07-28", text="two")
    assert held["status"] == "approval_required"
    assert tollhouse.answer(held["approval_id"]).status_code == 200
    assert (await call(tollhouse, "send_mail", text="two"))["status"] == "success"
    assert (await call(tollhouse, "send_mail", text="three"))["status"] == "approval_required"


async def test_labels_expire(tollhouse):
    write_folder(tollhouse.policy, {"capabilities": CONTRACTS, "label_seconds": 2}, None)
    wait_for(lambda: tollhouse.events("a policy was loaded"), "the reload")
    started = time.monotonic()
    await call(tollhouse, "get_page")
    await call(tollhouse, "read_note")
    wait_for(lambda: not labels(tollhouse), "the labels to expire")
    assert time.monotonic() - started >= 2
    assert (await call(tollhouse, "send_mail", text="later"))["status"] == "success"
