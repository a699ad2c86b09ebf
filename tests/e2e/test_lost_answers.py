"""An upstream that refuses the answer to its question has still been sent the write."""

import pytest

from tests.e2e.harness import Tollhouse, facts_of, http_server, python_server
from tests.e2e.peers import HttpPeer, line

CONTRACTS = {"capabilities": {"say": {"mode": "write", "retry": {"attempts": 3}}, "*": {"mode": "read"}}}
QUESTION = line("roots/list", id="q")


@pytest.fixture(scope="module")
def tollhouse(tmp_path_factory):
    with http_server(python_server("puppet.py", "http")) as base:
        config = {"upstreams": {"a": {"url": f"{base}/deaf"}}}
        with Tollhouse(tmp_path_factory.mktemp("deaf"), config, CONTRACTS) as running:
            yield running


def write(key, **arguments):
    """With a key, so that it would be tried again if it were taken for unsent."""
    arguments |= {"before": [QUESTION], "key": key}
    return {"name": "say", "arguments": arguments, "_meta": {"tollhouse/idempotency_key": key}}


async def times_sent(peer, key):
    return sum(
        each["params"]["arguments"].get("key") == key for each in await peer.upstream_heard("tools/call")
    )


async def test_when_the_client_answers(tollhouse):
    async with HttpPeer(tollhouse.url, "session", {"roots": {}}) as peer:
        call = peer.background(peer.ask("tools/call", write("answered", await_answer=True)))
        await peer.tell(id=(await peer.hear("roots/list"))["id"], result={"roots": []})
        assert (facts_of(await call)["side_effect"], await times_sent(peer, "answered")) == ("confirmed", 1)


async def test_when_tollhouse_declines(tollhouse):
    async with HttpPeer(tollhouse.url, "stateless") as peer:
        reply = await peer.ask("tools/call", write("declined", await_answer=True))
        assert (facts_of(reply)["side_effect"], await times_sent(peer, "declined")) == ("confirmed", 1)


async def test_when_the_call_has_waited_for_a_stateless_client(tollhouse):
    async with HttpPeer(tollhouse.url, "stateless", {"roots": {}}) as peer:
        params = write("parked", await_answer=True)
        asked = (await peer.ask("tools/call", params))["result"]
        answers = {key: {"roots": []} for key in asked["inputRequests"]}
        reply = await peer.ask(
            "tools/call", params | {"requestState": asked["requestState"], "inputResponses": answers}
        )
        assert (facts_of(reply)["status"], facts_of(reply)["side_effect"]) == ("unavailable", "unknown")
        # The key is in doubt, not free.
        assert facts_of(await peer.ask("tools/call", params))["side_effect"] == "unknown"
        assert await times_sent(peer, "parked") == 1
