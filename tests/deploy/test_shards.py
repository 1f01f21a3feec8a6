"""The chart's StatefulSet, called by its pods' names."""

import numpy as np
import sidewarp
from support import reference
from support.calls import assert_same_bits, fails_with, random_array, random_bags
from support.kubernetes.release import scrape
from support.server import wait_until


def test_a_shard_that_is_lost_returns_at_a_new_address_with_its_data(namespace, kubelet, release):
    def connect():
        # An item of a list cannot name a DNS server, so the names are looked up here.
        members = []
        for member in namespace.target().split(","):
            name, port = member.split(":")
            [address] = namespace.resolve(name, kubelet.pods())
            members.append(f"{address}:{port}")
        return sidewarp.connect(members)

    pods = release.install(mode="shards", count=3)
    claims = [claim["metadata"]["name"] for claim in namespace.list("persistentvolumeclaims")]
    assert claims == [f"data-{pod.name}" for pod in pods]
    rng = np.random.default_rng(0)
    tables = {name: random_array(rng, (90, 16)) for name in ("user", "item")}
    bags = random_bags(0, tables, batch=20)

    with connect() as sw:
        sw.put_tables("shop", tables, shard_by="rows")
        tables["item"] = random_array(rng, (90, 16))
        sw.upsert("shop", "item", np.arange(90), tables["item"])
        before = sw.lookup("shop", **bags, pooling="mean")
        expected, _ = reference.lookup(tables, **bags, pooling="mean")
        np.testing.assert_allclose(before, expected, atol=1e-5)
        assert all(scrape(pod).total("sidewarp_requests_total", op="lookup") for pod in pods)

        namespace.kubectl("delete", "pod", pods[1].name, "--wait=false")
        wait_until(lambda: pods[1].deleted)
        pods[1].kill()
        with fails_with("UNAVAILABLE", "shard 1 of 3", pods[1].address):
            sw.lookup("shop", **bags)

    successor = release.wait_for(3, without=[pods[1]])[1]
    assert successor.name == pods[1].name and successor.address != pods[1].address
    with connect() as sw:
        assert_same_bits(sw.lookup("shop", **bags, pooling="mean"), before)
