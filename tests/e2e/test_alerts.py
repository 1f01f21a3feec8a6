"""Each alert fires when it should and not otherwise, by `promtool test rules`."""

import subprocess

import pytest
import yaml
from support.deploy_tools import deploy_tool
from support.prometheus import ALERTS, ALERTS_FILE
from support.server import ROOT

TARGET = {"job": "sidewarp", "instance": "a"}
GPU = {"device": "cuda:0"}
ON_GPU = 'device="cuda:0"'
LOOKUPS = f'op="lookup", {ON_GPU}'
REQUESTS = f"sidewarp_requests_total{{{LOOKUPS}}}"
WAITS = f"sidewarp_queue_seconds_sum{{{LOOKUPS}}}"
WAITERS = f"sidewarp_queue_seconds_count{{{LOOKUPS}}}"
START = "sidewarp_start_time_seconds{}"
DEVICE_UP = f'sidewarp_device_up{{{ON_GPU}, backend="cuda"}}'
USED_PAGES = f'sidewarp_kv_pages{{{ON_GPU}, state="used"}}'
FREE_PAGES = f'sidewarp_kv_pages{{{ON_GPU}, state="free"}}'
TABLES = f'sidewarp_memory_bytes{{{ON_GPU}, use="tables"}}'
TABLE_LIMIT = f'sidewarp_memory_limit_bytes{{{ON_GPU}, use="tables"}}'
CALL_MEMORY = f'sidewarp_memory_bytes{{{ON_GPU}, use="calls"}}'


def errors(code):
    return f'sidewarp_errors_total{{op="lookup", device="none", code="{code}"}}'


# A sample a minute, for half an hour. Everything is just short of its alert's threshold.
HEALTHY = {
    "up{}": "1x30",
    START: "100x30",
    DEVICE_UP: "1x30",
    REQUESTS: "0+1000x30",
    errors("INTERNAL"): "0+4x30",
    errors("UNAVAILABLE"): "0+5x30",
    errors("RESOURCE_EXHAUSTED"): "0+9x30",
    errors("DEADLINE_EXCEEDED"): "0+9x30",
    errors("DATA_LOSS"): "0x30",
    WAITS: "0+9x30",
    WAITERS: "0+1000x30",
    USED_PAGES: "89x30",
    FREE_PAGES: "11x30",
    TABLES: "89x30",
    TABLE_LIMIT: "100x30",
    CALL_MEMORY: "50x30",
    f'sidewarp_memory_limit_bytes{{{ON_GPU}, use="calls"}}': "100x30",
}

# How the series differ from the healthy ones, and the alert's labels and summary at the end.
FAULTS = {
    "SidewarpDown": (
        {"up{}": "1x10 0x19", START: "100x10 stale"},
        {},
        "a does not answer scrapes",
    ),
    "SidewarpRestarting": (
        {START: "100x9 200x4 300x4 400x10"},
        {},
        "a has restarted 3 times in 30 minutes",
    ),
    "SidewarpDeviceFailed": (
        {DEVICE_UP: "1x29 0"},
        GPU | {"backend": "cuda"},
        "cuda:0 of a has failed",
    ),
    "SidewarpModelDamaged": (
        {errors("DATA_LOSS"): "0x29 1"},
        {"code": "DATA_LOSS"},
        "A model of a is damaged on its disk",
    ),
    "SidewarpCallsFailing": ({errors("INTERNAL"): "0+6x30"}, {}, "a fails 1.1% of its calls"),
    "SidewarpCallsRefused": (
        {errors("RESOURCE_EXHAUSTED"): "0+11x30"},
        {},
        "a refuses 1.1% of its calls",
    ),
    "SidewarpDeadlinesMissed": (
        {errors("DEADLINE_EXCEEDED"): "0+11x30"},
        {},
        "1.1% of the calls to a time out in its queue",
    ),
    "SidewarpQueueWaitHigh": ({WAITS: "0+11x30"}, GPU, "Calls wait 11ms for cuda:0 of a"),
    "SidewarpKvPagesLow": (
        {USED_PAGES: "91x30", FREE_PAGES: "9x30"},
        GPU,
        "91% of the KV pages on cuda:0 of a are in use",
    ),
    "SidewarpTableMemoryLow": (
        {TABLES: "91x30"},
        GPU | {"use": "tables"},
        "Tables take 91% of their memory on cuda:0 of a",
    ),
}

HARMLESS = {
    "a healthy server": {},
    "an idle server": {series: "0x30" for series, values in HEALTHY.items() if "+" in values},
    "one restart": {
        "up{}": "1x14 0 1x14",
        START: "100x14 stale 200x14",
        REQUESTS: "0+1000x14 stale 0+1000x14",
    },
    "a dead target that is no Sidewarp": dict.fromkeys(HEALTHY, "_") | {"up{}": "0x30"},
    "the callers' own mistakes": {
        errors(code): "0+300x30" for code in ("INVALID_ARGUMENT", "NOT_FOUND", "CANCELLED")
    },
    "a minute of overload": {
        errors("RESOURCE_EXHAUSTED"): "0x14 500x15",
        errors("DEADLINE_EXCEEDED"): "0x14 500x15",
        errors("UNAVAILABLE"): "0x14 500x15",
        WAITS: "0x14 900x15",
        USED_PAGES: "89x14 100 89x14",
        FREE_PAGES: "11x14 0 11x14",
    },
    "two versions of a model for ten minutes": {TABLES: "50x9 100x9 50x10"},
    "full memory for calls": {CALL_MEMORY: "100x30"},
    "no memory for tables or caches": dict.fromkeys(
        [TABLES, TABLE_LIMIT, USED_PAGES, FREE_PAGES], "0x30"
    ),
}


def run_promtool(folder, changes, **checks):
    """Server "a" has the changes, and "b" beside it stays healthy."""
    series = [
        {"series": name.replace("{", f'{{job="sidewarp", instance="{server}", '), "values": values}
        for server, own in (("a", HEALTHY | changes), ("b", HEALTHY))
        for name, values in own.items()
    ]
    test = {"interval": "1m", "input_series": series, **checks}
    path = folder / "test.yaml"
    path.write_text(yaml.safe_dump({"rule_files": [str(ALERTS_FILE)], "tests": [test]}))
    done = subprocess.run(
        [deploy_tool("promtool"), "test", "rules", path], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def how_many_ever_fired(count):
    expression = 'count(count_over_time(ALERTS{alertstate="firing"}[1h])) or vector(0)'
    return [{"expr": expression, "eval_time": "30m", "exp_samples": [{"value": count}]}]


@pytest.mark.parametrize("name", ALERTS)
def test_a_fault_fires_its_alert_and_no_other(tmp_path, name):
    changes, labels, summary = FAULTS[name]
    alert = {
        "exp_labels": TARGET | labels | ALERTS[name]["labels"],
        "exp_annotations": ALERTS[name]["annotations"] | {"summary": summary},
    }
    run_promtool(
        tmp_path,
        changes,
        alert_rule_test=[{"alertname": name, "eval_time": "30m", "exp_alerts": [alert]}],
        promql_expr_test=how_many_ever_fired(1),
    )


@pytest.mark.parametrize("case", HARMLESS)
def test_what_is_harmless_fires_nothing(tmp_path, case):
    run_promtool(tmp_path, HARMLESS[case], promql_expr_test=how_many_ever_fired(0))


def test_the_manual_lists_every_alert():
    manual = (ROOT / "docs/metrics.md").read_text()
    assert [name for name in ALERTS if f"`{name}`" not in manual] == []
