"""A real Prometheus on loopback, and the dashboard and alert rules that it is to serve."""

import contextlib
import json
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import yaml

from support.deploy_tools import deploy_tool
from support.server import ROOT, lasting_port, wait_until

_FILES = ROOT / "deploy/helm/sidewarp/files"
ALERTS_FILE = _FILES / "alerts.yaml"
ALERTS = {
    rule["alert"]: rule
    for group in yaml.safe_load(ALERTS_FILE.read_text())["groups"]
    for rule in group["rules"]
}
DASHBOARD = json.loads((_FILES / "dashboard.json").read_text())


class Prometheus:
    """Scrapes `servers` five times a second as the job "sidewarp", and evaluates the alerts."""

    def __init__(self, folder, servers):
        targets = [{"targets": [server.metrics_address for server in servers]}]
        config = {
            "global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"},
            "rule_files": [str(ALERTS_FILE)],
            "scrape_configs": [{"job_name": "sidewarp", "static_configs": targets}],
        }
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        self._address = f"127.0.0.1:{lasting_port()}"
        self._log = folder / "log"
        command = [deploy_tool("prometheus"), f"--web.listen-address={self._address}"]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(command, cwd=folder, stderr=log)

    def api(self, path, **arguments):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        url = f"http://{self._address}/api/v1/{path}?{urllib.parse.urlencode(arguments)}"
        try:
            with direct.open(url, timeout=60) as response:
                return json.load(response)["data"]
        except urllib.error.HTTPError as error:
            raise OSError(f"{arguments}: {error.read().decode()}") from None

    def query(self, expression):
        """(labels, value) pairs."""
        result = self.api("query", query=expression)["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]

    def _answers(self):
        assert self._process.poll() is None, self._log.read_text()
        with contextlib.suppress(OSError):
            return self.query("vector(1)")

    def __enter__(self):
        try:
            wait_until(self._answers, 120)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
