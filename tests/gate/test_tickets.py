"""Approvals that come after the hold has ended."""

import pytest

from tests.e2e.harness import Tollhouse, cli, facts_of, free_port
from tests.gate.desk import CONTRACTS, ENV, MANAGER, config_for
from tests.gate.upstream import in_background, text_of


@pytest.fixture(scope="module")
def tollhouse(upstream, tmp_path_factory):
    config = config_for(upstream, approvals={"hold_seconds": 0}, admin=f"127.0.0.1:{free_port()}")
    with Tollhouse(tmp_path_factory.mktemp("tickets"), config, CONTRACTS, env=ENV) as running:
        yield running


def test_the_same_call_runs_once(agent, other_agent, upstream, tollhouse, tag):
    response = agent.call("held", tag=tag)
    facts = facts_of(response)
    assert facts["status"] == "approval_required"
    assert facts["approval_id"] in text_of(response)
    tollhouse.answer(facts["approval_id"], token=MANAGER).raise_for_status()
    assert agent.status("held", tag=tag, more=1) == other_agent.status("held", tag=tag) == "approval_required"
    statuses = [call.result() for call in [in_background(agent.status, "held", tag=tag) for _ in range(8)]]
    assert sorted(statuses) == ["approval_required"] * 7 + ["success"]
    assert len(upstream.calls(tag)) == 1


def test_the_command_line_approves(agent, tollhouse, tag):
    id = facts_of(agent.call("held", tag=tag))["approval_id"]
    signed_in = {"TOLLHOUSE_TOKEN": MANAGER}
    assert id in cli("approvals", "list", "-c", tollhouse.file, env=signed_in).stdout
    assert cli("approvals", "approve", id, "-c", tollhouse.file, env=signed_in).returncode == 0
    assert agent.status("held", tag=tag) == "success"


def test_an_approval_covers_one_continuation(agent, tollhouse, tag):
    def call(**more):
        return agent.request("tools/call", name="held", arguments={"ask": True, "tag": tag}, **more)

    tollhouse.answer(facts_of(call())["approval_id"], token=MANAGER)
    assert call()["result"] == {"resultType": "input_required", "requestState": "round-1"}
    assert facts_of(call(requestState="made up"))["status"] == "approval_required"
    assert facts_of(call(requestState="round-1"))["status"] == "success"
    assert facts_of(call(requestState="round-1"))["status"] == "approval_required"


def test_a_repeat_under_its_key_needs_no_second_approval(agent, tollhouse, tag):
    key = {"tollhouse/idempotency_key": tag}
    tollhouse.answer(facts_of(agent.call("held", key, tag=tag))["approval_id"], token=MANAGER)
    assert [text_of(agent.call("held", key, tag=tag)) for _ in range(2)] == ["ran 1"] * 2
