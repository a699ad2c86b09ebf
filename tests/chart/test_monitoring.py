"""The ServiceMonitor, the alert rules and the dashboard."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.chart.helm import render
from tests.conftest import ROOT

CASES = Path(__file__).with_name("alert_cases.yaml")


@pytest.fixture(scope="module")
def rendered():
    return render("monitoring")


@pytest.fixture(scope="module")
def rules(rendered):
    return rendered.one("PrometheusRule")["spec"]["groups"][0]["rules"]


@pytest.fixture(scope="module")
def queries(rendered):
    dashboard = json.loads(rendered.one("ConfigMap", "t-tollhouse-dashboard")["data"]["tollhouse.json"])
    return [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]


def promtool(folder, rules, *arguments):
    (folder / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "all", "rules": rules}]}))
    done = subprocess.run(["promtool", *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_monitor_finds_the_admin_service_and_the_rules_its_job(rendered, rules):
    monitor = rendered.one("ServiceMonitor")["spec"]
    wanted = monitor["selector"]["matchLabels"].items()
    [service] = [each for each in rendered.all("Service") if wanted <= each["metadata"]["labels"].items()]
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    for selector in re.findall(r"\{.*?\}", " ".join(rule["expr"] for rule in rules)):
        assert f'job="{service["metadata"]["name"]}", namespace="default"' in selector


def test_every_metric_is_a_documented_one(rules, queries):
    documented = set(re.findall(r"(?m)^\| `(tollhouse_\w+)`", (ROOT / "docs/observability.md").read_text()))
    used = re.findall(r"tollhouse_\w+", " ".join([*queries, *(rule["expr"] for rule in rules)]))
    assert used
    assert {name.removesuffix("_bucket") for name in used} <= documented


@pytest.mark.heavy
def test_the_dashboards_queries_parse(queries, tmp_path):
    rules = [{"record": f"q{n}", "expr": q.replace("$__rate_interval", "5m")} for n, q in enumerate(queries)]
    promtool(tmp_path, rules, "check", "rules", "rules.yaml")


@pytest.mark.heavy
def test_each_alert_fires_in_its_own_case_and_no_other(rules, tmp_path):
    healthy, cases = (given := yaml.safe_load(CASES.read_text())).pop("healthy"), given
    assert cases.keys() == {rule["alert"] for rule in rules}

    def test(series, firing):
        scope = 'job="t-tollhouse-admin", namespace="default", instance="a", pod="a"'
        named = [(name.replace("{", f"{{{scope}, "), values) for name, values in series.items() if values]
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in named],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing", namespace="default"})',
                    "eval_time": "70m",
                    "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing],
                }
            ],
        }

    tests = [test(healthy, []), *(test(healthy | series, [alert]) for alert, series in cases.items())]
    tests.append(test({}, ["TollhouseDown"]))
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": tests}))
    promtool(tmp_path, rules, "check", "rules", "--lint-fatal", "rules.yaml")
    promtool(tmp_path, rules, "test", "rules", "tests.yaml")
