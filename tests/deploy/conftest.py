"""Fixtures for what is shipped: the tarball, and a cluster whose pods run its programs."""

import itertools
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.deploy_tools import deploy_tool
from support.kubernetes.control_plane import ControlPlane
from support.kubernetes.dns import Dns
from support.kubernetes.kubelet import Kubelet
from support.kubernetes.namespace import Namespace
from support.kubernetes.release import Release
from support.server import BIN_DIR, ROOT

_NAMESPACES = (f"test-{number}" for number in itertools.count())


@pytest.fixture(scope="session")
def unpacked():
    """The folder that the tarball of `./dev package` unpacks to. Any user can enter it."""
    if "CMAKE_PREFIX_PATH" not in os.environ:
        pytest.skip("CMAKE_PREFIX_PATH does not name the toolchain, as `./dev test` has it do")
    with tempfile.TemporaryDirectory(prefix="sidewarp-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        package = [ROOT / "toolchain/package.sh", BIN_DIR.parent, folder]
        subprocess.run([*package, os.environ["CMAKE_PREFIX_PATH"]], check=True)
        [tarball] = folder.iterdir()
        subprocess.run(["tar", "--extract", "--file", tarball], cwd=folder, check=True)
        yield folder / tarball.name.removesuffix(".tar.gz")


@pytest.fixture(scope="session")
def api(tmp_path_factory):
    programs = deploy_tool("kube-apiserver").parent
    with ControlPlane(programs, tmp_path_factory.mktemp("cluster")) as control_plane:
        yield control_plane


@pytest.fixture
def namespace(api):
    """Its pods are made, but run only in a test that also asks for `kubelet`."""
    return Namespace(api, next(_NAMESPACES))


@pytest.fixture
def kubelet(api, namespace, unpacked):
    with Kubelet(api, namespace.name, unpacked) as running:
        yield running


@pytest.fixture
def dns(namespace, kubelet):
    with Dns(lambda name: namespace.resolve(name, kubelet.pods())) as running:
        yield running


@pytest.fixture
def release(namespace, kubelet):
    return Release(namespace, kubelet)
