"""Triton's client gets the bits that our own gets, from the same launches."""

import asyncio
import queue

import numpy as np
import pytest
from support.calls import assert_same_bits, put_random_tables, random_bags, random_qkv
from support.reference import BFLOAT16
from support.server import wait_until
from support.triton_calls import (
    infer,
    inputs_of,
    messages,
    stream_of,
    stub_of,
    triton,
    triton_aio,
)


def named_qkv(*args, **options):
    return dict(zip("qkv", random_qkv(*args, **options), strict=True))


def ragged(seed, tables):
    bags = random_bags(seed, tables)
    return {"ids": bags["ids"], "lengths": bags["lengths"]}


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BFLOAT16], ids=np.dtype)
def test_attention_in_each_type(client, own, dtype):
    qkv = named_qkv(0, dtype=dtype)
    assert_same_bits(infer(client, "attention", **qkv), own.attention(**qkv))


@pytest.mark.parametrize(
    ("parameters", "options"),
    [
        ({"causal": True, "q_offset": 0}, None),
        ({"scale": 0.1234567891, "softcap": 2}, None),
        ({"round_mode": "rtz"}, None),
        ({"window_left": 5, "window_right": 0}, {"window": (5, 0)}),
        ({"causal": "true", "scale": "0.5"}, {"causal": True, "scale": 0.5}),
    ],
    ids=str,
)
def test_attention_options_are_parameters(client, own, parameters, options):
    qkv = named_qkv(1)
    out = infer(client, "attention", parameters, **qkv)
    assert_same_bits(out, own.attention(**qkv, **(options or parameters)))
    assert not np.array_equal(out, own.attention(**qkv))


def test_attention_with_optional_inputs_and_lse(client, own):
    rng = np.random.default_rng(2)
    arrays = {name: x.transpose(0, 2, 1, 3) for name, x in named_qkv(2).items()}
    arrays["mask"] = rng.random((1, 1, 33, 47)) < 0.7
    arrays["alibi_slopes"], arrays["sinks"] = rng.random((2, 4), np.float32)
    result = client.infer(
        "attention",
        inputs_of(**arrays),
        model_version="1",
        outputs=[triton.InferRequestedOutput(name) for name in ("lse", "out")],
        parameters={"layout": "bhsd"},
        request_id="mine",
        priority=3,
        timeout=600_000_000,
    )
    out, lse = own.attention(**arrays, layout="bhsd", return_lse=True)
    assert_same_bits(result.as_numpy("out"), out)
    assert_same_bits(result.as_numpy("lse"), lse)
    reply = result.get_response()
    assert (reply.model_name, reply.model_version, reply.id) == ("attention", "1", "mine")
    assert [output.name for output in reply.outputs] == ["lse", "out"]


def test_packed_attention(client, own):
    arrays = {name: x[0] for name, x in named_qkv(3).items()}
    arrays |= {"cu_seqlens_q": np.int32([0, 3, 33]), "cu_seqlens_k": np.int64([0, 20, 47])}
    assert_same_bits(infer(client, "attention", **arrays), own.attention(**arrays))


def test_a_lookup_reads_every_table_unless_it_names_some(client, own, shop):
    bags = ragged(0, shop)
    assert_same_bits(infer(client, "shop", **bags), own.lookup("shop", ["t0", "t1"], **bags))
    expected = own.lookup("shop", ["t1", "t1"], **bags)
    for naming in ({"features": "t1,t1"}, {"feature_lines": "t1\nt1\n"}):
        assert_same_bits(infer(client, "shop", naming, **bags), expected)


def test_lookup_options_are_parameters(client, own, shop):
    arrays = {
        "ids": np.int64([5, 1, -1, 777, 2, 3]),
        "offsets": np.int32([0, 1, 4, 6]),
        "weights": np.float32([1, 2, 3, 4, 5, 6]),
    }
    same = {"padding_id": -1, "on_bad_id": "skip", "out_dtype": "float16"}
    parameters = same | {"pooling": "sum,mean", "once": 0}
    result = client.infer("shop", inputs_of(**arrays), parameters=parameters)
    expected = own.lookup("shop", ["t0", "t1"], **arrays, **same, pooling=["sum", "mean"], once=[0])
    assert_same_bits(result.as_numpy("out"), expected)
    assert result.get_response().parameters["skipped_ids"].int64_param == 1


@pytest.mark.parametrize("batch", [0, 1, 7])
def test_ids_with_three_axes_are_bags_of_one_length(client, own, shop, batch):
    rng = np.random.default_rng(batch)
    ids, weights = rng.integers(0, 100, (2, batch, 5)), rng.random((2, batch, 5), np.float32)
    lengths = np.full(2 * batch, 5)
    expected = own.lookup("shop", list(shop), ids.ravel(), lengths=lengths, weights=weights.ravel())
    assert_same_bits(infer(client, "shop", ids=ids, weights=weights), expected)


def test_typed_contents_give_what_raw_ones_give(cpu_server, client, shop):
    lists = {"FP32": "fp32", "INT32": "int", "INT64": "int64", "BOOL": "bool"}
    attention = named_qkv(4, 3, 5, dtype=np.float32) | {"mask": np.tri(3, 5, dtype=bool)}
    lookup = {"ids": np.int64([1, 2, 3]), "lengths": np.int32([1, 2])}
    with stub_of(cpu_server) as stub:
        for model, arrays in [("attention", attention), ("shop", lookup)]:
            request = messages.ModelInferRequest(model_name=model)
            for name, array in arrays.items():
                datatype = triton.np_to_triton_dtype(array.dtype)
                contents = {f"{lists[datatype]}_contents": array.ravel().tolist()}
                request.inputs.add(
                    name=name, datatype=datatype, shape=array.shape, contents=contents
                )
            out = triton.InferResult(stub.ModelInfer(request)).as_numpy("out")
            assert_same_bits(out, infer(client, model, **arrays))


def test_a_result_of_many_megabytes(client, own):
    table = put_random_tables(own, "wide", dims=(4096,))["t0"]
    ids = np.arange(1000).reshape(1, -1, 1) % 100
    assert_same_bits(infer(client, "wide", ids=ids), table[ids.ravel()])


def test_the_asyncio_client(cpu_server, own, shop):
    calls = [ragged(seed, shop) for seed in range(8)]

    async def requests():
        for bags in calls:
            yield {"model_name": "shop", "inputs": inputs_of(**bags)}

    async def run():
        async with triton_aio.InferenceServerClient(cpu_server.address) as client:
            unary = await asyncio.gather(*(client.infer("shop", inputs_of(**b)) for b in calls))
            return unary + [result async for result, _ in client.stream_infer(requests())]

    for result, bags in zip(asyncio.run(run()), calls * 2, strict=True):
        assert_same_bits(result.as_numpy("out"), own.lookup("shop", list(shop), **bags))


def test_callbacks_streams_and_our_own_calls_share_one_launch(start_server):
    """Nothing is launched until all nine wait."""
    server = start_server("--batch-delay-us", 600_000_000, "--max-batch-requests", 9)
    with server.connect() as own, triton.InferenceServerClient(server.address) as client:
        tables = put_random_tables(own, "shop")
        calls = [ragged(seed, tables) for seed in range(3)]
        futures, mailboxes = [], [queue.Queue() for _ in calls]
        with stream_of(client) as next_answer:
            for bags, box in zip(calls, mailboxes, strict=True):
                futures.append(own.submit_lookup("shop", list(tables), **bags))
                client.async_stream_infer("shop", inputs_of(**bags))
                client.async_infer(
                    "shop", inputs_of(**bags), lambda result, error, box=box: box.put(result)
                )
            for future, box in zip(futures, mailboxes, strict=True):
                assert_same_bits(next_answer().as_numpy("out"), future.result())
                assert_same_bits(box.get(timeout=60).as_numpy("out"), future.result())
    wait_until(lambda: server.metrics().total("sidewarp_launches_total", op="lookup") == 1)
    assert server.metrics().total("sidewarp_requests_total", op="lookup") == 9
