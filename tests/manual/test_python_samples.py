"""Every Python sample of the manual is run as it stands, but for its addresses."""

import ast
import asyncio
import contextlib
import inspect
from pathlib import Path

import numpy as np
import pytest
import sidewarp
import torch
import transformers
from support import gpt2, manual, reference
from support.calls import assert_same_bits, random_array, random_qkv, read_rows
from support.reference import BFLOAT16

COVERED = set()


def runs(*pages, words):
    """Gives the test, as `text`, the sample with `words` of each page."""
    texts = [manual.sample(page, "python", words) for page in pages]
    COVERED.update(texts)
    return pytest.mark.parametrize("text", texts, ids=pages)


@pytest.fixture
def sw(own_server):
    with own_server.connect("auto") as client:
        yield client


@pytest.fixture
def run(sw, stand_ins):
    """Takes what a sample has not defined itself, and returns all names after it."""

    def run_sample(text, **given):
        names = {"np": np, "torch": torch, "sidewarp": sidewarp, "sw": sw, **given}
        source = manual.readdressed(text, stand_ins)
        ended = eval(compile(source, "sample", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        if inspect.iscoroutine(ended):
            asyncio.run(ended)
        for value in names.values():
            if isinstance(value, sidewarp.Client):
                stack.callback(value.close)
        return names

    with contextlib.ExitStack() as stack:
        yield run_sample


def tokens(seed, count):
    return [x[0] for x in random_qkv(seed, count, count, heads=8, kv_heads=8, dim=128)]


def assert_causal(out, q, k, v):
    reference.assert_attention(out[None], None, q[None], k[None], v[None], causal=True)


def test_no_sample_is_left_out():
    pages = [page for page in manual.PAGES if page.name != "triton-clients.md"]  # See tests/oip.
    assert {text for page in pages for text in manual.samples(page, "python")} == COVERED


@runs("README.md", "docs/python.md", words="np.random.randn(3")
def test_the_first_calls(run, sw, text):
    names = run(text)
    assert_causal(names["out"].reshape(128, 8, 64), *(names[name][0] for name in "qkv"))
    rows = read_rows(sw, "shop", "item", [3, 14, 15])
    np.testing.assert_allclose(names["pooled"], [rows[:2].mean(0), rows[2]], atol=1e-6)


@runs("docs/attention.md", words="return_lse")
def test_attention(run, text):
    q, k, v = random_qkv(0)
    names = run(text, q=q, k=k, v=v)
    reference.assert_attention(names["out"], names["lse"], q, k, v, causal=True)


@runs("docs/python.md", words="Tls(")
def test_tokens_and_tls(run, text):
    assert run(text, token="secret")["sw"].list_models() == ()


@runs("docs/python.md", words="replicas =")
def test_connecting_to_many(run, text):
    names = run(text)
    assert len(names["shards"].status().devices) == 3
    assert [model.name for model in names["replicas"].list_models()] == ["shop"]


@runs("docs/many-servers.md", words="shard_by")
def test_shards(run, tables, text):
    out = run(text, ids=[1, 2, 19], lengths=[1, 2])["out"]
    expected = [np.concatenate([tables["user"][1], tables["item"][[2, 19]].mean(0)])]
    np.testing.assert_allclose(out, expected, atol=1e-6)


@runs("docs/embeddings.md", words="put_tables")
def test_bags(run, tables, text):
    users, items = tables.values()
    expected = np.block([[users[7], items[[1, 5, 9]].sum(0)], [users[2], np.zeros(32)]])
    np.testing.assert_allclose(run(text, users=users, items=items)["out"], expected, atol=1e-6)


@runs("docs/python.md", words="Zeros(")
def test_formats_and_keys(run, tables, text):
    users, items = tables.values()
    scores = run(text, users=users, items=items, user_ids=np.arange(20)[::-1])["scores"]
    assert_same_bits(scores[:, :32], users[[12] * 3])
    np.testing.assert_allclose(scores[:, 32:], items[[1, 5, 9]], atol=0.03)


@runs("docs/python.md", words="keep_ids")
def test_writes(run, sw, text):
    rows, grads = np.ones((2, 32), np.float32), np.full((2, 32), 3, np.float32)
    assert_same_bits(run(text, ids=[4, 6], lengths=[1, 1], rows=rows, grads=grads)["pooled"], rows)
    np.testing.assert_allclose(read_rows(sw, "shop", "user", [4, 6]), 0.99, atol=1e-6)


@runs("docs/table-files.md", words="glove")
def test_files_and_words(run, text):
    Path("glove.6B.50d.txt").write_text("the 0.5 1.5\ncat 1.5 2.5\nsat 9.5 9.5\n")
    run(text)
    assert run(WORDS)["vectors"].tolist() == [[1, 2]]


COVERED.add(WORDS := manual.sample("docs/table-files.md", "python", "word_keys"))


@runs("docs/table-files.md", words="TextFormat")
def test_a_text_format(run, sw, text):
    Path("items.csv").write_text("0,1204,3,4\n1,77,5,6\n")
    run(text)
    assert read_rows(sw, "shop", "items", [77]).tolist() == [[5, 6]]


@runs("docs/python.md", words="EmbeddingBagCollection")
def test_torchrec(run, sw, text):
    torchrec = pytest.importorskip("torchrec")
    sw.unload_model("shop")
    configs = [torchrec.EmbeddingBagConfig(name="user", embedding_dim=4, num_embeddings=9)]
    trained = torchrec.EmbeddingBagCollection(configs)
    features = torchrec.KeyedJaggedTensor(["user"], torch.tensor([5]), lengths=torch.tensor([1]))
    run(text, configs=configs, trained=trained, head=torch.sum, keyed_jagged_tensor=features)
    before = trained.embedding_bags["user"].weight.detach().numpy()[[5]]
    np.testing.assert_allclose(read_rows(sw, "shop", "user", [5]), before - 0.01, atol=1e-6)


@runs("docs/kv-cache.md", "docs/python.md", words="kv.fork()")
def test_kv_caches(run, text):
    (q, k, v), (q2, k2, v2) = tokens(0, 120), tokens(1, 2)
    names = run(text, layer=3, q=q, k=k, v=v, q2=q2, k2=k2, v2=v2)
    assert_causal(names["out"], q, k, v)
    assert names["branch"].lengths[3] == 120 + ("outs" in names)


@runs("docs/python.md", words="sw.merge")
def test_merging(run, sw, text):
    q, k, v = tokens(0, 9)
    old, recent = (sw.kv_cache(layers=1, kv_heads=8, head_dim=128, dtype=BFLOAT16) for _ in "ab")
    old.append(0, k[:8], v[:8])
    out = run(text, old=old, recent=recent, layer=0, q=q[8:], k=k[8:], v=v[8:])["out"]
    assert_causal(out, q[8:], k, v)


@runs("docs/python.md", words="sw.empty")
def test_a_result_in_place(run, tables, text):
    assert_same_bits(run(text)["out"][1], tables["item"][15])


@runs("docs/python.md", words="futures =")
def test_futures(run, sw, text):
    table = random_array(np.random.default_rng(0), (1000, 8))
    sw.put_tables("shop", {"item": table})
    assert_same_bits(np.concatenate(run(text)["rows"]), table)


@runs("docs/python.md", words="aio.connect")
def test_asyncio(run, sw, text):
    (q, k, v), step = random_qkv(0), dict(zip(("q1", "k1", "v1"), tokens(0, 3), strict=True))
    names = run(text, asyncio=asyncio, queries=[q, -q], k=k, v=v, **step)
    assert_same_bits(names["outs"][1], sw.attention(-q, k, v))
    assert_causal(names["out"], *step.values())


@runs("docs/python.md", words="served_by")
def test_in_place_of_pytorch(run, own_server, text):
    def model(x):
        return torch.nn.functional.scaled_dot_product_attention(x, x, x)

    x = torch.randn(1, 2, 5, 8, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(run(text, q=x, k=x, v=x, x=x, model=model)["out"], model(x))
    assert own_server.metrics().total("sidewarp_requests_total", op="attention") == 2


@runs("docs/python.md", words="from_pretrained")
def test_transformers(run, own_server, text):
    text = text.replace(gpt2.MODEL, gpt2.model_folder())
    model = run(text, AutoModelForCausalLM=transformers.AutoModelForCausalLM)["model"]
    inputs = {"input_ids": torch.tensor([[464, 3797]]), "max_new_tokens": 2, "do_sample": False}
    assert torch.equal(run(CACHE, model=model, inputs=inputs)["ids"], model.generate(**inputs))
    calls = own_server.metrics().total
    assert [calls("sidewarp_requests_total", op=op) for op in ("attention", "kv_attend")] == [
        24
    ] * 2


COVERED.add(CACHE := manual.sample("docs/python.md", "python", "SidewarpCache("))
