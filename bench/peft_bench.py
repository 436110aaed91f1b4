"""LoRA on a language model in PyTorch with PEFT, in f32: the time of each step, as one JSON line.

A step is: zero_grad, forward, backward, fused AdamW, and reading the loss.
"""

import argparse
import json
import time
from typing import Any

import peft
import torch
import transformers
from torch import Tensor
from torch.nn import functional
from torch_bench import peak_memory_mb


def load_adapted(name: str, rank: int) -> Any:
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    return peft.get_peft_model(model, config).train()


def loss_of(model: Any, batch: int, length: int) -> Tensor:
    """On the tokens that lora_bench.cpp computes."""
    counting = torch.arange(batch * length + 1)
    tokens = counting * counting * 7919 % model.config.vocab_size
    logits = model(tokens[:-1].view(batch, length), use_cache=False).logits
    return functional.cross_entropy(logits.flatten(0, 1), tokens[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a hub name or a folder")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--length", type=int, default=512)
    parser.add_argument("--rank", type=int, default=8)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    model = load_adapted(options.model, options.rank)
    adapters = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(adapters, lr=1e-4, fused=True)
    seconds, losses = [], []
    for _ in range(options.steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = loss_of(model, options.batch, options.length)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    print(json.dumps({"seconds": seconds, "loss": losses, "peak_rss_mb": peak_memory_mb()}))


if __name__ == "__main__":
    main()
