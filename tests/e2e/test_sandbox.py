"""Sandboxed tools and servers, through the real command and the official client."""

import asyncio
import base64
import re
import subprocess
import sys

import git
import mcp
import pytest

from tests.conftest import ROOT
from tests.e2e.harness import SERVERS, Tollhouse, facts_of
from tests.executors.support import eventually, website
from tests.node.programs import npm_program

SECRET = "Zdeploy-7Qm2vXk91LpZnRt7"
OPEN = {"transport": "sandboxed_exec", "approval": "none"}
PAGES = {}
SQL = "import sqlite3, sys; print(sqlite3.connect(':memory:').execute(sys.argv[1]).fetchall())"


@pytest.fixture(scope="module")
def site():
    with website(PAGES) as server:
        yield server


@pytest.fixture(scope="module")
def tollhouse(tmp_path_factory, site):
    query = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
    capabilities = {
        "run_shell": OPEN | {"secrets": "deploy", "limits": {"output_kb": 1}, "timeout_seconds": 2},
        "run_python": OPEN | {"network": [f"localhost:{site.port}"]},
        "exec_sql": OPEN
        | {"description": "Query.", "input_schema": query, "argv": ["python3", "-c", SQL, "{query}"]},
    }
    config = {"secrets": {"deploy": {"from": {"env": "DEPLOY"}, "to": {"variable": "DEPLOY_KEY"}}}}
    folder = tmp_path_factory.mktemp("sandbox")
    with Tollhouse(folder, config, {"capabilities": capabilities}, env={"DEPLOY": SECRET}) as running:
        yield running


async def call(tollhouse, tool, **arguments):
    async with mcp.Client(tollhouse.url) as client:
        return await client.call_tool(tool, arguments)


async def test_a_secret_reaches_only_its_run_and_no_part_comes_back(tollhouse):
    result = await call(tollhouse, "run_shell", command="for n in $(seq 200); do echo $DEPLOY_KEY; done")
    assert result.structured_content["stdout"].startswith("[REDACTED]\n")
    assert (result.structured_content["truncated"], facts_of(result)["limit"]) == (True, "output_kb")
    assert "Z" not in result.content[0].text
    other = await call(tollhouse, "run_python", code="import os; print('DEPLOY_KEY' in os.environ)")
    assert other.structured_content["stdout"] == "False\n"
    assert SECRET not in tollhouse.log + str(tollhouse.records())


async def test_connections_are_recorded_under_the_decision(tollhouse, site):
    code = f"from urllib.request import urlopen\nurlopen('http://localhost:{site.port}')\nurlopen('http://127.0.0.1:{site.port}')"
    facts = facts_of(await call(tollhouse, "run_python", code=code))
    [record] = tollhouse.records("outcome", decision_id=facts["decision_id"])
    recorded = {(entry["host"], entry["allowed"]) for entry in record["facts"]["connections"]}
    assert recorded == {("localhost", True), ("127.0.0.1", False)}
    each = tollhouse.records(event="connection", decision_id=facts["decision_id"], tool="run_python")
    assert {(one["connection"]["host"], one["connection"]["allowed"]) for one in each} == recorded


async def test_a_connection_is_on_record_while_its_run_goes_on(tollhouse, site):
    # The run ends only once the test has seen the record, and has put up the page that it waits for.
    code = f"""import time, urllib.request
while urllib.request.urlopen('http://localhost:{site.port}/seen').read() != b'yes': time.sleep(0.1)"""
    before = len(tollhouse.records(event="connection"))
    running = asyncio.create_task(call(tollhouse, "run_python", code=code))
    first, *_ = await eventually(lambda: tollhouse.records(event="connection")[before:])
    assert not tollhouse.records("outcome", decision_id=first["decision_id"])
    PAGES["/seen"] = b"yes"
    facts = facts_of(await running)
    assert (facts["status"], facts["decision_id"]) == ("success", first["decision_id"])


async def test_a_sandboxed_server_s_connections_are_recorded_under_its_name(tmp_path, site):
    code = f"""import contextlib, runpy, sys, urllib.request
for host in 'localhost', '127.0.0.1':
    with contextlib.suppress(OSError): urllib.request.urlopen(f'http://{{host}}:{site.port}')
runpy.run_path(sys.argv.pop(1), run_name='__main__')"""
    command = [sys.executable, "-c", code, str(SERVERS / "puppet.py"), "stdio", "json"]
    upstream = {"command": command, "sandbox": {"network": [f"localhost:{site.port}"]}}
    with Tollhouse(tmp_path, {"upstreams": {"fetcher": upstream}}) as tollhouse:
        async with mcp.Client(tollhouse.url) as client:
            assert (await client.list_tools()).tools
    each = [record["connection"] for record in tollhouse.records(event="connection", upstream="fetcher")]
    assert {(one["host"], one["port"], one["allowed"]) for one in each} == {
        ("localhost", site.port, True),
        ("127.0.0.1", site.port, False),
    }
    assert tollhouse.verify().returncode == 0


async def test_a_timeout_is_a_status(tollhouse):
    facts = facts_of(await call(tollhouse, "run_shell", command="sleep 600"))
    assert (facts["status"], facts["timed_out"], facts["exit_status"]) == ("timeout", True, 137)


async def test_a_contract_s_own_tool(tollhouse):
    result = await call(tollhouse, "exec_sql", query="select '$(id); `id`', 6 * 7")
    assert result.structured_content["stdout"] == "[('$(id); `id`', 42)]\n"
    assert facts_of(await call(tollhouse, "exec_sql", query="--help"))["status"] == "validation_failure"


async def test_a_chart_comes_back_as_an_image(tollhouse):
    png = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
    result = await call(
        tollhouse, "run_python", code=f"import os; os.mkdir('out'); open('out/a.png', 'wb').write({png!r})"
    )
    assert (result.content[1].type, base64.b64decode(result.content[1].data)) == ("image", png)


@pytest.mark.heavy
def test_the_csv_example_prints_what_its_readme_shows():
    example = ROOT / "examples/csv-report"
    ran = subprocess.run([sys.executable, example / "report.py"], capture_output=True, text=True)
    shown = re.search(r"```\n(month,.*?)```", (example / "README.md").read_text(), re.DOTALL)[1]
    assert ran.stdout == shown, ran.stderr


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["bubblewrap", "landlock"])
async def test_real_servers_have_only_their_grants(tmp_path, kind):
    for name in ("repository", "other"):
        git.Repo.init(tmp_path / name)
        (tmp_path / name / "note.txt").write_text(name)
    # Neither server is told to keep to a folder, so each refusal is the sandbox's.
    upstreams = {
        "git": {"command": ["mcp-server-git"], "sandbox": {"write": ["repository"]}},
        "files": {
            "command": [npm_program("mcp-server-filesystem"), "."],
            "sandbox": {"read": ["repository"]},
        },
    }
    config, contracts = {"upstreams": upstreams, "executor": {"kind": kind}}, {"unlisted": "allow"}
    with Tollhouse(tmp_path, config, contracts) as tollhouse:
        async with mcp.Client(tollhouse.url) as client:

            async def works(tool, **arguments):
                result = await client.call_tool(tool, arguments)
                assert facts_of(result)["status"] in ("success", "tool_error"), result
                return not result.is_error

            assert await works("git__git_add", repo_path=f"{tmp_path}/repository", files=["note.txt"])
            assert await works("git__git_commit", repo_path=f"{tmp_path}/repository", message="Add a note")
            assert not await works("git__git_status", repo_path=f"{tmp_path}/other")
            assert await works("files__read_text_file", path=f"{tmp_path}/repository/note.txt")
            assert not await works("files__read_text_file", path=f"{tmp_path}/other/note.txt")
            assert not await works("files__read_text_file", path=f"{tmp_path}/state/admin-token")
            assert not await works("files__write_file", path=f"{tmp_path}/repository/new", content="x")
    assert git.Repo(tmp_path / "repository").head.commit.message.strip() == "Add a note"


@pytest.mark.heavy
async def test_a_server_may_read_the_folder_that_its_command_names(tmp_path):
    git.Repo.init(tmp_path)
    upstream = {
        "command": ["mcp-server-git", "--repository", "."],
        "env": {},
        "sandbox": {"network": "denied"},
    }
    with Tollhouse(tmp_path, {"upstreams": {"git": upstream}}) as tollhouse:
        result = await call(tollhouse, "git_status", repo_path=str(tmp_path))
    assert "tollhouse.yaml" in result.content[0].text
