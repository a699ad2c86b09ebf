"""Clients that share a process, or a principal's streams, hear only what is theirs."""

import asyncio
import json

import pytest
import yaml

from tests.e2e.peers import META, eventually, line, text_in
from tests.e2e.shared_puppets import ADDRESS, SECRET

QUESTION = line("elicitation/create", {"message": "Sure?"}, id="q")
LOG = "notifications/message"
UPDATED = "notifications/resources/updated"


async def process_of(peer):
    async with peer:
        return json.loads(text_in(await peer.call("get_heard")))["pid"]


async def is_waiting(peer, key):
    return any(
        each["params"]["arguments"].get("until") == key for each in await peer.upstream_heard("tools/call")
    )


async def test_who_shares_a_process(puppets):
    ada = await process_of(puppets.peer("local"))
    assert await process_of(puppets.peer("local")) == ada
    assert await process_of(puppets.peer("local", who="bob")) != ada
    assert await process_of(puppets.peer("local", roots={})) != ada
    assert await process_of(puppets.peer("common")) == await process_of(puppets.peer("common", who="bob"))


async def test_a_question_is_never_guessed_between_clients(puppets):
    async with puppets.peer("common") as ada, puppets.peer("common", who="bob") as bob:
        ada.background(ada.call("wait", {"until": "guess"}))
        await eventually(lambda: is_waiting(bob, "guess"))
        answer = json.loads(text_in(await bob.call("say", {"before": [QUESTION], "await_answer": True})))
        assert "which of several" in answer["error"]["message"]
        await bob.call("release", {"key": "guess"})
        assert ada.heard("elicitation/create") == bob.heard("elicitation/create") == []


async def test_a_log_line_is_masked_for_every_call_that_it_may_belong_to(puppets):
    private = line(LOG, {"level": "info", "data": ADDRESS})
    async with puppets.peer("local") as peer:
        masked = peer.background(peer.call("say_private", {"until": "masked", "after": [private]}))
        await eventually(lambda: is_waiting(peer, "masked"))
        later = peer.background(peer.call("wait", {"until": "later"}))
        await eventually(lambda: is_waiting(peer, "later"))
        await peer.call("release", {"key": "masked"})
        await masked
        await peer.call("release", {"key": "later"})
        await later
        assert [ADDRESS in each["data"] for each in peer.heard(LOG)] == [False]


async def test_a_stateless_cancellation_over_http_ends_no_call_of_another_client(puppets):
    async with puppets.peer("web-new", "stateless") as one, puppets.peer("web-new", "stateless") as other:
        running = one.background(one.ask("tools/call", {"name": "wait", "arguments": {"until": "same"}}, 5))
        await eventually(lambda: is_waiting(other, "same"))
        await other.tell(method="notifications/cancelled", params={"requestId": 5})
        await other.call("release", {"key": "same"})
        assert text_in(await asyncio.wait_for(running, 20)) == "web-new"


async def test_each_client_keeps_its_own_log_level(puppets):
    lines = [line(LOG, {"level": level, "data": level}) for level in ("debug", "error")]
    async with puppets.peer("local") as chatty, puppets.peer("local") as quiet:
        await chatty.ask("logging/setLevel", {"level": "debug"})
        await quiet.ask("logging/setLevel", {"level": "error"})
        assert (await quiet.upstream_heard("logging/setLevel"))[-1]["params"]["level"] == "debug"
        for peer, levels in ((chatty, ["debug", "error"]), (quiet, ["error"])):
            await peer.call("say", {"before": lines})
            assert [each["level"] for each in peer.heard(LOG)] == levels


async def test_subscriptions_are_each_clients_own_and_end_with_it(puppets):
    updates = [line(UPDATED, {"uri": uri}) for uri in ("doc://a", "doc://ab", "doc://b")]
    async with puppets.peer("common", who="bob") as bob:
        async with puppets.peer("common") as ada:
            for peer, uris in ((ada, ["doc://a", "doc://b"]), (bob, ["doc://b"])):
                await peer.listen()
                for uri in uris:
                    await peer.ask("resources/subscribe", {"uri": uri})
            await ada.call("say", {"announce": updates})
            for peer, uris in ((ada, ["doc://a", "doc://b"]), (bob, ["doc://b"])):
                await peer.first(lambda each: each.get("params") == {"uri": "doc://b"})
                assert [each["uri"] for each in peer.heard(UPDATED)] == uris
        ended = await eventually(lambda: bob.upstream_heard("resources/unsubscribe"))
        assert [each["params"]["uri"] for each in ended] == ["doc://a"]


async def test_a_subscription_comes_back_by_itself_when_the_upstream_forgets_the_session(puppets):
    async with puppets.peer("web") as peer:
        await peer.listen()
        await peer.ask("resources/subscribe", {"uri": "doc://kept"})
        async with puppets.peer("web") as other:
            await other.call("forget")

            async def subscribed_twice():
                return len(await other.upstream_heard("resources/subscribe")) == 2

            await eventually(subscribed_twice)
            await other.call("say", {"announce": [line(UPDATED, {"uri": "doc://kept"})]})
            await peer.hear(UPDATED)


async def test_our_stream_resumes_scrubbed_and_for_its_own_session_only(puppets):
    step = line("notifications/progress", {"progressToken": "$TOKEN", "progress": 1})
    late = line(LOG, {"level": "info", "data": f"{SECRET} {ADDRESS}"})
    result = {"content": [{"type": "text", "text": f"end {SECRET} {ADDRESS}"}]}
    arguments = {"before": [step], "until": "resume", "after": [late], "result": result}
    async with puppets.peer("web") as peer, puppets.peer("web") as other:
        call = peer.background(peer.call("say_private", arguments, _meta={"progressToken": 1}))
        await peer.hear("notifications/progress")
        call.cancel()
        await other.call("release", {"key": "resume"})
        assert (await other.open_stream(peer.last_event_id)).status == 400
        peer.received.clear()
        await (await peer.listen(peer.last_event_id))
        assert [each.get("method") for each in peer.received] == [LOG, None]
        assert text_in(peer.received[-1]).startswith("end ")
        assert SECRET not in str(peer.received)
        assert ADDRESS not in str(peer.received)


async def test_the_sessions_own_stream_resumes_without_loss_or_repeats(puppets):
    async def announce(number):
        await peer.call("say", {"announce": [line(UPDATED, {"uri": number})]})

    async with puppets.peer("local", roots={}) as peer:
        listening = await peer.listen()
        await announce("1")
        await peer.hear(UPDATED)
        listening.cancel()
        await announce("2")
        await peer.listen(peer.last_event_id)
        await announce("3")
        await peer.first(lambda each: each.get("params") == {"uri": "3"})
        assert [each["uri"] for each in peer.heard(UPDATED)] == ["1", "2", "3"]


async def test_the_clients_token_does_not_travel_upstream(puppets):
    async with puppets.peer("web") as peer:
        assert "authorization" not in (await peer.upstream_heard("initialize"))[-1]["headers"]


async def test_progress_on_a_question_goes_to_its_asker_alone(puppets):
    question = line("sampling/createMessage", {"_meta": {"progressToken": "theirs"}}, id=1)
    async with puppets.peer(sampling={}) as peer:
        call = peer.background(peer.call("web__say", {"before": [question], "await_answer": True}))
        asked = await peer.hear("sampling/createMessage")
        await peer.tell(method="notifications/progress", params=asked["params"]["_meta"] | {"progress": 1})
        await peer.tell(id=asked["id"], result={})
        await call
        [progress] = await peer.upstream_heard("notifications/progress", "web__")
        assert progress["params"] == {"progressToken": "theirs", "progress": 1}
        assert await peer.upstream_heard("notifications/progress", "local__") == []


@pytest.mark.parametrize("upstream", ["web-new", "local-new"])
async def test_a_subscription_that_the_server_ends_ends_under_its_own_id(puppets, upstream):
    async with puppets.peer(upstream, "stateless", "bob") as peer:
        await peer.subscribe(toolsListChanged=True)
        await peer.call("release", {"key": "subscriptions"})
        assert (await asyncio.wait_for(peer.subscription, 30))["result"]["_meta"] == {
            META + "subscriptionId": "sub"
        }


async def test_a_resource_is_never_for_a_shared_cache(puppets):
    async with puppets.peer("web-new", "stateless") as peer:
        result = (await peer.ask("resources/read", {"uri": "doc://all"}))["result"]
        assert (result["cacheScope"], result["ttlMs"]) == ("private", 5)


@pytest.mark.parametrize("upstream", [None, "web-new", "local"])
async def test_a_subscription_hears_of_a_new_policy(puppets, upstream):
    async with puppets.peer(upstream, "stateless") as peer:
        await peer.subscribe(toolsListChanged=True)
        with (puppets.policy / "capabilities.yaml").open("r+") as file:
            contracts = yaml.safe_load(file)
            contracts["capabilities"][f"new_for_{upstream}"] = {"mode": "read"}
            file.seek(0)
            file.write(yaml.safe_dump(contracts))
        news = await peer.hear("notifications/tools/list_changed")
        assert news["params"]["_meta"] == {META + "subscriptionId": "sub"}


# Bridges between the eras.


async def test_a_question_waits_for_the_same_call_of_the_same_principal(puppets):
    arguments = {"before": [QUESTION], "await_answer": True}
    async with (
        puppets.peer("web", "stateless", elicitation={}) as ada,
        puppets.peer("web", "stateless", "bob", elicitation={}) as bob,
    ):
        asked = (await ada.call("say", arguments))["result"]
        [key] = asked["inputRequests"]
        going_on = {"requestState": asked["requestState"], "inputResponses": {key: {"action": "decline"}}}
        for peer, changed in ((bob, arguments), (ada, arguments | {"more": 1})):
            assert (await peer.call("say", changed, **going_on))["error"]["code"] == -32602
        assert json.loads(text_in(await ada.call("say", arguments, **going_on)))["result"] == {
            "action": "decline"
        }
        assert (await ada.call("say", arguments, **going_on))["error"]["code"] == -32602


async def test_a_question_that_a_stateless_client_cannot_answer_is_declined(puppets):
    async with puppets.peer("web", "stateless") as peer:
        assert "error" in json.loads(
            text_in(await peer.call("say", {"before": [QUESTION], "await_answer": True}))
        )


async def test_discovery_of_a_server_of_sessions_says_what_to_do(puppets):
    async with puppets.peer("web", "stateless") as peer:
        assert "offer_stateless" in (await peer.ask("server/discover"))["error"]["message"]


async def test_a_bridged_question_is_of_the_clients_era_and_is_withdrawn_with_its_call(puppets):
    ask = {
        "method": "elicitation/create",
        "params": {"mode": "url", "url": "https://example.com", "message": ""},
    }
    async with puppets.peer("web-new", elicitation={"url": {}}) as peer:
        await peer.listen()
        peer.background(peer.ask("tools/call", {"name": "say", "arguments": {"ask": ask}}, "call"))
        question = await peer.hear("elicitation/create")
        assert question["params"]["elicitationId"]
        await peer.tell(method="notifications/cancelled", params={"requestId": "call"})
        assert (await peer.hear("notifications/cancelled"))["params"]["requestId"] == question["id"]


@pytest.mark.parametrize("era", ["session", "stateless"])
async def test_only_the_stateless_era_is_given_structured_content_that_is_no_object(puppets, era):
    async with puppets.peer("web-new", era) as peer:
        tools = {tool["name"]: tool for tool in (await peer.ask("tools/list"))["result"]["tools"]}
        result = (await peer.call("get_rows", {"result": {"content": [], "structuredContent": [1]}}))[
            "result"
        ]
        assert "outputSchema" in tools["get_count"]
        assert ("outputSchema" in tools["get_rows"]) == ("structuredContent" in result) == peer.stateless
