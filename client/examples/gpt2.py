"""Generates text with GPT-2, first alone and then with all of its attention served by Sidewarp.

python client/examples/gpt2.py --address 127.0.0.1:7410 "The meaning of life is"
"""

import argparse
import sys
from typing import Any

import sidewarp
import sidewarp.transformers
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def generate(model: Any, tokenizer: Any, prompt: str, tokens: int) -> str:
    inputs = tokenizer(prompt, return_tensors="pt")
    ids = model.generate(
        **inputs, max_new_tokens=tokens, do_sample=False, pad_token_id=tokenizer.eos_token_id
    )
    return str(tokenizer.decode(ids[0]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="The best way to serve a neural network is")
    parser.add_argument("--address", default="127.0.0.1:7410", help="host:port or unix:PATH")
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub name or a folder")
    parser.add_argument("--tokens", type=int, default=30, help="how many to generate")
    parser.add_argument(
        "--dtype",
        choices=["float32", "float16", "bfloat16"],
        default="float32",
        help="a server on a GPU needs a 16-bit type, in which rounding may flip a near tie",
    )
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=getattr(torch, args.dtype))
    local = generate(model, tokenizer, args.prompt, args.tokens)
    print(f"PyTorch:  {local!r}")

    with sidewarp.connect(args.address) as sw:
        model.set_attn_implementation(sidewarp.transformers.register(sw))
        served = generate(model, tokenizer, args.prompt, args.tokens)
    print(f"Sidewarp: {served!r}")

    print("The texts are the same." if served == local else "The texts differ.")
    return int(served != local)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except sidewarp.Error as error:
        sys.exit(str(error))
