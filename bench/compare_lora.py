"""Compares LoRA in einloom and in PyTorch with PEFT, on one llama in both of their formats.

It runs lora-bench and peft_bench.py in turns, each run a process of its own, and prints a table.
With --gradients it compares the adapters' gradients instead, for which the GGUF must be f16, and
the exit status is 1 if they differ.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import peft_bench
import torch
from torch import Tensor

HERE = Path(__file__).resolve().parent
EINLOOM = str(HERE.parent / "build/bin/lora-bench")
GRADIENT_TOLERANCE = 1e-3
GGUF_NAMES = {
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "o_proj": "attn_output",
    "gate_proj": "ffn_gate",
    "up_proj": "ffn_up",
    "down_proj": "ffn_down",
}


def compare_cost(options: argparse.Namespace, flags: list[str]) -> None:
    commands = {
        "einloom": [EINLOOM, options.gguf],
        "PyTorch with PEFT": [sys.executable, str(HERE / "peft_bench.py"), options.original],
    }
    runs: dict[str, list[dict[str, Any]]] = {side: [] for side in commands}
    for _ in range(options.rounds):
        for side, command in commands.items():
            runs[side].append(json.loads(subprocess.check_output(command + flags)))
    tokens = options.batch * options.length
    rates = {side: [tokens / median(run["seconds"][1:]) for run in runs[side]] for side in runs}
    memory = {side: max(run["peak_rss_mb"] for run in runs[side]) for side in runs}
    print("| | Tokens a second | Peak memory, MB | First loss |\n|---|--:|--:|--:|")
    for side in runs:
        loss = runs[side][0]["loss"][0]
        print(f"| {side} | {median(rates[side]):.0f} | {memory[side]:.0f} | {loss:.3f} |")
    ratios = [ours / theirs for ours, theirs in zip(*rates.values(), strict=True)]
    ours, theirs = memory.values()
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"| Ratio | {median(ratios):.2f} ({spread}) | {ours / theirs:.2f} | |")


def gguf_name(name: str) -> str:
    layer, _, matrix, adapter = name.partition("layers.")[2].split(".")[:4]
    return f"blk.{layer}.{GGUF_NAMES[matrix]}.weight.{adapter.lower()}"


def in_gguf_order(name: str, values: Tensor, head: int) -> Tensor:
    """Hugging Face rotates the two halves of a head; llama.cpp rotates neighbouring channels."""
    if name.endswith(("attn_q.weight.lora_b", "attn_k.weight.lora_b")):
        values = values.view(-1, 2, head // 2, values.shape[1]).transpose(1, 2)
    return values.detach().flatten()


def compare_gradients(options: argparse.Namespace, flags: list[str]) -> bool:
    torch.manual_seed(1)
    model = peft_bench.load_adapted(options.original, options.rank)
    adapters = {}
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            adapters[gguf_name(name)] = weight
            weight.data.normal_(0, 0.02)  # with B at zero, A would have no gradient
        elif weight.ndim == 2:
            weight.data = weight.data.half().float()
    peft_bench.loss_of(model, options.batch, options.length).backward()

    names, head = sorted(adapters), model.config.head_dim
    with tempfile.NamedTemporaryFile() as file:
        values = [in_gguf_order(name, adapters[name], head) for name in names]
        torch.cat(values).numpy().tofile(file.name)
        subprocess.check_call([EINLOOM, options.gguf, "--gradients", file.name, *flags])
        ours = torch.from_numpy(np.fromfile(file.name, np.float32)).split([*map(len, values)])
    theirs = [in_gguf_order(name, adapters[name].grad, head) for name in names]
    gaps = [float((a - b).abs().max() / b.abs().max()) for a, b in zip(ours, theirs, strict=True)]
    print(
        f"{len(gaps)} gradients. The largest difference in each, as a share of its largest value:"
        f" {median(gaps):.1e} in the median, {np.max(gaps):.1e} at most"
    )
    return bool(np.max(gaps) <= GRADIENT_TOLERANCE)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gguf", help="the model as einloom reads it")
    parser.add_argument("original", help="the model's hub name or folder")
    parser.add_argument("--gradients", action="store_true")
    parser.add_argument("--rounds", type=int, default=3, help="pairs of runs")
    shared = {"threads": 2, "steps": 4, "batch": 1, "length": 512, "rank": 8}
    for name, default in shared.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if options.steps < 2 or options.rounds < 1:
        parser.error("it needs a round of two steps at least, since the first is not timed")
    flags = [f"--{name}={getattr(options, name)}" for name in shared]
    if options.gradients:
        return 0 if compare_gradients(options, flags) else 1
    compare_cost(options, flags)
    return 0


if __name__ == "__main__":
    sys.exit(main())
