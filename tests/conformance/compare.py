"""Runs the official conformance suite against the SDK's reference server, directly and through Tollhouse.

Exits 1 if a scenario that passes directly fails or gains a warning. Run it with `make conformance`.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

from tests.e2e.harness import Tollhouse, http_server
from tests.node.programs import PREFIX, npm_program

REVISIONS = ("2025-11-25", "2026-07-28")
# Fewer than the revisions' scored scenarios would mean that the suite or the server did not really run.
FEWEST_PASSING = 67


def reference_server():
    """Its folder. It is only in the SDK's source distribution."""
    release = f"mcp-{version('mcp')}"
    downloads = PREFIX.parent / "conformance"
    inside = f"{release}/examples/servers/everything-server"
    if not (downloads / inside).exists():
        download = ["download", "--quiet", "--no-deps", "--no-binary", "mcp", "--dest", downloads]
        subprocess.run([sys.executable, "-m", "pip", *download, release.replace("-", "==")], check=True)
        with tarfile.open(downloads / f"{release}.tar.gz") as archive:
            archive.extractall(
                downloads, [each for each in archive if each.name.startswith(inside)], filter="data"
            )
    return downloads / inside


def checks_at(url, folder):
    """For each revision and scenario, its checks."""
    scenarios = {}
    for revision in REVISIONS:
        results = folder / revision
        results.mkdir(parents=True)
        command = [npm_program("conformance"), "server", "--url", url, "--requirements", revision]
        # Its status also counts the scenarios that the reference server fails by itself.
        subprocess.run([*command, "--output-dir", results], capture_output=True, check=False, timeout=600)
        for file in results.glob("*/checks.json"):
            # Named server-SCENARIO-TIME.
            name = file.parent.name.removeprefix("server-").rsplit("-", 6)[0]
            scenarios[f"{revision} {name}"] = json.loads(file.read_text())
    return scenarios


def troubles(checks, statuses):
    return {each["id"]: each.get("errorMessage", "") for each in checks if each["status"] in statuses}


def losses(direct, relayed):
    for scenario, checks in sorted(direct.items()):
        if troubles(checks, ["FAILURE"]):
            continue
        if scenario not in relayed:
            yield scenario, "it did not run"
        known = troubles(checks, ["WARNING"])
        for check, cause in troubles(relayed.get(scenario, []), ["FAILURE", "WARNING"]).items():
            if check not in known or troubles(relayed[scenario], ["FAILURE"]):
                yield scenario, f"{check}: {cause}"


def main():
    command = [sys.executable, "-m", "mcp_everything_server", "--port"]
    env = os.environ | {"PYTHONPATH": str(reference_server())}
    with tempfile.TemporaryDirectory() as scratch, http_server(command, env=env) as base:
        folder, url = Path(scratch), f"{base}/mcp"
        direct = checks_at(url, folder / "direct")
        contracts = {"capabilities": {}, "unlisted": "allow"}
        with Tollhouse(folder, {"upstreams": {"reference": {"url": url}}}, contracts) as tollhouse:
            relayed = checks_at(tollhouse.url, folder / "relayed")
    passing = sum(not troubles(checks, ["FAILURE"]) for checks in direct.values())
    lost = list(losses(direct, relayed))
    for scenario, cause in lost:
        print(f"lost {scenario}: {cause}")
    print(f"{passing} scenarios pass directly, and {passing - len(dict(lost))} of them through Tollhouse")
    return 1 if lost or passing < FEWEST_PASSING else 0


if __name__ == "__main__":
    sys.exit(main())
