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
    assert running.leaked(ENV) == []


@pytest.fixture
def agent(tollhouse):
    return Coder(tollhouse.url, ENV["AGENT_TOKEN"])


@pytest.fixture
def other_agent(tollhouse):
    return Coder(tollhouse.url, ENV["OTHER_TOKEN"])
