"""LoRA on a language model in PyTorch with PEFT: the time of each step, as one JSON line.

A step is: zero_grad, forward, backward, fused AdamW, and reading the loss.
"""

import argparse
import json
import time
from typing import Any

import peft
import torch
import transformers
from random_model import DELTA_HEADS, MODELS, Model
from torch import Tensor
from torch.nn import functional
from torch_bench import floor_ms, peak_memory_mb, turns

LLAMAS = [name for name, sizes in MODELS.items() if sizes.architecture == "llama"]


def config_of(sizes: Model) -> Any:
    kind = {"llama": transformers.LlamaConfig, "qwen35": transformers.Qwen3_5TextConfig}
    delta_heads = {f"linear_num_{part}_heads": DELTA_HEADS for part in ("key", "value")}
    return kind[sizes.architecture](
        vocab_size=sizes.vocabulary,
        hidden_size=sizes.width,
        intermediate_size=sizes.hidden,
        num_hidden_layers=sizes.layers,
        num_attention_heads=sizes.heads,
        num_key_value_heads=sizes.kv_heads,
        head_dim=sizes.head_width,
        tie_word_embeddings=sizes.is_tied,
        **(delta_heads if sizes.architecture == "qwen35" else {}),
    )


def load_adapted(name: str, rank: int, dtype: torch.dtype = torch.float32) -> Any:
    transformers.logging.disable_progress_bar()
    if name in LLAMAS:
        model = transformers.AutoModelForCausalLM.from_config(config_of(MODELS[name]), dtype=dtype)
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    return peft.get_peft_model(model, config).train()


def loss_of(model: Any, batch: int, length: int) -> Tensor:
    """On the tokens that lora_bench.cpp computes."""
    counting = torch.arange(batch * length + 1)
    tokens = counting * counting * 7919 % model.config.vocab_size
    logits = model(tokens[:-1].view(batch, length), use_cache=False).logits
    return functional.cross_entropy(logits.flatten(0, 1), tokens[1:])


def matmul_flop(model: Any, tokens: int) -> int:
    """Each matrix has a forward and a backward product, and a trained one its gradient too."""
    matrices = (part.weight for part in model.modules() if isinstance(part, torch.nn.Linear))
    return sum(2 * tokens * int(each.numel()) * (2 + each.requires_grad) for each in matrices)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help=f"a hub name, a folder, or for random weights {LLAMAS}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=["f32", "bf16"], default="f32")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--steps", type=int, default=4, help="the first is for warming up")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--length", type=int, default=512)
    parser.add_argument("--rank", type=int, default=8)
    parser.add_argument("--turns", action="store_true", help="go on for each line of input")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    if options.device == "cuda":
        torch.set_default_device("cuda")
    in_bf16 = options.precision == "bf16"
    model = load_adapted(options.model, options.rank, torch.bfloat16 if in_bf16 else torch.float32)
    adapters = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(adapters, lr=1e-4, fused=True)
    seconds, losses = [], []
    for turn in turns() if options.turns else [0]:
        for _ in range(options.steps - (turn > 0)):
            start = time.perf_counter()
            optimizer.zero_grad()
            with torch.autocast(options.device, torch.bfloat16, enabled=in_bf16):
                loss = loss_of(model, options.batch, options.length)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            seconds.append(time.perf_counter() - start)
        line: dict[str, object] = {"seconds": seconds[-options.steps :], "loss": losses}
        if options.device == "cuda":
            line["peak_gpu_mb"] = torch.cuda.max_memory_allocated() / 2**20
        else:
            line["peak_rss_mb"] = peak_memory_mb()
        if options.turns:
            line["floor_ms"] = floor_ms(matmul_flop(model, options.batch * options.length))
        print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
