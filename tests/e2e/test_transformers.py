"""Small models with random weights give the same logits with their attention served."""

import pytest
import sidewarp.transformers
import torch
import transformers
from support.calls import fails_with
from support.tiny_models import DECODERS, GROUPED, SIZES, assert_close, batch, build


@pytest.fixture
def served(cpu_server):
    """The name of the attention implementation. The test must use it."""
    with cpu_server.connect("shm") as sw:
        before = sw.status().devices[0].launched_requests
        yield sidewarp.transformers.register(sw)
        assert sw.status().devices[0].launched_requests > before


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("padded", [False, True], ids=["unpadded", "padded"])
@pytest.mark.parametrize("name", DECODERS)
def test_generation(served, name, padded, cache):
    def logits(implementation):
        model = build(transformers.AutoModelForCausalLM, *DECODERS[name], implementation)
        return model.generate(
            **batch(padded),
            max_new_tokens=4,
            do_sample=False,
            cache_implementation=cache,
            output_logits=True,
            return_dict_in_generate=True,
        ).logits

    assert_close(logits(served), logits("eager"))


def test_several_tokens_after_a_cached_prefix(served):
    ids = batch(False)["input_ids"]
    expected = build(transformers.AutoModel, "llama", GROUPED, "eager")(ids).last_hidden_state
    model = build(transformers.AutoModel, "llama", GROUPED, served)
    cache = transformers.DynamicCache()
    parts = [model(part, None, None, cache).last_hidden_state for part in ids.split(5, dim=1)]
    assert_close(torch.cat(parts, dim=1), expected)


@pytest.mark.parametrize("padded", [False, True], ids=["unpadded", "padded"])
def test_an_encoder_sees_both_ways(served, padded):
    actual, expected = (
        build(transformers.AutoModel, "bert", SIZES, name)(**batch(padded)).last_hidden_state
        for name in (served, "eager")
    )
    assert_close(actual, expected)


def test_position_bias_and_cross_attention(served):
    sizes = {"vocab_size": 50, "d_model": 32, "d_ff": 32, "d_kv": 8, "num_layers": 1}
    inputs = batch(True) | {"decoder_input_ids": batch(False)["input_ids"][:, :4]}
    actual, expected = (
        build(transformers.AutoModel, "t5", sizes, name)(**inputs).last_hidden_state
        for name in (served, "eager")
    )
    assert_close(actual, expected)


def test_training_is_refused(served):
    model = build(transformers.AutoModel, "llama", GROUPED, served)
    model(**batch(False))
    with fails_with("INVALID_ARGUMENT", "model.eval()"):
        model.train()(**batch(False))
