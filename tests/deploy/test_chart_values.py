"""What the chart refuses, and what a real control plane makes of the rest."""

import json
import subprocess

import pytest
import yaml
from support.deploy_tools import deploy_tool
from support.kubernetes.namespace import CHART, PATIENCE
from support.server import BIN_DIR, ROOT, wait_until


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"mode": "shard"}, "/mode"),
        ({"count": 0}, "/count"),
        ({"count": "two"}, "/count"),
        ({"replicaCount": 3}, "replicaCount"),
        ({"gpu": {"vendor": "intel"}}, "/gpu/vendor"),
        ({"gpu": {"vendor": "amd", "count": 0.5}}, "/gpu/count"),
        ({"gpu": {"resource": "nvidia.com/gpu"}}, "needs gpu.vendor"),
        ({"storage": {"size": "50GB"}}, "/storage/size"),
        ({"flags": {"--kv-memory": "1GiB"}}, "--kv-memory"),
        ({"flags": {"kv-memory": ["1GiB"]}}, "/flags/kv-memory"),
        ({"flags": {"data-dir": "/tmp"}}, "flags.data-dir is not allowed"),
        ({"models": {"files": {"shop": "/shop.npy"}}}, "/models/files/shop"),
        ({"models": {"files": {"shop": "shop.npy"}}}, "needs models.volume"),
        ({"mode": "shards", "models": {"files": {"shop": "shop.npy"}}}, "is for replicas"),
        ({"mode": "shards", "autoscaling": {"enabled": True}}, "is for replicas"),
        ({"autoscaling": {"min": 9}}, "must not be above"),
        ({"tls": {"secretName": "tls"}}, "secretName"),
        ({"tls": {"mutual": True}}, "needs tls.secret"),
        ({"monitoring": {"tokenKey": "scrape"}}, "needs tokens.secret"),
        ({"disruptionBudget": {"maxUnavailable": "half"}}, "/disruptionBudget/maxUnavailable"),
        ({"placement": {"hostNetwork": True}}, "hostNetwork"),
        ({"drainSeconds": -1}, "/drainSeconds"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_values_are_refused_by_name(tmp_path, values, words):
    command = [deploy_tool("helm"), "template", CHART, "--values=-"]
    env = {"HOME": str(tmp_path)}
    done = subprocess.run(
        command, input=json.dumps(values), env=env, capture_output=True, text=True
    )
    assert done.returncode != 0
    assert words in done.stderr


def test_every_part_names_the_servers_release():
    command = [BIN_DIR / "sidewarp-server", "--version"]
    release = subprocess.check_output(command, text=True).strip()
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == release
    assert f'version = "{release}"' in (ROOT / "client/python/pyproject.toml").read_text()
    job = yaml.safe_load((ROOT / "deploy/sidecar.yaml").read_text())
    assert (
        job["spec"]["template"]["spec"]["initContainers"][0]["image"] == f"sidewarp:{release}-cpu"
    )


def first_pod(namespace):
    return wait_until(lambda: namespace.list("pods"), PATIENCE)[0]


@pytest.mark.parametrize(
    ("gpu", "target", "devices", "resource"),
    [
        ({"vendor": "nvidia", "count": 2}, "cuda", "cuda:0,cuda:1", "nvidia.com/gpu"),
        ({"vendor": "nvidia", "resource": "nvidia.com/mig"}, "cuda", "cuda:0", "nvidia.com/mig"),
        ({"vendor": "amd"}, "rocm", "hip:0", "amd.com/gpu"),
    ],
)
def test_a_gpu_sets_the_image_the_devices_and_the_resource(
    namespace, gpu, target, devices, resource
):
    namespace.install(gpu=gpu)
    [container] = first_pod(namespace)["spec"]["containers"]
    assert container["image"].endswith(f"-{target}")
    assert f" AS {target}\n" in (ROOT / "Dockerfile").read_text()
    assert f"--devices={devices}" in container["args"]
    assert container["resources"]["limits"] == {
        "memory": "16Gi",
        resource: str(gpu.get("count", 1)),
    }


@pytest.mark.parametrize("mode", ["replicas", "shards"])
def test_amds_runtime_has_a_folder_to_compile_in(namespace, mode):
    namespace.install(mode=mode, gpu={"vendor": "amd"})
    pod = first_pod(namespace)["spec"]
    assert has_writable_tmp(pod, pod["containers"][0])


def test_the_sidecar_has_one_too():
    pod = yaml.safe_load((ROOT / "deploy/sidecar.yaml").read_text())["spec"]["template"]["spec"]
    assert has_writable_tmp(pod, pod["initContainers"][0])


def has_writable_tmp(pod, container):
    empty = {volume["name"] for volume in pod.get("volumes", []) if "emptyDir" in volume}
    return any(
        mount["mountPath"] == "/tmp" and mount["name"] in empty and not mount.get("readOnly")
        for mount in container.get("volumeMounts", [])
    )


def test_a_users_settings_reach_the_pod(namespace):
    namespace.install(
        image={"repository": "team/sidewarp", "tag": "7", "pullSecrets": ["pull"]},
        flags={"max-batch-us": 1_000_000, "kv-memory": "1GiB", "allow-cuda-ipc": True},
        placement={"nodeSelector": {"pool": "gpu"}},
        supplementalGroups=[106],
        podLabels={"team": "ads"},
        podAnnotations={"note": "a: b"},
    )
    pod = first_pod(namespace)
    [container] = pod["spec"]["containers"]
    flags = {"--max-batch-us=1000000", "--kv-memory=1GiB", "--allow-cuda-ipc=true"}
    assert flags <= set(container["args"])
    assert container["image"] == "team/sidewarp:7"
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert pod["spec"]["imagePullSecrets"] == [{"name": "pull"}]
    assert pod["spec"]["nodeSelector"] == {"pool": "gpu"}
    assert pod["spec"]["securityContext"]["supplementalGroups"] == [106]
    assert pod["metadata"]["labels"]["team"] == "ads"
    assert pod["metadata"]["annotations"]["note"] == "a: b"


def test_the_longest_release_name_still_gets_its_shards(api, namespace):
    release = "a" * 53
    api.run("helm", "install", release, CHART, "--namespace", namespace.name, "--set=mode=shards")
    assert first_pod(namespace)["metadata"]["labels"]["app.kubernetes.io/instance"] == release


def test_an_upgrade_keeps_the_count_that_the_autoscaler_chose(namespace):
    namespace.install(autoscaling={"enabled": True})
    [scaler] = namespace.list("horizontalpodautoscalers", "apis/autoscaling/v2")
    scaled = "{kind}/{name}".format(**scaler["spec"]["scaleTargetRef"])
    namespace.kubectl("scale", scaled, "--replicas=5")
    namespace.install(autoscaling={"enabled": True, "queueWaitMilliseconds": 0.5})
    assert namespace.kubectl("get", scaled, "--output=jsonpath={.spec.replicas}") == "5"
    [scaler] = namespace.list("horizontalpodautoscalers", "apis/autoscaling/v2")
    assert scaler["spec"]["metrics"][0]["pods"]["target"]["averageValue"] == "500m"
