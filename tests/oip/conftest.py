import pytest
from support.calls import put_random_tables


@pytest.fixture
def client(cpu_server):
    from support.triton_calls import triton

    with triton.InferenceServerClient(cpu_server.address) as client:
        yield client


@pytest.fixture
def own(cpu_server):
    """Our own client."""
    with cpu_server.connect() as sw:
        yield sw


@pytest.fixture
def shop(own):
    """The tables of the model "shop": t0 is [100, 16], and t1 [100, 24]."""
    return put_random_tables(own, "shop")
