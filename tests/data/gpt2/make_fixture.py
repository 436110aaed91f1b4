#!/usr/bin/env python3
# /// script
# dependencies = ["safetensors", "torch", "transformers"]
# ///
"""Write a tiny random GPT-2, and the activations that Hugging Face's code computes with it.

Run from the project's root: PYTHONPATH=python tests/data/gpt2/make_fixture.py
"""

import json
from pathlib import Path

import torch
from einloom_activations import record_activations
from safetensors.torch import save_file
from transformers import GPT2Config, GPT2LMHeadModel

SIZES = {"vocab_size": 50, "n_positions": 16, "n_embd": 24, "n_head": 3, "n_layer": 2}
TOKENS = [3, 14, 15, 9, 26, 5, 35]


def main() -> None:
    folder = Path(__file__).parent
    torch.manual_seed(1)
    model = GPT2LMHeadModel(GPT2Config(**SIZES, bos_token_id=0, eos_token_id=0)).eval()
    weights = model.transformer.state_dict()
    for name, weight in weights.items():
        # Embeddings as small as the real ones, and no scale or bias that could go unnoticed.
        is_scale = "ln_" in name and name.endswith("weight")
        weight.normal_(float(is_scale), 0.1 if name.startswith("w") else 0.2)
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(SIZES) + "\n")
    with record_activations(model, folder / "activations.safetensors"):
        model(torch.tensor([TOKENS]))


if __name__ == "__main__":
    main()
