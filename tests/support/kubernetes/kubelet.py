"""A stand-in for the scheduler and the kubelet, which runs pods as local processes."""

import contextlib
import datetime
import ipaddress
import itertools
import random
import tempfile
import threading
import time
from pathlib import Path

from support.kubernetes.container import Container
from support.kubernetes.control_plane import ApiError
from support.kubernetes.volumes import Volumes


class Pod:
    """It has a loopback address of its own. Sidecars start first, in turn, and stop last."""

    def __init__(self, api, manifest, *, address, folder, claim_folder, image):
        self.manifest, self.address = manifest, address
        self.namespace, self.name = manifest["metadata"]["namespace"], manifest["metadata"]["name"]
        self.path = f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"
        self.volumes = Volumes(api, manifest, folder, claim_folder)
        self.containers = {}
        self.exit_codes = []  # Of (container, code), in their order.
        self.deleted = self.gone = False
        self._api, self._folder, self._image = api, folder, image
        self._sidecars = manifest["spec"].get("initContainers", [])
        assert all(spec.get("restartPolicy") == "Always" for spec in self._sidecars)
        self._apps = manifest["spec"]["containers"]
        self._kill_at, self._told_to_stop, self._status = None, set(), None

    @property
    def ready(self):
        running = [self.containers.get(spec["name"]) for spec in self._sidecars + self._apps]
        return not self._kill_at and all(container and container.ready for container in running)

    def log(self, container):
        return (self._folder / f"{container}.log").read_text(errors="replace")

    def logs(self):
        return "".join(
            f"{self.name}/{f.stem}: {self.log(f.stem)}" for f in self._folder.glob("*.log")
        )

    def step(self):
        for name, container in list(self.containers.items()):
            if (code := container.process.poll()) is not None:
                self.exit_codes.append((name, code))
                del self.containers[name]
        codes = [dict(self.exit_codes).get(spec["name"]) for spec in self._apps]
        finished = self.manifest["spec"]["restartPolicy"] == "Never" and None not in codes
        if self.deleted or finished:
            self._stop()
        else:
            self.volumes.refresh_secrets()
            self._start()
        if self.containers or not self._kill_at:
            self._report("Running")
            return
        self._report("Succeeded" if set(codes) == {0} else "Failed")
        if self.deleted:
            self.gone = True
            uid = self.manifest["metadata"]["uid"]
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
            self._api.request("DELETE", self.path, options)

    def kill(self):
        for container in list(self.containers.values()):
            container.process.kill()
            container.process.wait()

    def _start(self):
        for spec in self._sidecars + self._apps:
            name = spec["name"]
            if name not in self.containers:
                self.containers[name] = Container(
                    self.manifest,
                    spec,
                    address=self.address,
                    volumes=self.volumes.folders,
                    image=self._image,
                    log=self._folder / f"{name}.log",
                )
            self.containers[name].run_probes()
            if spec in self._sidecars and not self.containers[name].started:
                return

    def _stop(self):
        grace = self.manifest["spec"]["terminationGracePeriodSeconds"]
        self._kill_at = self._kill_at or time.monotonic() + grace
        if time.monotonic() > self._kill_at:
            self.kill()
        apps = {spec["name"] for spec in self._apps} & self.containers.keys()
        for name in (apps or self.containers.keys()) - self._told_to_stop:
            self._told_to_stop.add(name)
            self.containers[name].process.terminate()

    def _report(self, phase):
        status = (phase, self.ready)
        if status == self._status:
            return
        now = datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
        ready = {"type": "Ready", "status": str(status[1]), "lastTransitionTime": now}
        body = {"status": {"phase": phase, "podIP": self.address, "conditions": [ready]}}
        self._api.request("PATCH", f"{self.path}/status", body)
        self._status = status


class Kubelet:
    """A context manager. It runs every pod of `namespace`, with the programs of `image`."""

    def __init__(self, api, namespace, image):
        self._api, self._namespace, self._image = api, namespace, image
        # Not under pytest's folder, which other users cannot enter.
        self._scratch = tempfile.TemporaryDirectory(prefix="sidewarp-")
        self._folder = Path(self._scratch.name)
        self._folder.chmod(0o755)
        subnet = random.SystemRandom().randrange(1 << 8, 255 << 8)
        self._addresses = itertools.count(int(ipaddress.ip_address("127.0.0.1")) + (subnet << 8))
        self._pods, self._failure, self._ending = {}, None, threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._ending.set()
        self._thread.join()
        for pod in self._pods.values():
            pod.kill()
            print(pod.logs())  # Pytest shows them if the test has failed.
        self._scratch.cleanup()
        if self._failure:
            raise self._failure

    def pods(self):
        """By name."""
        assert self._failure is None
        return sorted((p for p in list(self._pods.values()) if not p.gone), key=lambda p: p.name)

    def claim_folder(self, claim):
        folder = self._folder / f"claim-{claim}"
        folder.mkdir(exist_ok=True)
        return folder

    def _run(self):
        try:
            while not self._ending.wait(0.1):
                self._step()
        except Exception as failure:
            self._failure = failure

    def _step(self):
        listing = self._api.request("GET", f"/api/v1/namespaces/{self._namespace}/pods")
        wanted = set()
        for manifest in listing["items"]:
            uid = manifest["metadata"]["uid"]
            if "deletionTimestamp" not in manifest["metadata"]:
                wanted.add(uid)
                if uid not in self._pods:
                    self._pods[uid] = self._admit(manifest)
        for uid, pod in list(self._pods.items()):
            pod.deleted = uid not in wanted
            if not pod.gone:
                with _unless_deleted():
                    pod.step()

    def _admit(self, manifest):
        folder = self._folder / str(len(self._pods))
        folder.mkdir()
        address = str(ipaddress.ip_address(next(self._addresses)))
        pod = Pod(
            self._api,
            manifest,
            address=address,
            folder=folder,
            claim_folder=self.claim_folder,
            image=self._image,
        )
        # A pod on no node would be deleted at once, without waiting for its processes.
        binding = {"metadata": {"name": pod.name}, "target": {"name": "stand-in"}}
        with _unless_deleted():
            self._api.request("POST", f"{pod.path}/binding", binding)
        return pod


@contextlib.contextmanager
def _unless_deleted():
    try:
        yield
    except ApiError as error:
        if error.status not in (404, 409):
            raise
