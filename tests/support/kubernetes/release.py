"""The chart, installed and running."""

import http.client

from support.kubernetes.namespace import PATIENCE
from support.server import Metrics, wait_until

# Pods on one small machine, with no DNS cache to outlast.
_FOR_TESTS = {
    "flags": {"cpu-threads": 1, "lane-threads": 1},
    "minReadySeconds": 0,
    "drainDelaySeconds": 1,
}


class Release:
    def __init__(self, namespace, kubelet):
        self._namespace, self._kubelet = namespace, kubelet

    def install(self, **values):
        """Installs or upgrades it, and returns its pods once all of them are new and ready."""
        old = self._kubelet.pods()
        self.notes = self._namespace.install(**_FOR_TESTS | values)
        return self.wait_for(values["count"], without=old)

    def wait_for(self, count, without=()):
        """Until there are so many pods, all ready, and none of `without` is left."""

        def settled():
            pods = self._kubelet.pods()
            assert not any(pod.exit_codes for pod in pods if not pod.deleted)
            return len(pods) == count and all(p.ready and p not in without for p in pods) and pods

        return wait_until(settled, PATIENCE)


def scrape(pod, port=7411, token=None):
    """Its metrics, or the HTTP status of a refusal."""
    connection = http.client.HTTPConnection(pod.address, port, timeout=PATIENCE)
    try:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        connection.request("GET", "/metrics", headers=headers)
        response = connection.getresponse()
        return Metrics(response.read().decode()) if response.status == 200 else response.status
    finally:
        connection.close()
