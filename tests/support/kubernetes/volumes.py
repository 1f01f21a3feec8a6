"""A pod's volumes, as folders."""

import base64
import os
import tempfile
from pathlib import Path

from support.kubernetes.container import IS_ROOT


def _give_to_group(path, group, mode):
    if IS_ROOT:
        os.chown(path, -1, group)
    path.chmod(mode)


class Volumes:
    """`folders` has each by its name. That of a claim outlasts the pod."""

    def __init__(self, api, pod, folder, claim_folder):
        self._api, self._namespace = api, pod["metadata"]["namespace"]
        self._group = pod["spec"]["securityContext"]["fsGroup"]
        self._secrets, self._secret_versions = {}, {}
        self.folders = {}
        for volume in pod["spec"].get("volumes", []):
            path = folder / volume["name"]
            if claim := volume.get("persistentVolumeClaim"):
                self._get("persistentvolumeclaims", claim["claimName"])
                path = claim_folder(claim["claimName"])
            elif "secret" in volume:
                self._secrets[path] = volume["secret"]
            else:
                assert "emptyDir" in volume, f"this kind of volume has no stand-in: {volume}"
            path.mkdir(exist_ok=True)
            # The mode is that of an emptyDir, which leaves it to the files to keep others out.
            _give_to_group(path, self._group, 0o2777)
            self.folders[volume["name"]] = path
        self.refresh_secrets()

    def refresh_secrets(self):
        """As a kubelet does, it changes all of a Secret's files at once, by replacing one link."""
        for folder, source in self._secrets.items():
            secret = self._get("secrets", source["secretName"])
            if self._secret_versions.get(folder) == secret["metadata"]["resourceVersion"]:
                continue
            self._secret_versions[folder] = secret["metadata"]["resourceVersion"]
            version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
            version.chmod(0o755)
            for key, value in secret["data"].items():
                (version / key).write_bytes(base64.b64decode(value))
                _give_to_group(version / key, self._group, source["defaultMode"])
                if not (folder / key).is_symlink():
                    (folder / key).symlink_to(f"..data/{key}")
            (folder / "..next").symlink_to(version.name)
            (folder / "..next").replace(folder / "..data")

    def _get(self, kinds, name):
        return self._api.request("GET", f"/api/v1/namespaces/{self._namespace}/{kinds}/{name}")
