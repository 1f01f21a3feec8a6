"""Spinning backs off while yielding the core is slow. The clock is the test's."""

import types

import pytest
from sidewarp._lane import spinner


@pytest.fixture
def core(monkeypatch):
    core = types.SimpleNamespace(now=100.0, yield_seconds=0.0, yields=0)

    def sched_yield():
        core.now += core.yield_seconds
        core.yields += 1

    monkeypatch.setattr(spinner, "os", types.SimpleNamespace(sched_yield=sched_yield))
    monkeypatch.setattr(spinner, "time", types.SimpleNamespace(monotonic=lambda: core.now))
    return core


def yields_in_vain(spin, core, calls, seconds_between):
    before = core.yields
    for _ in range(calls):
        assert not spin.until_changed([0], 0, 0, core.now)
        core.now += seconds_between
    return core.yields - before


def test_a_contended_core_is_rarely_offered_and_a_free_one_again(core):
    spin = spinner.Spinner()
    core.yield_seconds = 3e-3
    assert 5 < yields_in_vain(spin, core, calls=5000, seconds_between=1e-3) < 15

    core.yield_seconds = 10e-6
    core.now += 1
    assert 45 < yields_in_vain(spin, core, calls=1, seconds_between=0) < 55
    assert spin.until_changed([1], 0, 0, core.now)
