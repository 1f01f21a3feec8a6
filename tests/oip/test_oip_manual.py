"""The samples of docs/triton-clients.md, as they stand there."""

import re
import shlex
import sys

import pytest
from support import perf_analyzer, triton_calls  # noqa: F401
from support.calls import assert_same_bits
from support.server import ROOT

MANUAL = (ROOT / "docs/triton-clients.md").read_text()
ADDRESS = "127.0.0.1:7410"


def test_the_python_sample(cpu_server, own, shop):
    [sample] = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    assert ADDRESS in sample
    names = {}
    exec(sample.replace(ADDRESS, cpu_server.address), names)
    assert_same_bits(names["out"], own.attention(*[names["x"]] * 3, causal=True))
    expected = own.lookup("shop", ["t0", "t1"], names["ids"], lengths=[2, 1], pooling="mean")
    assert_same_bits(names["pooled"], expected)


@pytest.mark.parametrize("line", range(3))
def test_perf_analyzer(cpu_server, shop, line):
    command = re.findall(r"^perf_analyzer (.*)", MANUAL.replace("\\\n", ""), re.MULTILINE)[line]
    assert ADDRESS in command
    flags = shlex.split(command.replace(ADDRESS, cpu_server.address))
    before = cpu_server.metrics().total("sidewarp_requests_total")
    assert perf_analyzer.calls_per_second(sys.prefix, *flags, "--request-count", 40) > 0
    assert cpu_server.metrics().total("sidewarp_requests_total") == before + 40
