"""A real Prometheus scrapes real servers, and every query that we publish finds its data."""

import contextlib
import itertools
import math
import re
import signal

import numpy as np
import pytest
from support.calls import fails_with, random_qkv
from support.prometheus import ALERTS, DASHBOARD, Prometheus
from support.server import HIP_STAND_IN, ROOT, SmallServer, has_amd_gpu, has_gpu, wait_until

# The CPU has no row cache.
GPU = "cuda:0" if has_gpu() else "hip:0" if has_amd_gpu() or HIP_STAND_IN.exists() else None
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
MANUAL = re.search(r"```promql\n(.*?)```", (ROOT / "docs/metrics.md").read_text(), re.DOTALL)[1]
# Up to its threshold an alert must find data on a healthy server too, or it could never fire.
QUERIES = {
    **{f"{p['title']} {t['refId']}": t["expr"] for p in PANELS for t in p["targets"]},
    **{note["name"]: note["expr"] for note in DASHBOARD["annotations"]["list"]},
    **{name: re.sub(r" ([\d.]+)\s*$", r" bool \1", rule["expr"]) for name, rule in ALERTS.items()},
    **dict(part.removeprefix("# ").split("\n", 1) for part in MANUAL.split("\n\n")),
}
NEEDS_GPU = pytest.mark.skipif(GPU is None, reason="there is no GPU, real or emulated")


def as_grafana_sends(query, instance=".+"):
    query = query.replace("$job", "sidewarp").replace("$instance", instance)
    return re.sub(r"\[(\$__rate_interval|1m)\]", "[5m]", query)


def make_one_call_of_each_kind(sw):
    q, k, v = random_qkv(0, 4, 4)
    sw.attention(q, k, v)
    with sw.kv_cache(layers=1, kv_heads=2, head_dim=64, dtype="bfloat16") as kv:
        kv.attend(0, q[0], k[0], v[0])
    rows = np.ones((8, 16), np.float32)
    sw.put_tables("m", {"t": rows}, in_host_memory=True, cache_rows=4)
    sw.lookup("m", ["t"], ids=[1, 2, 7], lengths=[3])
    with fails_with("NOT_FOUND"):
        sw.lookup("other", ["t"], ids=[1], lengths=[1])


@pytest.fixture(scope="module")
def servers():
    with SmallServer() as first, SmallServer(devices=GPU or "cpu") as second:
        yield first, second


@pytest.fixture(scope="module")
def prometheus(servers, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        prometheus = stack.enter_context(Prometheus(tmp_path_factory.mktemp("tsdb"), servers))

        def wait_for_both(series):
            wait_until(lambda: len(prometheus.query(series)) == 2, 120)

        wait_for_both("sidewarp_start_time_seconds")  # A rate needs a scrape before the calls.
        for server in servers:
            make_one_call_of_each_kind(stack.enter_context(server.connect("shm")))
        wait_for_both('sidewarp_errors_total{code="NOT_FOUND"} > 0')
        yield prometheus


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[NEEDS_GPU] if "row_cache" in query else [])
        for name, query in QUERIES.items()
    ],
)
def test_a_query_returns_data(prometheus, name):
    values = [value for _, value in prometheus.query(as_grafana_sends(QUERIES[name]))]
    assert values
    assert all(map(math.isfinite, values))


def test_headline_figures_are_right(prometheus):
    def shown(name):
        return [value for _, value in prometheus.query(as_grafana_sends(QUERIES[name]))]

    assert shown("Servers up A") == [2]
    assert shown("Failed devices A") == [0]
    assert shown("Failed calls A") == [pytest.approx(1 / 4, rel=0.5)]  # Rates are extrapolated.
    assert set(shown("Requests in a launch A")) == {1}
    assert shown("Open lanes A") == [1, 1]


def test_legends_name_labels_that_tell_the_series_apart(prometheus):
    for target in itertools.chain(*(panel["targets"] for panel in PANELS)):
        names = re.findall(r"\{\{(\w+)\}\}", target["legendFormat"])
        series = prometheus.query(as_grafana_sends(target["expr"]))
        legends = {tuple(labels[name] for name in names) for labels, _ in series}
        assert len(legends) == len(series), target


def test_the_variables_offer_the_servers_and_narrow_every_panel(prometheus, servers):
    offered = {}
    for variable in DASHBOARD["templating"]["list"]:
        if match := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
            selector = {"match[]": as_grafana_sends(match[1])}
            offered[variable["name"]] = set(prometheus.api(f"label/{match[2]}/values", **selector))
    assert offered == {"job": {"sidewarp"}, "instance": {s.metrics_address for s in servers}}
    for target in itertools.chain(*(panel["targets"] for panel in PANELS)):
        assert not prometheus.query(as_grafana_sends(target["expr"], instance="other")), target


def test_panels_have_places_of_their_own():
    cells = [
        (x, y)
        for place in (panel["gridPos"] for panel in DASHBOARD["panels"])
        for x in range(place["x"], place["x"] + place["w"])
        for y in range(place["y"], place["y"] + place["h"])
    ]
    assert len(set(cells)) == len(cells)
    assert max(x for x, _ in cells) < 24
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(DASHBOARD["panels"])


def test_a_killed_server_alone_is_noticed_as_down(prometheus, servers):
    """Last, since it ends a server."""
    rules = prometheus.api("rules")["groups"][0]["rules"]
    assert {rule["name"]: rule["health"] for rule in rules} == dict.fromkeys(ALERTS, "ok")
    servers[0].stop(signal.SIGKILL)

    def down():
        alerts = prometheus.query('ALERTS{alertname="SidewarpDown"}')
        return [labels["instance"] for labels, _ in alerts] == [servers[0].metrics_address]

    wait_until(down, 120)
