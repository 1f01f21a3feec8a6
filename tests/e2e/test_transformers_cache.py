"""Models generate what they do locally, with their keys and values in Sidewarp."""

import copy
import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest
import sidewarp.transformers
import torch
import transformers
from sidewarp.transformers import SidewarpCache
from support import gpt2
from support.calls import fails_with
from support.kv import pages_used
from support.tiny_models import DECODERS, assert_close, batch, build

PROMPTS = [f"{start} {n}" for start in ("The year", "I think that chapter") for n in range(8)]


@pytest.fixture
def sw(server):
    with server.connect("shm") as client:
        yield client


def tiny(name, implementation):
    return build(transformers.AutoModelForCausalLM, *DECODERS[name], implementation)


def with_cache(cache):
    """Earlier releases of Transformers have another name for the argument."""
    is_recent = "cache" in inspect.signature(transformers.LlamaForCausalLM.forward).parameters
    return {"cache" if is_recent else "past_key_values": cache}


def generate(model, inputs, cache=None, **options):
    options = {"max_new_tokens": 4, "do_sample": False, "pad_token_id": 0} | options
    return model.generate(
        **inputs, **with_cache(cache), output_logits=True, return_dict_in_generate=True, **options
    )


@pytest.mark.parametrize("name", [gpt2.MODEL, "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_real_models_give_the_same_greedy_text(sw, name):
    folder = gpt2.model_folder(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    inputs = tokenizer(PROMPTS, return_tensors="pt", padding=True)
    expected = generate(model, inputs).sequences

    model.set_attn_implementation(sidewarp.transformers.register(sw))
    with SidewarpCache(sw, model.config) as cache:
        begun = generate(model, inputs, cache, max_new_tokens=2).sequences
        mask = torch.cat([inputs.attention_mask, torch.ones_like(begun[:, -2:])], dim=1)
        for branch in (cache.fork(), cache):
            inputs = {"input_ids": begun, "attention_mask": mask}
            assert torch.equal(
                generate(model, inputs, branch, max_new_tokens=2).sequences, expected
            )


@pytest.mark.parametrize("padded", [False, True], ids=["unpadded", "padded"])
@pytest.mark.parametrize("name", DECODERS)
def test_a_layer_takes_one_call_a_step(sw, server, name, padded):
    model = tiny(name, sidewarp.transformers.register(sw))
    before = server.metrics().total("sidewarp_requests_total", op="kv_attend")
    with SidewarpCache(sw, model.config) as cache:
        logits = generate(model, batch(padded), cache).logits
    assert_close(logits, generate(tiny(name, "eager"), batch(padded)).logits)
    assert server.metrics().total("sidewarp_requests_total", op="kv_attend") == before + 2 * 4


def test_a_batch_keeps_to_one_of_many_servers(cpu_server, start_server):
    with sidewarp.connect([cpu_server.address, start_server().address]) as sw:
        model = tiny("grouped heads", sidewarp.transformers.register(sw))
        with SidewarpCache(sw, model.config) as cache:
            logits = generate(model, batch(True), cache).logits
    assert_close(logits, generate(tiny("grouped heads", "eager"), batch(True)).logits)


def test_sixteen_threads_go_on_from_one_prompt(sw):
    model, local = (tiny("grouped heads", n) for n in (sidewarp.transformers.register(sw), "eager"))
    prompt = batch(False)["input_ids"][:1]
    inputs = [{"input_ids": torch.cat([prompt, torch.tensor([[n + 3]])], 1)} for n in range(16)]
    with SidewarpCache(sw, model.config) as cache, ThreadPoolExecutor(16) as threads:
        model(prompt, **with_cache(cache))
        results = list(threads.map(lambda x: generate(model, x, copy.deepcopy(cache)), inputs))
    for own, result in zip(inputs, results, strict=True):
        assert torch.equal(result.sequences, generate(local, own).sequences)


@pytest.mark.parametrize(
    ("inputs", "options"),
    [
        (batch(True), {"num_beams": 3}),
        ({"input_ids": torch.tensor([[5, 6, 7, 5, 6, 8, 5, 6]])}, {"prompt_lookup_num_tokens": 3}),
    ],
    ids=["beams fork", "rejected guesses are cut off"],
)
def test_other_ways_to_decode(start_server, inputs, options):
    with start_server().connect("shm") as sw:
        model = tiny("grouped heads", sidewarp.transformers.register(sw))
        with SidewarpCache(sw, model.config) as cache:
            result = generate(model, inputs, cache, **options)
        assert pages_used(sw) == 0
    expected = generate(tiny("grouped heads", "eager"), inputs, **options)
    assert torch.equal(result.sequences, expected.sequences)
    assert_close(result.logits, expected.logits)


def test_a_mask_of_the_callers_own(sw):
    ids = batch(False)["input_ids"]
    shown = torch.rand(2, 1, 9, 9, generator=torch.Generator().manual_seed(0)).tril() > 0.4
    mask = torch.where(shown | torch.eye(9, dtype=torch.bool), 0, -torch.inf)
    model = tiny("grouped heads", sidewarp.transformers.register(sw))
    with SidewarpCache(sw, model.config) as cache:
        parts = [
            model(ids[:, start:end], mask[:, :, start:end, :end], **with_cache(cache)).logits
            for start, end in [(0, 5), (5, 9)]
        ]
    assert_close(torch.cat(parts, 1), tiny("grouped heads", "eager")(ids, mask).logits)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 0.02), ("float8_e4m3fn", 0.25)])
def test_narrower_storage(sw, dtype, tolerance):
    model = tiny("grouped heads", sidewarp.transformers.register(sw))
    with SidewarpCache(sw, model.config, dtype=dtype) as cache:
        logits = model(**batch(False), **with_cache(cache)).logits
    expected = tiny("grouped heads", "eager")(**batch(False)).logits
    assert 1e-4 < (logits - expected).norm() / expected.norm() < tolerance


def test_misuse_is_refused(sw):
    model = tiny("grouped heads", "eager")
    with SidewarpCache(sw, model.config) as cache:
        with fails_with("INVALID_ARGUMENT", "'eager'", "register"):
            model(**batch(True), **with_cache(cache))
        model.set_attn_implementation(sidewarp.transformers.register(sw))
        model(**batch(True), **with_cache(cache))
        with fails_with("INVALID_ARGUMENT", "batch has 1"):
            model(torch.tensor([[3]]), **with_cache(cache))
        with fails_with("INVALID_ARGUMENT", "was padding"):
            model(torch.tensor([[3], [4]]), **with_cache(cache))
