"""The real GPT-2, and the queries, keys and values inside it.

For a machine that cannot reach the model hub, capture them elsewhere with
`python tests/support/gpt2.py FILE` and set SIDEWARP_GPT2_TENSORS=FILE.
"""

import os
import sys

import numpy as np
import pytest

MODEL = "openai-community/gpt2"
_FILES = ["*config.json", "model.safetensors", "tokenizer.json", "vocab.json", "merges.txt"]
_LAYERS = (0, 4, 11)
_TEXT = (
    "A server keeps its tables on the device, and a call carries only the ids that it needs. "
    "While one launch runs, the next calls gather in a queue, and they all leave together. "
) * 4


def model_folder(model=MODEL):
    """Downloads the model if need be. Skips the test if that fails."""
    import huggingface_hub

    try:
        return huggingface_hub.snapshot_download(model, allow_patterns=_FILES)
    except OSError as error:
        pytest.skip(f"{model} cannot be downloaded: {error}")


def captured_tensors():
    """[layer, q k v, 1, heads, tokens, dim]"""
    if path := os.environ.get("SIDEWARP_GPT2_TENSORS"):
        return np.load(path)
    import torch
    import transformers

    folder = model_folder()
    model = transformers.GPT2Model.from_pretrained(folder)
    outputs = []
    for layer in _LAYERS:
        model.h[layer].attn.c_attn.register_forward_hook(lambda _, __, out: outputs.append(out))
    with torch.no_grad():
        model(**transformers.AutoTokenizer.from_pretrained(folder)(_TEXT, return_tensors="pt"))
    split = torch.stack(outputs).unflatten(-1, (3, model.config.n_head, -1))
    return split.permute(0, 3, 1, 4, 2, 5).half().numpy()


if __name__ == "__main__":
    with open(sys.argv[1], "wb") as file:
        np.save(file, captured_tensors())
