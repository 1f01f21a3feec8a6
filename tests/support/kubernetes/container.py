"""A container of a pod, as a local process."""

import contextlib
import http.client
import os
import re
import shutil
import subprocess
import time

# Only then do processes get the users and groups that their pods ask for.
IS_ROOT = os.geteuid() == 0


def as_its_user(pod, container):
    """The words to put before its command.

    `Popen(user=...)` would use fork, not vfork, and gRPC's threads can then abort the child.
    """
    if not IS_ROOT:
        return []
    context = pod["spec"]["securityContext"] | container.get("securityContext", {})
    groups = ",".join(map(str, [context["fsGroup"], *context.get("supplementalGroups", [])]))
    ids = [f"--reuid={context['runAsUser']}", f"--regid={context['runAsGroup']}"]
    return [shutil.which("setpriv") or "setpriv", *ids, f"--groups={groups}"]


class Container:
    """Starts it. In place of namespaces, its arguments and environment are rewritten: a mount's
    path becomes its volume's folder, and 0.0.0.0 becomes the pod's address.
    """

    def __init__(self, pod, spec, *, address, volumes, image, log):
        self.spec, self.log, self._address = spec, log, address
        self.started = False
        self._mounts = {m["mountPath"]: volumes[m["name"]] for m in spec.get("volumeMounts", [])}
        self._probed_at, self._failures = {}, {}
        self.env = {"PATH": str(image / "bin")}
        for variable in spec.get("env", []):
            if "value" in variable:
                self.env[variable["name"]] = self._localized(variable["value"])
            else:
                field = variable["valueFrom"]["fieldRef"]["fieldPath"]
                self.env[variable["name"]] = {"status.podIP": address}[field]
        command = [self._localized(word) for word in spec["command"] + spec.get("args", [])]
        with open(log, "a") as output:
            self.process = subprocess.Popen(
                as_its_user(pod, spec) + command,
                env=self.env,
                cwd="/",
                stdout=output,
                stderr=output,
            )

    @property
    def ready(self):
        return self.started and self.process.poll() is None and not self._fails("readinessProbe")

    def run_probes(self):
        """Those that are due. It is killed if it does not start in time, or is not alive."""
        for kind in ("readinessProbe", "livenessProbe") if self.started else ("startupProbe",):
            probe = self.spec.get(kind)
            if probe and time.monotonic() >= self._probed_at.get(kind, 0) + probe["periodSeconds"]:
                self._probed_at[kind] = time.monotonic()
                self._failures[kind] = 0 if self._passes(probe) else self._failures.get(kind, 0) + 1
        self.started = not self._failures.get("startupProbe")
        if self._fails("startupProbe") or self._fails("livenessProbe"):
            self.process.kill()

    def _fails(self, kind):
        return kind in self._failures and (
            self._failures[kind] >= self.spec[kind]["failureThreshold"]
        )

    def _passes(self, probe):
        ports = {port["name"]: port["containerPort"] for port in self.spec["ports"]}
        port, path = ports[probe["httpGet"]["port"]], probe["httpGet"]["path"]
        # The machines that run tests are too busy for the probe's own timeout.
        connection = http.client.HTTPConnection(self._address, port, timeout=30)
        with contextlib.closing(connection), contextlib.suppress(OSError):
            connection.request("GET", path)
            return 200 <= connection.getresponse().status < 400
        return False

    def _localized(self, text):
        text = re.sub(r"\$\((\w+)\)", lambda found: self.env[found[1]], text)
        if self._mounts:  # In one pass, since a volume's folder may lie under a mount's path.
            paths = rf"(?<![^=:,])({'|'.join(map(re.escape, self._mounts))})(?![^/,])"
            text = re.sub(paths, lambda found: str(self._mounts[found[1]]), text)
        return text.replace("0.0.0.0", self._address)
