"""Generates text with GPT-2 or another decoder: alone, and then with Sidewarp's help.

python client/examples/gpt2.py --address 127.0.0.1:7410 "The meaning of life is"
"""

import argparse
import inspect
import sys
from typing import Any

try:
    import sidewarp
    import sidewarp.transformers
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer
except ModuleNotFoundError as error:
    sys.exit(f"{__doc__}\nIt needs {error.name}; run: pip install './client/python[transformers]'")


def with_cache(model: Any, cache: Any) -> dict[str, Any]:
    """Earlier releases of Transformers have another name for the argument."""
    is_recent = "cache" in inspect.signature(model.forward).parameters
    return {"cache" if is_recent else "past_key_values": cache}


def generate(model: Any, tokenizer: Any, prompt: str, tokens: int, cache: Any = None) -> str:
    inputs = tokenizer(prompt, return_tensors="pt")
    ids = model.generate(
        **inputs,
        **with_cache(model, cache),
        max_new_tokens=tokens,
        do_sample=False,
        pad_token_id=tokenizer.eos_token_id,
    )
    return str(tokenizer.decode(ids[0]))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("prompt", nargs="?", default="The best way to serve a neural network is")
    parser.add_argument(
        "--address",
        help="of a running server, host:port or unix:PATH"
        " (default: $SIDEWARP_ADDRESS, or else 127.0.0.1:7410)",
    )
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub name or a folder")
    parser.add_argument("--tokens", type=int, default=30, help="how many to generate")
    parser.add_argument(
        "--dtype",
        choices=["float32", "float16", "bfloat16"],
        default="float32",
        help="the 16-bit types are faster on a GPU, but their rounding may flip a near tie",
    )
    args = parser.parse_args()
    if not args.prompt or args.tokens < 1:
        parser.error("the prompt must not be empty, and --tokens must be at least 1")

    with sidewarp.connect(args.address) as sw:
        sw.ping()  # Before a download that may take minutes.
        try:
            tokenizer = AutoTokenizer.from_pretrained(args.model)
            model = AutoModelForCausalLM.from_pretrained(
                args.model, dtype=getattr(torch, args.dtype)
            )
        except (OSError, ValueError) as error:
            parser.error(f"--model {args.model} cannot be loaded: {error}")
        texts = {"PyTorch": generate(model, tokenizer, args.prompt, args.tokens)}

        model.set_attn_implementation(sidewarp.transformers.register(sw))
        # Each step sends all keys and values so far.
        texts["Attention served"] = generate(model, tokenizer, args.prompt, args.tokens)

        # Each step sends one token. The prompt is computed once, and a fork shares its pages.
        with sidewarp.transformers.SidewarpCache(sw, model.config) as cache:
            prompt_ids = tokenizer(args.prompt, return_tensors="pt").input_ids
            if prompt_ids.shape[1] > 1:
                model(prompt_ids[:, :-1], **with_cache(model, cache))
            with cache.fork() as branch:
                texts["KV cache served"] = generate(
                    model, tokenizer, args.prompt, args.tokens, cache
                )
                texts["Its fork"] = generate(model, tokenizer, args.prompt, args.tokens, branch)

    for name, text in texts.items():
        print(f"{name + ':':<18}{text!r}")
    same = len(set(texts.values())) == 1
    print("The texts are the same." if same else "The texts differ.")
    return int(not same)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except sidewarp.Error as error:
        sys.exit(str(error))
