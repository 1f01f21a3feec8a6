"""The package installs from its source folder, and its generated code is current."""

import os
import re
import runpy
import shutil
import subprocess
import sys

import pytest
from support.server import ROOT, python_env

SOURCE = ROOT / "client" / "python"

USE = """
import sys, sidewarp
with sidewarp.connect(sys.argv[1]) as sw:
    sw.put_tables("installed", {"t": [[1], [5]]})
    print(sw.lookup("installed", ["t"], [0, 1], lengths=[2]).item())
    print(sw.status().version)
print(sidewarp.__file__)
print("torch" in sys.modules)
"""


def test_pip_installs_a_working_package_that_leaves_torch_alone(cpu_server, tmp_path):
    # A copy, since setuptools builds in the folder that it is given.
    source = shutil.copytree(SOURCE, tmp_path / "source")
    site = tmp_path / "site"
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", *offline, "--target", site, source]
    subprocess.run(pip, check=True)

    output = subprocess.check_output(
        [sys.executable, "-c", USE, cpu_server.unix_address],
        env=os.environ | {"PYTHONPATH": str(site)},
        cwd=tmp_path,
        text=True,
    )
    result, server_version, location, imported_torch = output.splitlines()
    assert (result, location, imported_torch) == ("6.0", f"{site}/sidewarp/__init__.py", "False")
    assert (site / f"sidewarp-{server_version}.dist-info").is_dir()
    assert (site / "sidewarp/py.typed").exists()
    assert (site / "sidewarp/v1/tensor_pb2.pyi").exists()


@pytest.mark.parametrize(
    ("module", "packages"), [("torch", "torch"), ("transformers", "torch transformers")]
)
def test_a_module_says_which_packages_it_lacks(module, packages):
    program = f"import sys; sys.modules['torch'] = None; import sidewarp.{module}"
    command = [sys.executable, "-c", program]
    result = subprocess.run(command, env=python_env(), capture_output=True, text=True)
    assert result.stderr.splitlines()[-1] == (
        f"ModuleNotFoundError: sidewarp.{module} needs torch; run: pip install {packages}"
    )


def test_the_generated_code_is_current():
    pinned = re.search(r"libprotobuf=\d+\.(\S+)", (ROOT / "toolchain/build.txt").read_text())[1]
    found = shutil.which("protoc") and subprocess.check_output(["protoc", "--version"], text=True)
    if not found or found.split()[-1] != pinned:
        pytest.skip(f"protoc {pinned} is not on the PATH")
    generated = runpy.run_path(str(SOURCE / "generate_protos.py"))["generate"]()
    committed = {f.name: f.read_text() for f in SOURCE.glob("src/sidewarp/v1/*_pb2.py*")}
    assert committed == generated, "run python client/python/generate_protos.py"
    assert not any("runtime_version" in text for text in committed.values())
