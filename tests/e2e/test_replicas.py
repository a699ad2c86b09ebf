"""Two `tollhouse run` replicas that share only PostgreSQL and a session key."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from tests.e2e.console_support import AUTH, CONTRACTS, ENV, Visitor, call, facts, helpdesk, words
from tests.e2e.harness import Tollhouse, wait_for
from tests.store.databases import running_postgres

pytestmark = pytest.mark.heavy

REPEATS = 50
SHARED = CONTRACTS | {
    "capabilities": CONTRACTS["capabilities"]
    | {
        "read_customer": {"mode": "read", "labels": ["private_data"], "rate_limit": "3/hour"},
        "refund": {"mode": "write", "network": "any"},
    }
}
BALANCER = {"host": "console.example.com"}


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(scope="module")
def replicas(tmp_path_factory, postgres):
    with helpdesk() as upstreams, ExitStack() as running:
        config = {
            "upstreams": upstreams,
            "auth": AUTH,
            "store": {"url": postgres.url(postgres.new_database())},
            "console": {"session_key": {"env": "SESSION_KEY"}},
            "approvals": {"hold_seconds": 90},
        }
        yield [
            running.enter_context(Tollhouse(tmp_path_factory.mktemp("replica"), config, SHARED, env=ENV))
            for _ in range(2)
        ]


def runs(replica, name):
    return int(call(replica, "count_runs", {"name": name})["content"][0]["text"])


def pending(replica, token="token-of-maria"):
    return [ticket["id"] for ticket in replica.pending(token)]


def held(replica):
    return float(re.search(r"(?m)^tollhouse_held_calls (\S+)", httpx.get(f"{replica.admin}/metrics").text)[1])


def status(*arguments, **options):
    return facts(call(*arguments, **options))["status"]


def deny_until_done(replica, futures):
    """The repeats that did not get the approval wait on a new ticket."""
    for id in pending(replica):
        replica.answer(id, "deny", "token-of-maria")
    return all(future.done() for future in futures)


def test_a_call_held_on_one_is_approved_on_the_other_and_runs_once(replicas):
    one, other = replicas
    arguments = {"title": "once", "priority": "high"}
    with ThreadPoolExecutor(REPEATS) as threads:
        futures = [threads.submit(status, one, "create_ticket", arguments)]
        [id] = wait_for(lambda: pending(other), "the other replica to see the call")
        futures += [
            threads.submit(status, replicas[n % 2], "create_ticket", arguments) for n in range(REPEATS - 1)
        ]
        wait_for(lambda: sum(map(held, replicas)) == REPEATS, "every repeat to be held")
        maria = Visitor(other.admin).sign_in("token-of-maria")
        assert '<dd class="string"><span>once</span>' in maria.get("/").text
        assert runs(one, "once") == 0
        assert maria.post(f"/approvals/{id}", decision="approve").status_code == 200
        wait_for(lambda: deny_until_done(one, futures), "every repeat to end")
    assert Counter(future.result() for future in futures) == {"success": 1, "denied": REPEATS - 1}
    assert runs(other, "once") == 1
    assert sum(len(each.records("approval", approval_id=id, event="used")) for each in replicas) == 1
    assert [each.verify().returncode for each in replicas] == [0, 0]


def test_an_idempotency_key_is_shared(replicas):
    arguments, meta = {"order": "A-1", "amount": 5}, {"tollhouse/idempotency_key": "refund-1"}
    with ThreadPoolExecutor(10) as threads:
        results = list(threads.map(lambda each: call(each, "refund", arguments, meta=meta), replicas * 5))
    assert {result["content"][0]["text"] for result in results} == {"Refunded 5.00 on order A-1."}
    assert runs(replicas[0], "A-1") == 1


def test_a_rate_limit_is_shared(replicas):
    statuses = [status(each, "read_customer", {"name": "Ann"}, who="dev") for each in replicas * 2]
    assert statuses == ["success"] * 3 + ["rate_limited"]


def test_what_was_read_on_one_holds_a_write_on_the_other(replicas):
    one, other = replicas
    arguments = {"order": "B-1", "amount": 5}
    assert status(other, "refund", arguments, who="support-agent") == "success"
    assert status(one, "read_customer", {"name": "Ann"}, who="support-agent") == "success"
    with ThreadPoolExecutor() as threads:
        write = threads.submit(status, other, "refund", arguments, who="support-agent")
        [id] = wait_for(lambda: pending(one, "token-of-otto"), "the write to be held")
        one.answer(id, "deny", "token-of-otto")
    assert (write.result(), runs(one, "B-1")) == ("denied", 1)


def test_a_session_is_good_on_both_and_one_with_another_key_says_so(replicas, tmp_path):
    one, other = replicas
    signed_in = httpx.post(f"{one.admin}/sign-in", data={"token": "token-of-vic"}, headers=BALANCER)
    headers = BALANCER | {"cookie": signed_in.headers["set-cookie"].partition(";")[0]}
    assert "on every replica" in words(httpx.get(f"{other.admin}/status", headers=headers, timeout=60))
    with Tollhouse(tmp_path, one.config | {"console": {}}, SHARED, env=ENV) as apart:
        assert "made by another replica" in httpx.get(apart.admin, headers=headers, timeout=60).text
        assert "on this replica alone" in Visitor(apart.admin).sign_in("token-of-vic").get("/status").text


def test_with_the_store_down_calls_that_need_it_are_refused_and_reads_go_on(replicas, postgres):
    vic = Visitor(replicas[0].admin).sign_in("token-of-vic")
    keyed = {"meta": {"tollhouse/idempotency_key": "refund-2"}}
    with postgres.stopped():
        for each in replicas:
            assert status(each, "search_docs", {"query": "vpn"}) == "success"
            assert status(each, "create_ticket", {"title": "down", "priority": "high"}) == "unavailable"
            assert status(each, "read_customer", {"name": "Ann"}) == "unavailable"
            assert status(each, "refund", {"order": "down", "amount": 5}, **keyed) == "unavailable"
            assert httpx.get(f"{each.admin}/readyz").status_code == 200
        assert [vic.get(path).status_code for path in ("/", "/decisions")] == [503, 200]
        assert "State down" in words(vic.get("/status"))
    assert runs(replicas[0], "down") == 0
    for each in replicas:
        arguments = {"order": "down", "amount": 5}
        wait_for(
            lambda e=each, a=arguments: status(e, "refund", a, **keyed) == "success", "the store to be back"
        )
    assert runs(replicas[0], "down") == 1
