import re

import httpx
import yaml

from tests.support.deployment import ROOT, checker, run
from tests.support.queue import Queue
from tests.support.servers import until

RULES = ROOT / "deploy/prometheus/alerts.yml"
CASES = ROOT / "tests/deploy/alert_cases.yml"


def test_the_configuration_is_valid():
    run(checker("promtool"), "check", "config", "deploy/prometheus/prometheus.yml")


def test_each_alert_fires_when_it_should():
    run(checker("promtool"), "test", "rules", CASES)
    alerts = {rule["alert"] for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]}
    assert alerts == set(re.findall(r"alertname: (\w+)", CASES.read_text()))


def test_the_service_gives_the_metrics_that_rules_and_manual_name(service):
    Queue(service.database).add_device()

    def scrape():
        text = httpx.get(f"{service.url}/metrics", timeout=60).text
        return "ttbench_database_up 1" in text and text

    text = until(scrape, "the database to answer")
    run(checker("promtool"), "check", "metrics", input=text)
    given = set(re.findall(r"# TYPE (\w+)", text))
    assert set(re.findall(r"ttbench_\w+", RULES.read_text())) <= given
    section = (ROOT / "docs/deploying.md").read_text().split("## Metrics and alerts")[1]
    assert set(re.findall(r"`(ttbench_\w+)`", section)) == given
