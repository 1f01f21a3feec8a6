"""What the chart gives to Prometheus, Grafana and the autoscaler."""

import json

import pytest
import yaml
from support.calls import random_qkv
from support.kubernetes.namespace import PATIENCE
from support.prometheus import ALERTS_FILE, DASHBOARD, Prometheus
from support.server import ROOT, wait_until

OPERATOR = "monitoring.coreos.com"


def define_the_operators_kinds(api):
    """With no schema, which is the operator's own."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for kind in ("ServiceMonitor", "PrometheusRule"):
        plural = f"{kind.lower()}s"
        spec = {
            "group": OPERATOR,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        }
        definition = {"metadata": {"name": f"{plural}.{OPERATOR}"}, "spec": spec}
        api.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    api.run("kubectl", "wait", "--for=condition=Established", "customresourcedefinitions", "--all")


def test_the_monitor_finds_the_service_and_the_rules_and_dashboard_arrive_whole(api, namespace):
    define_the_operators_kinds(api)
    parts = {"serviceMonitor": True, "alerts": True, "dashboard": True}
    namespace.install(
        monitoring=parts | {"labels": {"release": "stack"}, "tokenKey": "scrape"},
        tokens={"secret": "tokens"},
    )
    [service] = namespace.list("services")
    [monitor] = namespace.list("servicemonitors", f"apis/{OPERATOR}/v1")
    [rules] = namespace.list("prometheusrules", f"apis/{OPERATOR}/v1")
    [endpoint] = monitor["spec"]["endpoints"]
    selector = monitor["spec"]["selector"]["matchLabels"]
    assert selector.items() <= service["metadata"]["labels"].items()
    assert {port["name"]: port["port"] for port in service["spec"]["ports"]}[
        endpoint["port"]
    ] == 7411
    assert endpoint["authorization"] == {"credentials": {"name": "tokens", "key": "scrape"}}
    assert [each["metadata"]["labels"]["release"] for each in (monitor, rules)] == ["stack"] * 2
    assert rules["spec"] == yaml.safe_load(ALERTS_FILE.read_text())
    [dashboard] = namespace.list("configmaps?labelSelector=grafana_dashboard=1")
    assert json.loads(dashboard["data"]["sidewarp.json"]) == DASHBOARD


def test_the_adapters_rule_gives_the_autoscaler_each_pods_wait(namespace, start_server, tmp_path):
    namespace.install(autoscaling={"enabled": True})
    [scaler] = namespace.list("horizontalpodautoscalers", "apis/autoscaling/v2")
    [rule] = yaml.safe_load((ROOT / "deploy/prometheus-adapter.yaml").read_text())["rules"][
        "custom"
    ]
    assert scaler["spec"]["metrics"][0]["pods"]["metric"]["name"] == rule["name"]["as"]

    # The adapter fills in the labels of pods. Here they are those of a plain scrape.
    query = rule["metricsQuery"].replace("<<.GroupBy>>", "instance")
    query = query.replace("<<.LabelMatchers>>", 'job="sidewarp"')
    slow, idle = start_server("--batch-delay-us", 20_000), start_server()
    with Prometheus(tmp_path, [slow, idle]) as prometheus, slow.connect() as sw:

        def waits():
            return {labels["instance"]: value for labels, value in prometheus.query(query)}

        wait_until(lambda: len(waits()) == 2, PATIENCE)
        timings = [sw.attention(*random_qkv(0), return_timing=True)[1] for _ in range(20)]
        mean = sum(timing.queue_nanos for timing in timings) / len(timings) / 1e6
        assert mean >= 20
        expected = {slow.metrics_address: pytest.approx(mean, rel=0.01), idle.metrics_address: 0}
        wait_until(lambda: waits() == expected, PATIENCE)
