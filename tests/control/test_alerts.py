import re
import subprocess

import pytest
import yaml

from apps.scheduling.actions.evictions import watch_nodes
from tests.support.cluster import CHECKOUT
from tests.support.fakes import fake_node

RULES = CHECKOUT / "deploy/alerts.yml"
# What Prometheus has scraped in two hours, for each alert that is then to fire.
TROUBLE = {
    "CubeWebDown": ('up{job="cubeweb"}', 0),
    "CubeWebSchedulerStalled": ("cubeweb_sweep_timestamp_seconds", 1),
    "CubeWebNodeNotReady": ('cubeweb_node_state{node="a",state="ready"}', 0),
    "CubeWebNodeUnderPressure": ('cubeweb_node_state{node="a",state="disk_pressure"}', 1),
    "CubeWebDrainStuck": ('cubeweb_node_state{node="a",state="draining"}', 1),
    "CubeWebLongWait": ("cubeweb_queue_longest_wait_seconds", 4000),
    "CubeWebUploadsLag": ("cubeweb_held_states", 1),
    "CubeWebWebhookBacklog": ('cubeweb_webhook_deliveries{project="a",state="Pending"}', 2000),
}


def test_the_rules_name_metrics_that_are_served(api):
    fake_node("a")
    watch_nodes()
    served = set(re.findall(r"# TYPE (\w+)", api.get("/metrics").text))
    assert set(re.findall(r"cubeweb_\w+", RULES.read_text())) <= served


@pytest.mark.long
def test_prometheus_fires_each_alert_for_its_trouble_alone(tmp_path):
    assert TROUBLE.keys() == {it["alert"] for it in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]}
    cases = [
        {
            "interval": "1m",
            "input_series": [
                {"series": name, "values": f"{it}x120"}
                for name, it in dict([('up{job="cubeweb"}', 1), series]).items()
            ],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "2h",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}],
                }
            ],
        }
        for alert, series in TROUBLE.items()
    ]
    (tmp_path / "cases.yml").write_text(yaml.dump({"rule_files": [str(RULES)], "tests": cases}))
    result = subprocess.run(
        ["promtool", "test", "rules", tmp_path / "cases.yml"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
