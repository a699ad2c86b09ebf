"""examples/code-mode, through `server-filesystem` and `mcp-server-git`, with the SDK's client."""

import json
import re
import subprocess
import sys
from collections import Counter

import pytest

from tests.conftest import ROOT
from tests.e2e.harness import cli
from tests.node.programs import npm_program

pytestmark = pytest.mark.heavy


class Example:
    def __init__(self, folder):
        npm_program("mcp-server-filesystem")
        self.folder, self.audit = folder, folder / "state/audit"
        printed = subprocess.check_output(
            [sys.executable, ROOT / "examples/code-mode/run.py", folder], text=True
        )
        self.printed = dict(line.split(": ", 1) for line in printed.splitlines())
        self.records = [
            json.loads(line)["rec"] for file in self.audit.glob("*.jsonl") for line in file.open()
        ]

    def result(self, name):
        return json.loads(self.printed[name])

    def of_run(self, words):
        """The outcome of the run whose code has these words, and its calls' records in order."""
        [run] = [each["decision_id"] for each in self.records if words in json.dumps(each.get("input"))]
        inner = {each["decision_id"] for each in self.records if each.get("parent") == run}
        [outcome] = [
            each for each in self.records if each["kind"] == "outcome" and each["decision_id"] == run
        ]
        return outcome, [each for each in self.records if each.get("decision_id") in inner]


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return Example(tmp_path_factory.mktemp("example"))


def test_two_tools_are_listed_and_the_rest_are_found(example):
    assert example.printed["tools"] == "search_tools execute_code"
    assert example.printed["found"].startswith("git.gitLog(args: { repo_path: string; ")
    assert cli("audit", "verify", example.audit).returncode == 0


def test_a_log_of_10_mb_becomes_its_ten_commonest_errors_in_under_1_kb(example):
    log = (example.folder / "logs/service.log").read_text()
    counts = Counter(re.sub(r"\d+", "N", each) for each in re.findall(r" ERROR (.*)", log))
    assert len(log) > 10**7
    assert example.result("commonest-errors") == [list(each) for each in counts.most_common(10)]
    assert example.of_run("10 MB")[0]["result_bytes"] < 1000


def test_a_thousand_commits_become_five_authors(example):
    authors = subprocess.check_output(
        ["git", "log", "--format=%an"], cwd=example.folder / "repository", text=True
    )
    counts = Counter(authors.splitlines())
    assert counts.total() == 1000
    assert [tuple(each.values()) for each in example.result("top-authors")] == counts.most_common(5)


def test_three_sources_are_read_in_one_run(example):
    result = example.result("three-sources")
    assert (result["branch"], result["files"]) == ("main", "[FILE] service.log")
    assert "INFO served /orders/0" in result["firstLine"]
    outcomes = [each for each in example.of_run("three calls")[1] if each["kind"] == "outcome"]
    assert [each["facts"]["status"] for each in outcomes] == ["success"] * 3


def test_a_program_catches_a_denied_write_and_goes_on(example):
    result, (outcome, inner) = example.result("denied-write"), example.of_run("for editors")
    assert (result["saved"], "INFO" in result["report"]) == (False, True)
    assert [each["decision_id"] for each in inner if each.get("effect") == "deny"] == [result["decisionId"]]
    assert (outcome["facts"]["status"], outcome["facts"]["writes"]) == ("success", [])
    assert not (example.folder / "logs/report.txt").exists()
