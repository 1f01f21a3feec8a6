"""Runs etcd, kube-apiserver and kube-controller-manager on loopback."""

import contextlib
import http.client
import json
import secrets
import ssl
import subprocess

from support.certificates import Certificates
from support.server import lasting_port, wait_until

# The others would want nodes, or addresses that are not loopback's.
_CONTROLLERS = "deployment,replicaset,statefulset,job,disruption,serviceaccount,garbagecollector"
_START_SECONDS = 240


class ApiError(Exception):
    def __init__(self, status, text):
        super().__init__(f"{status}: {text}")
        self.status = status


class ControlPlane:
    """A context manager. `programs` holds Kubernetes, and `folder` gets its data and logs."""

    def __init__(self, programs, folder):
        self._programs, self._folder = programs, folder
        self._certificates = Certificates(folder / "certificates")
        self._tls = ssl.create_default_context(cafile=self._certificates.ca)
        self._port, self._token = lasting_port(), secrets.token_hex()
        self._kubeconfig = folder / "kubeconfig"
        self._processes = {}
        # Nothing of the user's, so that no other cluster can be reached.
        self._env = {"HOME": str(folder), "KUBECONFIG": str(self._kubeconfig)}

    def __enter__(self):
        try:
            self._write_kubeconfig()
            self._start_api_server(self._start_etcd())
            wait_until(self._is_ready, _START_SECONDS)
            self._start(
                "kube-controller-manager",
                f"--kubeconfig={self._kubeconfig}",
                f"--controllers={_CONTROLLERS}",
                f"--flex-volume-plugin-dir={self._folder}/plugins",
                "--secure-port=0",
                "--leader-elect=false",
            )
            wait_until(lambda: self._lives() and self.list("serviceaccounts"), _START_SECONDS)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self._processes.values():
            process.kill()
            process.wait()

    def request(self, method, path, body=None):
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": f"application/{kind}"}
        connection = http.client.HTTPSConnection("127.0.0.1", self._port, context=self._tls)
        with contextlib.closing(connection):
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode()
        if response.status >= 300:
            raise ApiError(response.status, text)
        return json.loads(text) if text.startswith("{") else text

    def list(self, kinds):
        """Those of the core API, in all namespaces."""
        return self.request("GET", f"/api/v1/{kinds}")["items"]

    def run(self, program, *arguments, text=None):
        """Runs helm or kubectl on this cluster, and returns what it prints."""
        command = [self._programs / program, *map(str, arguments)]
        done = subprocess.run(command, input=text, env=self._env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def _start(self, name, *flags):
        with open(self._folder / f"{name}.log", "w") as log:
            command = [self._programs / name, *flags]
            self._processes[name] = subprocess.Popen(command, env=self._env, stdout=log, stderr=log)

    def _start_etcd(self):
        clients, peers = (f"http://127.0.0.1:{lasting_port()}" for _ in range(2))
        self._start(
            "etcd",
            f"--data-dir={self._folder}/etcd",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        )
        return clients

    def _start_api_server(self, etcd):
        identity, tokens = self._certificates.server, self._folder / "tokens.csv"
        tokens.write_text(f"{self._token},test,test,system:masters\n")
        self._start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self._port}",
            f"--tls-cert-file={identity.cert}",
            f"--tls-private-key-file={identity.key}",
            f"--token-auth-file={tokens}",
            "--anonymous-auth=false",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.0.0.0/24",
            f"--service-account-issuer=https://127.0.0.1:{self._port}",
            f"--service-account-key-file={identity.cert}",
            f"--service-account-signing-key-file={identity.key}",
        )

    def _write_kubeconfig(self):
        cluster = {
            "server": f"https://127.0.0.1:{self._port}",
            "certificate-authority": str(self._certificates.ca),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self._kubeconfig.touch(0o600)
        self._kubeconfig.write_text(json.dumps(config))

    def _lives(self):
        for name, process in self._processes.items():
            assert process.poll() is None, (self._folder / f"{name}.log").read_text()[-4000:]
        return True

    def _is_ready(self):
        self._lives()
        try:
            return self.request("GET", "/readyz")
        except (OSError, ApiError):
            return False
