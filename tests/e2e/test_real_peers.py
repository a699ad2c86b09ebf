"""Official clients and servers that we did not write behave through Tollhouse as they do directly."""

import json
import os
import subprocess
from pathlib import Path

import mcp
import pytest

from tests.e2e.feature_tour import STATELESS, Tour, plain
from tests.e2e.harness import FACTS, Tollhouse, http_server
from tests.e2e.peers import ALLOW
from tests.node.programs import PREFIX, npm_program

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")]

NODE = Path(__file__).parent.parent / "node"
SERVERS = ("everything", "files", "git")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "notes.txt").write_text("Grüße\n")
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    return str(folder)


@pytest.fixture(scope="module")
def commands(project):
    return {
        "everything": [npm_program("mcp-server-everything"), "stdio"],
        "files": [npm_program("mcp-server-filesystem"), project],
        "git": ["mcp-server-git", "--repository", project],
    }


@pytest.fixture(scope="module")
def calls(project):
    named = {
        "everything": {
            "get-sum": {"a": 1, "b": 2.5},
            "get-structured-content": {"location": "Chicago"},
            "get-tiny-image": {},
            "get-resource-links": {"count": 2},
            "trigger-sampling-request": {"prompt": "Capital?"},
            "trigger-elicitation-request": {},
        },
        "files": {
            "read_text_file": {"path": f"{project}/notes.txt"},
            "get_file_info": {"path": f"{project}/no"},
        },
        "git": {"git_status": {"repo_path": project}},
    }
    return {server: [{"name": n, "arguments": a} for n, a in each.items()] for server, each in named.items()}


@pytest.fixture(scope="module")
def upstreams(commands):
    return {name: {"command": command} for name, command in commands.items()}


@pytest.fixture(scope="module")
def tollhouse(upstreams, tmp_path_factory):
    with Tollhouse(tmp_path_factory.mktemp("real"), {"upstreams": upstreams}, ALLOW) as running:
        yield running


def run_json(*command, **env):
    done = subprocess.run(command, capture_output=True, text=True, timeout=100, env=os.environ | env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def typescript(**plan):
    return run_json("node", NODE / "drive.cjs", json.dumps(plan), NODE_PATH=str(PREFIX / "node_modules"))


def bare(result):
    """A result that has passed the gate, without what that added."""
    assert result.pop("_meta")[FACTS]["status"] in ("success", "tool_error")
    return result


@pytest.fixture(scope="module")
def direct(commands, calls):
    return {name: typescript(sdk=1, command=commands[name], calls=calls[name]) for name in SERVERS}


@pytest.mark.parametrize("sdk", [1, 2])
@pytest.mark.parametrize("server", SERVERS)
def test_the_typescript_clients(tollhouse, calls, direct, server, sdk):
    seen = typescript(sdk=sdk, url=f"{tollhouse.url}/{server}", calls=calls[server])
    assert seen["tools"] == direct[server]["tools"] or seen["version"] == STATELESS
    assert [tool["name"] for tool in seen["tools"]] == [tool["name"] for tool in direct[server]["tools"]]
    assert [bare(result) for result in seen["results"]] == direct[server]["results"]


@pytest.mark.parametrize(("sdk", "inbound"), [(1, "stdio"), (2, "stdio"), (2, "http")])
def test_the_typescript_clients_on_the_merged_view(
    tollhouse, upstreams, calls, direct, tmp_path, sdk, inbound
):
    every = [call | {"name": f"{server}__{call['name']}"} for server in SERVERS for call in calls[server]]
    command = Tollhouse(tmp_path, {"upstreams": upstreams}, ALLOW).stdio_command
    seen = typescript(
        sdk=sdk, calls=every, **({"url": tollhouse.url} if inbound == "http" else {"command": command})
    )
    assert (seen.get("version") == STATELESS) == (sdk == 2)
    assert [bare(result) for result in seen["results"]] == [r for s in SERVERS for r in direct[s]["results"]]


@pytest.mark.parametrize(("transport", "path"), [("streamableHttp", "/mcp"), ("sse", "/sse")])
def test_a_typescript_server_on_http(calls, direct, tmp_path, transport, path):
    command = ["node", NODE / "everything_on_loopback.mjs", npm_program("mcp-server-everything"), transport]
    with http_server(command) as base:
        config = {"upstreams": {"everything": {"url": base + path}}, "offer_stateless": True}
        with Tollhouse(tmp_path, config, ALLOW) as tollhouse:
            for sdk in (1, 2):
                seen = typescript(sdk=sdk, url=tollhouse.url, calls=calls["everything"])
                assert [bare(result) for result in seen["results"]] == direct["everything"]["results"]


def test_a_real_task_that_asks_a_question(tollhouse):
    task = {"name": "everything__simulate-research-query", "arguments": {"topic": "tolls", "ambiguous": True}}
    result = typescript(sdk=1, url=tollhouse.url, calls=[], task=task)["task"]
    assert "declined" in result["content"][0]["text"]
    assert result["_meta"][FACTS]["status"] == "success"


@pytest.mark.parametrize("era", ["session", "stateless"])
async def test_the_python_client(tollhouse, calls, direct, era):
    tour = Tour(tollhouse.url, era)
    tour.client.list_roots_callback = None
    async with tour.client as client:
        for server in SERVERS:
            for call, expected in zip(calls[server], direct[server]["results"], strict=True):
                if not call["name"].startswith("trigger-"):
                    got = await tour.call(f"{server}__{call['name']}", call["arguments"])
                    assert got == plain(mcp.types.CallToolResult.model_validate(expected))
        assert "Paris" in await tour.text("everything__trigger-sampling-request", {"prompt": "?"})
        assert (
            (await client.read_resource("demo://resource/dynamic/text/3"))
            .contents[0]
            .text.startswith("Resource 3")
        )
        assert (await client.get_prompt("everything__args-prompt", {"city": "Bern"})).messages


@pytest.mark.parametrize("server", SERVERS)
def test_the_inspector(tollhouse, calls, direct, tmp_path, server):
    def inspect(*arguments):
        command = [npm_program("mcp-inspector"), "--cli", f"{tollhouse.url}/{server}", "--transport", "http"]
        return run_json(*command, "--method", *arguments, HOME=str(tmp_path))

    call = calls[server][0]
    assert call["name"] in [tool["name"] for tool in inspect("tools/list")["tools"]]
    pairs = [f"{key}={value}" for key, value in call["arguments"].items()]
    result = inspect("tools/call", "--tool-name", call["name"], "--tool-arg", *pairs)
    assert bare(result) == direct[server]["results"][0]
