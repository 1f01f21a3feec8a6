"""What users install, run where neither the checkout nor the toolchain can be seen."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.server import BIN_DIR, ROOT

# Of the operating system, since that of the tests is a part of the toolchain.
PYTHON = "/usr/bin/python3"
HIDE_AND_RUN = """
while [ "$1" != -- ]; do [ ! -d "$1" ] || mount -t tmpfs none "$1" || exit; shift; done
shift
exec "$@"
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def succeeds(*command):
    return shutil.which(command[0]) and subprocess.run(command, capture_output=True).returncode == 0


@pytest.fixture
def run_apart(tmp_path):
    """Runs a command in a mount namespace of its own, in which the project's folders are empty."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not succeeds(*unshare, "true"):
        pytest.skip("this user may not make a mount namespace")
    hidden = [BIN_DIR, ROOT, sys.prefix, os.environ["CMAKE_PREFIX_PATH"]]
    prefix = [*unshare, "sh", "-c", HIDE_AND_RUN, "sh", *hidden, "--"]
    return lambda *command: run(*prefix, *command, cwd=tmp_path, env={"PATH": os.defpath})


def wheel(folder):
    run(ROOT / "toolchain/wheel.sh", folder)
    [made] = folder.glob("sidewarp-*-py3-none-any.whl")
    return made


def git_url(_):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}#subdirectory=client/python"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_tarball_serves_an_installed_client(unpacked, run_apart, tmp_path, source):
    if not succeeds(PYTHON, "-c", "import sys, venv; assert sys.version_info >= (3, 10)"):
        pytest.skip(f"{PYTHON} is not Python 3.10 or later")
    run(PYTHON, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    # With PYTHONPATH, pip would find the client installed already.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    pip = [sys.executable, "-m", "pip", "--python", python]
    run(*pip, "install", "--no-compile", source(tmp_path), env=env)
    job = shutil.copy(Path(__file__).with_name("main_job.py"), tmp_path)
    assert run_apart(python, job, unpacked / "bin").split() == ["shm", "grpc", "command"]


def test_the_tarball_passes_its_self_test_where_the_build_cannot_start(
    unpacked, run_apart, tmp_path
):
    run_apart(unpacked / "bin/sidewarp-server", "--devices=cpu", "--self-test")
    with pytest.raises(AssertionError, match="error while loading shared libraries"):
        run_apart(shutil.copy(BIN_DIR / "sidewarp-server", tmp_path), "--version")
