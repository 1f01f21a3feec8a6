"""deploy/sidecar.yaml, as it stands."""

import json

import pytest
import yaml
from support.kubernetes.container import IS_ROOT
from support.kubernetes.namespace import PATIENCE
from support.server import ROOT, wait_until

EXAMPLE = (ROOT / "deploy/sidecar.yaml").read_text()


def run_job(namespace, kubelet, manifest):
    """Returns its pod and its status once it has ended."""
    namespace.kubectl("apply", "--filename=-", text=manifest)

    def ended():
        status = namespace.list("jobs", "apis/batch/v1")[0]["status"]
        return (status.get("succeeded") or status.get("failed")) and status

    status = wait_until(ended, PATIENCE)
    [pod] = kubelet.pods()
    return pod, status


def test_the_app_calls_over_the_lane_and_the_sidecar_stops_after_it(namespace, kubelet):
    pod, status = run_job(namespace, kubelet, EXAMPLE)
    assert pod.exit_codes == [("app", 0), ("sidewarp", 0)]
    assert status["succeeded"] == 1
    figures = json.loads(pod.log("app"))
    assert figures["transport"] == "lane" and figures["calls"] > 0


@pytest.mark.skipif(not IS_ROOT, reason="only root can run the containers as their own users")
def test_another_user_is_kept_out_without_the_socket_mode(namespace, kubelet):
    job = yaml.safe_load(EXAMPLE)
    job["spec"]["template"]["spec"]["initContainers"][0]["args"].remove("--socket-mode=660")
    pod, _ = run_job(namespace, kubelet, json.dumps(job))
    assert pod.exit_codes == [("app", 1), ("sidewarp", 0)]
    assert "Permission denied" in pod.log("app")
