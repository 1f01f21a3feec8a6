"""ModelStreamInfer: its order, its back-pressure and its end."""

import signal
import time

import numpy as np
from support.calls import assert_same_bits, put_random_tables
from support.server import wait_until
from support.triton_calls import infer, inputs_of, messages, stream_of, stub_of, triton


def row(number):
    return inputs_of(ids=np.int64([[[number]]]))


def test_answers_keep_their_order_and_an_error_ends_nothing(start_server):
    """The refusals are ready long before the calls around them."""
    server = start_server("--batch-delay-us", 100_000)
    with server.connect() as own, triton.InferenceServerClient(server.address) as client:
        table = put_random_tables(own, "m", dims=(8,))["t0"]
        with stream_of(client) as next_answer:
            for n in range(30):
                model = "m" if n % 3 else f"absent{n}"
                client.async_stream_infer(
                    model, row(n), request_id=str(n), enable_empty_final_response=True
                )
            for n in range(30):
                answer = next_answer()
                if n % 3 == 0:
                    assert answer.message().startswith("NOT_FOUND: ")
                    assert f'"absent{n}"' in answer.message()
                    continue
                assert_same_bits(answer.as_numpy("out")[0], table[n])
                assert answer.get_response().id == str(n)
                assert answer.get_response().parameters["triton_final_response"].bool_param


def test_a_stream_that_is_never_read_is_held_back_alone(start_server):
    server, total = start_server(), 2000
    request = messages.ModelInferRequest(  # 1 MiB comes back.
        model_name="m",
        inputs=[{"name": "ids", "datatype": "INT32", "shape": [1, 64, 1]}],
        raw_input_contents=[bytes(4 * 64)],
    )

    def answered():
        return server.metrics().total("sidewarp_requests_total")

    def held_bytes():
        return server.metrics().total("sidewarp_memory_bytes", use="calls")

    def has_stalled():
        before = answered()
        time.sleep(0.3)
        return 0 < before == answered() and held_bytes() > 32 << 20

    with server.connect() as own, stub_of(server) as stub:
        put_random_tables(own, "m", dims=(4096,))
        answers = stub.ModelStreamInfer(iter([request] * total))
        wait_until(has_stalled)
        assert answered() < total / 4 and held_bytes() < 100 << 20
        with triton.InferenceServerClient(server.address) as client:
            assert infer(client, "m", ids=np.int64([[[1]]])).shape == (1, 4096)
        answers.cancel()
        wait_until(lambda: held_bytes() == 0)


def test_sigterm_answers_what_was_taken_on_and_ends_the_stream(start_server):
    server = start_server("--batch-delay-us", 2_000_000, "--drain-seconds", 600)
    with server.connect() as own, triton.InferenceServerClient(server.address) as client:
        table = put_random_tables(own, "m", dims=(8,))["t0"]
        with stream_of(client) as next_answer:
            for n in range(5):
                client.async_stream_infer("m", row(n))
            wait_until(lambda: server.metrics().total("sidewarp_queue_depth") == 5)
            server.process.send_signal(signal.SIGTERM)
            for n in range(5):
                assert_same_bits(next_answer().as_numpy("out")[0], table[n])
            assert "stopping" in next_answer().message()
            assert server.stop() == 0
