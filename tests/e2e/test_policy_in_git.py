"""docs/getting-started.md from start to finish, with real servers, a real client and real Git."""

import json
import os
import re
import subprocess
from pathlib import Path

import anyio
import mcp
import pytest

from tests.e2e.harness import cli, facts_of, free_port, http_server, python_server, shared_cache

pytestmark = pytest.mark.heavy

GUIDE = (Path(__file__).parents[2] / "docs" / "getting-started.md").read_text()
TOKEN = "correct-horse-battery"


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    command = ["git", "-C", folder, *identity, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def append(file, language):
    """The guide's own example."""
    [block] = re.findall(rf"(?s)```{language}\n(.*?)```", GUIDE)
    file.write_text(file.read_text() + block)


async def test_from_a_clients_config_to_an_enforced_and_explained_rule(tmp_path):
    project, live, review = tmp_path / "project", tmp_path / "live", tmp_path / "review"
    env = {"XDG_STATE_HOME": str(tmp_path / "state"), "XDG_CACHE_HOME": str(tmp_path / "cache")}

    def tollhouse(*arguments, cwd=live, status=0):
        done = cli(*arguments, cwd=cwd, env=env)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def client():
        entry = json.loads((live / "client-snippet.json").read_text())["mcpServers"]["tollhouse"]
        given = {
            name: re.sub(r"\$\{env:(\w+)\}", lambda m: env[m[1]], text) for name, text in entry["env"].items()
        }
        folders = {name: value for name, value in env.items() if name.startswith("XDG_")}
        started = mcp.StdioServerParameters(
            command=entry["command"], args=entry["args"], env=given | folders, cwd="/"
        )
        return mcp.Client(started, mode="legacy")

    async def branch(agent, name):
        arguments = {"repo_path": str(project), "branch_name": name}
        return facts_of(await agent.call_tool("git__git_create_branch", arguments))

    # Each revision is then compiled once.
    for cache in (tmp_path / "state/tollhouse/cache", tmp_path / "cache/tollhouse/policy"):
        cache.parent.mkdir(parents=True)
        cache.symlink_to(shared_cache())
    (project / ".cursor").mkdir(parents=True)
    git(project, "init")
    git(project, "commit", "--allow-empty", "-m", "Start")
    (edits := tmp_path / "edits.json").write_text("{}")
    with http_server(python_server("notebook.py", edits)) as url:
        (project / ".cursor" / "mcp.json").write_text(
            f"""{{"mcpServers": {{
                // Comments and all.
                "git": {{"command": "mcp-server-git", "args": ["--repository", "${{workspaceFolder}}"]}},
                "notes": {{"url": "{url}/mcp", "headers": {{"Authorization": "Bearer {TOKEN}"}}}},
                "down": {{"url": "http://127.0.0.1:{free_port()}/mcp"}},
            }}}}"""
        )

        # Init.
        git(tmp_path, "init", live)
        said = tollhouse("init", "--from", project / ".cursor" / "mcp.json", "--observe", status=1)
        assert "NOTES_TOKEN: the header Authorization of notes" in said
        env["NOTES_TOKEN"] = TOKEN
        assert "upstream git: 12 tools" in tollhouse("check")
        git(live, "add", "tollhouse.yaml", "policy")
        git(live, "commit", "-m", "Add the first policy")
        assert TOKEN not in said + git(live, "log", "-p") + (live / "client-snippet.json").read_text()

        # Observe.
        async with client() as agent:
            assert len((await agent.list_tools()).tools) == 17
            first = [await branch(agent, name) for name in ("agent/one", "hotfix")]
            assert [(each["status"], each["reasons"]) for each in first] == [("success", [])] * 2

            # Edit a rule and test it, in a clone, as for a pull request.
            git(tmp_path, "clone", live, review)
            append(review / "policy" / "rules_test.yaml", "yaml")
            append(review / "policy" / "rules.rego", "rego")
            assert "3 passed on both engines" in tollhouse("policy", "test", "policy", cwd=review)

            # Replay.
            replayed = json.loads(tollhouse("policy", "replay", "policy", "--json", cwd=review))
            assert (replayed["total"], len(replayed["changed"]), replayed["unsure"]) == (2, 1, [])
            assert first[1]["decision_id"] in json.dumps(replayed["changed"])

            # Commit, and reload.
            git(review, "commit", "-am", "Keep agents to their own branches")
            git(live, "pull", "--ff-only", review, "HEAD")
            with anyio.fail_after(60):
                while not (observed := await branch(agent, f"fix-{os.urandom(4).hex()}"))["reasons"]:
                    await anyio.sleep(0.2)
            assert (observed["status"], observed["observed"]) == ("success", "denied")

        # Enforce.
        config = live / "tollhouse.yaml"
        config.write_text(config.read_text().replace("enforcement: observe", "enforcement: enforce"))
        async with client() as agent:
            refused, allowed = await branch(agent, "release"), await branch(agent, "agent/two")
            assert (refused["status"], allowed["status"]) == ("denied", "success")
            assert not (await agent.call_tool("notes__send_mail", {})).is_error
        assert git(project, "branch", "--list", "release", "agent/two").split() == ["agent/two"]

    # Explain.
    revision = tollhouse("policy", "build", "policy", "-o", tmp_path / "bundle.tar.gz", cwd=review).strip()
    story = tollhouse("audit", "explain", refused["decision_id"])
    for part in ("local-agent", "git_create_branch", "Name the branch agent/", revision[:12]):
        assert part in story
