"""Writes tests/data/peft.json: a tiny llama with adapters, and the gradients that PEFT gives them.

Run it with a Python that has torch, transformers and peft. peft_test.cpp has the same sizes.
"""

import json
import re
from pathlib import Path

import peft
import torch
import transformers
from torch import Tensor
from torch.nn import functional

NAMES = {
    "embed_tokens": "token_embd",
    "input_layernorm": "attn_norm",
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "gate_proj": "ffn_gate",
    "up_proj": "ffn_up",
    "down_proj": "ffn_down",
    "norm": "output_norm",
    "lm_head": "output",
}
# PEFT adapts the transpose of an embedding's table.
SUFFIXES = {
    "lora_A": ".lora_a",
    "lora_B": ".lora_b",
    "lora_embedding_A": ".lora_b",
    "lora_embedding_B": ".lora_a",
}


def gguf_name(name: str) -> str:
    words = name.split(".")
    layer = re.search(r"layers\.(\d+)", name)
    stem = next(NAMES[word] for word in words if word in NAMES)
    suffix = next((SUFFIXES[word] for word in words if word in SUFFIXES), "")
    return f"{f'blk.{layer[1]}.' if layer else ''}{stem}.weight{suffix}"


def stored(name: str, values: Tensor) -> dict[str, object]:
    values = values.T if "lora_embedding" in name else values
    return {"shape": values.shape, "values": [float(f"{x:.8g}") for x in values.flatten().tolist()]}


def main() -> None:
    torch.manual_seed(1)
    sizes = transformers.LlamaConfig(
        vocab_size=11,
        hidden_size=8,
        intermediate_size=12,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        rms_norm_eps=1e-5,
    )
    targets = [name for name in NAMES if "norm" not in name]
    lora = peft.LoraConfig(r=2, lora_alpha=3, target_modules=targets)
    model = peft.get_peft_model(transformers.LlamaForCausalLM(sizes), lora).double()
    weights = dict(model.named_parameters())
    for name, weight in weights.items():
        weight.data = torch.randint(-8, 9, weight.shape).double() / 16 + ("norm" in name)
    tokens, labels = torch.randint(11, (2, 2, 7))
    labels[0, :3] = -1
    logits = model(tokens).logits.flatten(0, 1)
    loss = functional.cross_entropy(logits, labels.flatten(), ignore_index=-1)
    gradients = torch.autograd.grad(loss, [x for x in weights.values() if x.requires_grad])
    trained = [name for name, weight in weights.items() if weight.requires_grad]
    fixture = {
        "tokens": stored("", tokens),
        "labels": stored("", labels),
        "loss": loss.item(),
        "weights": {gguf_name(name): stored(name, x) for name, x in weights.items()},
        "gradients": {
            gguf_name(name): stored(name, x) for name, x in zip(trained, gradients, strict=True)
        },
    }
    path = Path(__file__).parent.parent / "data" / "peft.json"
    path.write_text(json.dumps(fixture, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
