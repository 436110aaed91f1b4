"""LoRA with PEFT in bf16 on a random llama: the time of each step, as one JSON line.

The model has the sizes of one of random_model.py's, and the step is that of peft_bench.py.
"""

import argparse
import json
import time

import peft
import torch
import transformers
from peft_bench import loss_of
from random_model import MODELS


def main() -> None:
    llamas = [name for name, sizes in MODELS.items() if sizes.architecture == "llama"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=llamas)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--length", type=int, default=2048)
    parser.add_argument("--rank", type=int, default=8)
    options = parser.parse_args()
    sizes = MODELS[options.model]
    config = transformers.LlamaConfig(
        vocab_size=sizes.vocabulary,
        hidden_size=sizes.width,
        intermediate_size=sizes.hidden,
        num_hidden_layers=sizes.layers,
        num_attention_heads=sizes.heads,
        num_key_value_heads=sizes.kv_heads,
        head_dim=sizes.head_width,
        tie_word_embeddings=sizes.is_tied,
        max_position_embeddings=options.length,
    )
    torch.set_default_device(options.device)
    base = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    lora = peft.LoraConfig(r=options.rank, lora_alpha=2 * options.rank, target_modules="all-linear")
    model = peft.get_peft_model(base, lora).train()
    adapters = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(adapters, lr=1e-4, fused=True)
    seconds, losses = [], []
    for _ in range(options.steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast(options.device, torch.bfloat16):
            loss = loss_of(model, 1, options.length)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    line: dict[str, object] = {"seconds": seconds, "loss": losses}
    if options.device == "cuda":
        line["peak_gpu_mb"] = torch.cuda.max_memory_allocated() / 2**20
    print(json.dumps(line))


if __name__ == "__main__":
    main()
