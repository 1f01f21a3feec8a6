"""What a test does with a cluster."""

import json

from support.kubernetes.dns import addresses_of
from support.server import ROOT, wait_until

CHART = ROOT / "deploy/helm/sidewarp"
PATIENCE = 120


class Namespace:
    """A new one, which admits only pods that meet the strictest Pod Security Standard."""

    def __init__(self, api, name):
        self.api, self.name = api, name
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        api.request("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        wait_until(lambda: self.list("serviceaccounts"), PATIENCE)

    def list(self, kinds, group="api/v1"):
        return self.api.request("GET", f"/{group}/namespaces/{self.name}/{kinds}")["items"]

    def kubectl(self, *arguments, text=None):
        return self.api.run("kubectl", f"--namespace={self.name}", *arguments, text=text)

    def apply(self, kind, name, **fields):
        manifest = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}
        self.kubectl("apply", "--filename=-", text=json.dumps(manifest))

    def install(self, **values):
        """Installs or upgrades the chart, as the release `sidewarp`. Returns Helm's notes."""
        command = ["upgrade", "--install", "sidewarp", CHART, f"--namespace={self.name}"]
        return self.api.run("helm", *command, "--values=-", text=json.dumps(values))

    def target(self):
        """Where the chart tells clients to connect."""
        [config] = (c for c in self.list("configmaps") if c["metadata"]["name"] == "sidewarp")
        return config["data"]["SIDEWARP_ADDRESS"]

    def resolve(self, name, pods):
        return addresses_of(name, self.list("services"), pods)
