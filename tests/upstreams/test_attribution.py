import asyncio

from tollhouse.upstreams import Exchange, attribution, decline
from tollhouse.upstreams.attribution import Attribution, Pending
from tollhouse.wire import messages

QUESTION = messages.request(1, "elicitation/create", {})


def call_of(subject):
    exchange = Exchange(sink=object(), owner=object(), subject=subject)
    return Pending(
        messages.request(1, "tools/call", {}), exchange, asyncio.get_running_loop().create_future()
    )


async def test_what_may_be_about_a_cancelled_call_reaches_no_other_principal(monkeypatch):
    monkeypatch.setattr(attribution, "_AFTERMATH_SECONDS", 3600)
    calls = Attribution()
    calls.cancelled(call_of("ada"))
    calls.pending[2] = own = call_of("ada")
    assert calls.likely_sink(QUESTION) is own.exchange.sink
    calls.pending[2] = other = call_of("bob")
    assert calls.likely_sink(QUESTION) is decline
    monkeypatch.setattr(attribution, "_AFTERMATH_SECONDS", -1)
    assert calls.likely_sink(QUESTION) is other.exchange.sink
