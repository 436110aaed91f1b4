"""Compares LoRA in einloom and in PyTorch with PEFT, on one llama in both of their formats.

It runs lora-bench and peft_bench.py in turns, and prints a table. The floor is as in compare.py.
With --gradients it compares the adapters' gradients instead, for which the GGUF must be f16, and
the exit status is 1 if they differ.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import peft_bench
import torch
from compare import Rival, spread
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


def prompt_rate(options: argparse.Namespace) -> float:
    """The tokens a second with which llama.cpp only reads as long a prompt."""
    sizes = ["-p", options.length, "-n", 0, "-t", options.threads, "-r", 1, "--no-warmup"]
    command = [options.llama_bench, "-m", options.gguf, *map(str, sizes), "-dev", "none"]
    output = subprocess.check_output([*command, "-o", "json"], stderr=subprocess.DEVNULL)
    return float(json.loads(output)[0]["avg_ts"])


def compare_cost(options: argparse.Namespace, flags: list[str]) -> None:
    peft = [sys.executable, str(HERE / "peft_bench.py"), options.original]
    runs: dict[str, list[dict[str, Any]]] = {"einloom": [], "PyTorch with PEFT": []}
    ours, theirs = runs.values()
    prompts = []
    with ExitStack() as cleanup:
        rival = Rival([*peft, f"--precision={options.peft_precision}", *flags], cleanup)
        for _ in range(options.rounds):
            ours.append(json.loads(subprocess.check_output([EINLOOM, options.gguf, *flags])))
            theirs.append(rival.turn())
            if options.llama_bench:
                prompts.append(prompt_rate(options))

    tokens = options.batch * options.length
    floor_rate = 1000 * tokens / min(run["floor_ms"] for run in theirs)
    rates = {side: [tokens / median(run["seconds"][1:]) for run in runs[side]] for side in runs}
    print("| | Tokens a second | einloom over it | Floor's share | Peak memory, MB | First loss |")
    print("|---|--:|--:|--:|--:|--:|")
    for side, rate in (rates | {"llama.cpp's prompt": prompts} if prompts else rates).items():
        ratios = [a / b for a, b in zip(rates["einloom"], rate, strict=True)]
        cells = [side, f"{median(rate):.1f}", spread(ratios), "", "", ""]
        if side in runs:
            first = runs[side][0]
            share = max(rate) / floor_rate
            cells[3:] = f"{share:.0%}", f"{first['peak_rss_mb']:.0f}", f"{first['loss'][0]:.3f}"
        print(f"| {' | '.join(cells)} |")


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
    parser.add_argument("original", help="the model as peft_bench.py takes it")
    parser.add_argument("--peft-precision", choices=["f32", "bf16"], default="f32")
    parser.add_argument("--llama-bench", help="one that is built for this processor")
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
