"""Fixtures that run a test against the real server, on each device and over each transport."""

import contextlib

import hypothesis
import pytest

pytest.register_assert_rewrite("support")

from support.server import HIP_STAND_IN, SmallServer, has_gpu, is_emulated  # noqa: E402

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", params=["cpu", "cuda", "hip"])
def device(request):
    """What to pass to --devices. A test may ask for "mma" too, by indirect parametrisation."""
    if request.param == "cpu":
        return "cpu"
    if request.param == "hip":
        if is_emulated("hip") and not HIP_STAND_IN.exists():
            pytest.skip("there is no AMD GPU, and this build has no stand-in for one")
        return "hip:0"
    if not has_gpu():
        pytest.skip("there is no NVIDIA GPU")
    return "cuda:0/mma" if request.param == "mma" else "cuda:0"


def pytest_collection_modifyitems(items):
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        if not is_emulated(params.get("device", "")):
            continue
        if item.get_closest_marker("too_large_to_emulate"):
            item.add_marker(pytest.mark.skip(reason="it is too large for an emulated GPU"))
        elif "sw" in item.fixturenames and params.get("transport") == "grpc":
            item.add_marker(pytest.mark.skip(reason="an emulated GPU runs it over the lane alone"))


@pytest.fixture(scope="session")
def shared_servers():
    """Returns the one server on those devices that tests share."""
    servers = {}
    with contextlib.ExitStack() as stack:

        def server_on(devices):
            if devices not in servers:
                servers[devices] = stack.enter_context(SmallServer(devices=devices))
            return servers[devices]

        yield server_on


@pytest.fixture
def server(shared_servers, device):
    """Shared with other tests: leave it running, and look at changes of its metrics only."""
    return shared_servers(device)


@pytest.fixture
def cpu_server(shared_servers):
    """Like `server`, for tests to which the device makes no difference."""
    return shared_servers("cpu")


@pytest.fixture
def start_server():
    """Starts servers for this test alone. Takes the arguments of `Server`."""
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(SmallServer(*flags, **options))


@pytest.fixture(params=["grpc", "shm"])
def transport(request):
    return request.param


@pytest.fixture
def sw(server, transport):
    with server.connect(transport) as client:
        yield client


@pytest.fixture
def grpc_sw(server):
    """For tests of what always travels over gRPC, or to which the transport makes no difference."""
    with server.connect() as client:
        yield client


@pytest.fixture
def cpu_sw(cpu_server, transport):
    with cpu_server.connect(transport) as client:
        yield client
