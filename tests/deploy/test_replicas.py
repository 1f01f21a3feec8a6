"""The chart's Deployment, called by its Service's name."""

import time

import numpy as np
import pytest
import sidewarp
from support import reference
from support.calls import assert_same_bits, random_array, random_qkv, read_rows, run_together
from support.kubernetes.control_plane import ApiError
from support.kubernetes.namespace import PATIENCE
from support.kubernetes.release import scrape
from support.server import wait_until

ITEMS = random_array(np.random.default_rng(0), (100, 16))


@pytest.fixture
def models(namespace, kubelet):
    """The values that have every replica load ITEMS from a volume."""
    spec = {"accessModes": ["ReadOnlyMany"], "resources": {"requests": {"storage": "1Gi"}}}
    namespace.apply("PersistentVolumeClaim", "models", spec=spec)
    np.save(kubelet.claim_folder("models") / "item.npy", ITEMS)
    volume = {"persistentVolumeClaim": {"claimName": "models"}}
    return {"volume": volume, "files": {"shop": "item.npy"}}


def look_up(sw):
    assert_same_bits(read_rows(sw, "shop", "item", [7, 3], timeout=PATIENCE), ITEMS[[7, 3]])


def look_up_until_all_have_served(sw, pods):
    def all_have():
        look_up(sw)
        return all(scrape(pod).total("sidewarp_requests_total", op="lookup") for pod in pods)

    wait_until(all_have, PATIENCE)


def test_calls_spread_and_reach_a_new_replica_while_a_kv_cache_stays_with_its_own(
    namespace, release, dns, models
):
    pods = release.install(count=2, models=models, maxConnectionAgeSeconds=1)
    assert namespace.target() in release.notes and "WARNING" in release.notes
    q, k, v = random_qkv(0, queries=9, keys=9)
    with (
        sidewarp.connect(dns.target(namespace.target())) as sw,
        sw.kv_cache(layers=1, kv_heads=2, head_dim=64, dtype="bfloat16") as kv,
    ):
        first = kv.attend(0, q[0, :8], k[0, :8], v[0, :8])
        look_up_until_all_have_served(sw, pods)
        namespace.kubectl("scale", "deployment/sidewarp", "--replicas=3")
        pods = release.wait_for(3)
        # Only the end of a connection makes the client look the name up again.
        look_up_until_all_have_served(sw, pods)
        last = kv.attend(0, q[0, 8:], k[0, 8:], v[0, 8:])
    reference.assert_attention(np.concatenate([first, last])[None], None, q, k, v, causal=True)
    steps = [scrape(pod).total("sidewarp_requests_total", op="kv_attend") for pod in pods]
    assert sorted(steps) == [0, 0, 2]


def test_no_call_fails_while_every_replica_is_replaced(namespace, release, dns, models):
    values = {"count": 2, "models": models, "minReadySeconds": 1}
    old = release.install(**values)
    with sidewarp.connect(dns.target(namespace.target())) as sw:
        look_up_until_all_have_served(sw, old)

        def call(ended):
            while not ended.is_set():
                look_up(sw)
                time.sleep(0.005)

        run_together(call, lambda _: release.install(**values, podAnnotations={"round": "2"}))
        look_up(sw)
    assert [pod.exit_codes for pod in old] == [[("sidewarp", 0)]] * 2


def test_the_budget_lets_one_replica_be_evicted_at_a_time(api, namespace, release):
    pods = release.install(count=2)
    # Or the first to go might be replaced in time to let the second go too.
    namespace.kubectl("create", "quota", "no-new-pods", "--hard=pods=0")
    quota = {"status": {"hard": {"pods": "0"}, "used": {"pods": "2"}}}
    path = f"/api/v1/namespaces/{namespace.name}/resourcequotas/no-new-pods/status"
    api.request("PATCH", path, quota)

    def allowed():
        [budget] = namespace.list("poddisruptionbudgets", "apis/policy/v1")
        return budget["status"]["disruptionsAllowed"]

    def evict(pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
        api.request("POST", f"{pod.path}/eviction", eviction)

    assert wait_until(allowed, PATIENCE) == 1
    evict(pods[0])
    with pytest.raises(ApiError, match="disruption budget"):
        evict(pods[1])
