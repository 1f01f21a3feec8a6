"""Triton's client with TLS and a token."""

import numpy as np
from support.certificates import Certificates
from support.server import wait_until
from support.triton_calls import inputs_of, refused_with, stream_of, triton

TOKEN = "a" * 32


def test_calls_need_a_token_and_a_stream_loses_one_that_is_revoked(start_server, tmp_path):
    certificates, tokens = Certificates(tmp_path), tmp_path / "tokens"
    tokens.write_text(f"compute {TOKEN}\n")
    server = start_server(
        *certificates.server_flags(), "--token-file", tokens, "--reload-seconds", 0.1
    )
    one = np.ones((1, 1, 1, 1), np.float32)
    call = "attention", inputs_of(q=one, k=one, v=3 * one)
    headers = {"authorization": f"Bearer {TOKEN}"}
    tls = {"ssl": True, "root_certificates": str(certificates.ca)}
    with triton.InferenceServerClient(server.address, **tls) as client:
        assert client.is_server_live() and client.is_server_ready()
        with refused_with("UNAUTHENTICATED"):
            client.infer(*call)
        with refused_with("UNAUTHENTICATED"):
            client.get_model_repository_index()
        assert client.infer(*call, headers=headers).as_numpy("out") == 3

        with stream_of(client, headers=headers) as next_answer:

            def streamed():
                client.async_stream_infer(*call)
                return next_answer()

            assert streamed().as_numpy("out") == 3
            tokens.write_text(f"compute {'b' * 32}\n")
            wait_until(lambda: isinstance(streamed(), triton.InferenceServerException))
            assert streamed().message().startswith("UNAUTHENTICATED")
