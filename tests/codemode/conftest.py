import uuid

import pytest

from tests.codemode.desk import CONTRACTS, ENV, ODD_UPSTREAMS, RULES, TOOLS, Coder, config_for
from tests.e2e.harness import Tollhouse
from tests.gate.upstream import Upstream


@pytest.fixture(scope="package")
def upstream():
    with Upstream(TOOLS) as running:
        yield running


@pytest.fixture(scope="package")
def tollhouse(upstream, tmp_path_factory):
    config = config_for(upstream, ("desk", *ODD_UPSTREAMS))
    with Tollhouse(tmp_path_factory.mktemp("code"), config, CONTRACTS, RULES, env=ENV) as running:
        yield running
    written = "".join(file.read_text() for file in running.audit.glob("*.jsonl")) + running.log
    assert [name for name, value in ENV.items() if value in written] == []


@pytest.fixture
def agent(tollhouse):
    return Coder(tollhouse.url, ENV["AGENT_TOKEN"])


@pytest.fixture
def other_agent(tollhouse):
    return Coder(tollhouse.url, ENV["OTHER_TOKEN"])


@pytest.fixture
def tag():
    return f"tag-{uuid.uuid4().hex[:12]}x"
