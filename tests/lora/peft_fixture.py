"""Writes tests/data/peft.json: a tiny llama with adapters, and the gradients that PEFT gives them.

It also has the loss and the gradients of TRL's DPO for the same weights. Run it with a Python that
has torch, transformers, peft and trl. peft_test.cpp has the same sizes.
"""

import json
import re
import tempfile
from pathlib import Path

import datasets
import peft
import tokenizers
import torch
import transformers
import trl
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


def preferences(model):
    """Two pairs, through TRL's own tokenizing, collating and loss. A word stands for its number."""
    # TRL takes no adapter on the output.
    model.base_model.model.lm_head = model.base_model.model.lm_head.base_layer
    model.peft_config["default"].target_modules.remove("lm_head")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(i): i for i in range(11)}, "0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token="10", pad_token="0"
    )
    rows = [
        {"prompt": "1 2 3", "chosen": " 4 5 10", "rejected": " 6 10"},
        {"prompt": "7 8", "chosen": " 9 10", "rejected": " 2 2 3 4 10"},
    ]
    with tempfile.TemporaryDirectory() as folder:
        options = trl.DPOConfig(
            folder, beta=0.3, use_cpu=True, bf16=False, gradient_checkpointing=False, report_to=[]
        )
        data = datasets.Dataset.from_list(rows)
        trainer = trl.DPOTrainer(
            model, args=options, train_dataset=data, processing_class=tokenizer
        )
        # TRL takes a copy of the first adapters as the reference. einloom takes the base.
        if "ref" in model.peft_config:
            model.delete_adapter("ref")
        loss = trainer.compute_loss(model, trainer.data_collator(list(trainer.train_dataset)))
    trained = {name: x for name, x in model.named_parameters() if x.requires_grad}
    gradients = torch.autograd.grad(loss, list(trained.values()))
    return {
        "rows": [{key: list(map(int, text.split())) for key, text in row.items()} for row in rows],
        "beta": options.beta,
        "loss": loss.item(),
        "gradients": {
            gguf_name(name): stored(name, x) for name, x in zip(trained, gradients, strict=True)
        },
    }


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
    fixture["preferences"] = preferences(model)
    path = Path(__file__).parent.parent / "data" / "peft.json"
    path.write_text(json.dumps(fixture, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
