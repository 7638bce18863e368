"""The rules and the dashboard in docs/deploy."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.needs import need

ROOT = Path(__file__).parents[2]
RULES = ROOT / "docs/deploy/prometheus-rules.yaml"
DASHBOARD = ROOT / "docs/deploy/grafana-dashboard.json"


@pytest.fixture
def promtool(tmp_path):
    program = shutil.which("promtool", path=f"{os.environ['PATH']}:{ROOT}/.engines/bin")
    need(program, "promtool")

    def run(verb, document):
        (file := tmp_path / "input.yaml").write_text(yaml.safe_dump(document))
        result = subprocess.run([program, verb, "rules", file], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    return run


def test_the_rules_and_the_dashboards_queries_are_valid(promtool):
    panels = json.loads(DASHBOARD.read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    rules = [{"record": f"panel:{n}", "expr": query} for n, query in enumerate(queries)]
    groups = yaml.safe_load(RULES.read_text())["groups"]
    promtool("check", {"groups": [*groups, {"name": "dashboard", "rules": rules}]})


def test_an_error_fires_once_it_has_lasted(promtool):
    series = 'stablehand_problem_since_timestamp_seconds{key="github:down",level="error"}'
    fired = {
        "exp_labels": {"key": "github:down", "level": "error", "severity": "critical"},
        "exp_annotations": {
            "summary": "Stablehand reports the error github:down.",
            "description": "Run `stablehand status` for the cause and the next step.",
        },
    }
    test = {
        "input_series": [{"series": series, "values": "1x10"}],
        "alert_rule_test": [
            {"alertname": "StablehandError", "eval_time": "1m", "exp_alerts": []},
            {"alertname": "StablehandError", "eval_time": "3m", "exp_alerts": [fired]},
        ],
    }
    promtool("test", {"rule_files": [str(RULES)], "tests": [test]})


async def test_every_metric_that_they_name_exists(hurried):
    async with hurried.running():
        served = set(
            re.findall(r"(?m)^(?:# TYPE )?(stablehand_\w+)", await hurried.get("/metrics"))
        )
    assert set(re.findall(r"stablehand_\w+", RULES.read_text() + DASHBOARD.read_text())) <= served
