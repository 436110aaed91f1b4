"""Compares single layers of language models: experts with a dense layer, and recurrent layers
with ten times their length and with PyTorch's.

The sides take turns, and einloom's runs are processes of their own. With --gradients it compares
the recurrent layers' gradients with those of transformers instead, and the exit status is 1 if
they differ.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import gguf
import peft
import torch
from transformers.models.mamba import modeling_mamba as mamba
from transformers.models.mamba2 import modeling_mamba2 as mamba2
from transformers.models.qwen3_5 import modeling_qwen3_5 as qwen

BENCH = str(Path(__file__).resolve().parent.parent / "build/bin/layer-bench")
WIDTH, LENGTH, STEPS, THREADS = 1024, 2048, 4, 2
GRADIENT_TOLERANCE = 1e-3
HEADER = "| First over second | First, ms | Second, ms | Ratio (range) |\n|---|--:|--:|--:|"


def torch_layer(name: str) -> Any:
    """The module of transformers that has the sizes of layer-bench's."""
    if name == "delta":
        heads = {"linear_num_key_heads": 16, "linear_num_value_heads": 16}
        return qwen.Qwen3_5GatedDeltaNet(qwen.Qwen3_5TextConfig(hidden_size=WIDTH, **heads), 0)
    if name == "mamba":
        return mamba.MambaMixer(mamba.MambaConfig(hidden_size=WIDTH), 0)
    sizes = {"num_heads": 32, "head_dim": 64, "n_groups": 1, "chunk_size": 64}
    return mamba2.Mamba2Mixer(
        mamba2.Mamba2Config(hidden_size=WIDTH, layer_norm_epsilon=1e-6, **sizes), 0
    )


def einloom_ms(name: str, length: int = LENGTH) -> float:
    flags = [f"--length={length}", f"--steps={STEPS}", f"--threads={THREADS}"]
    return float(median(json.loads(subprocess.check_output([BENCH, name, *flags]))["ms"][1:]))


def torch_ms(name: str) -> float:
    layer = torch_layer(name)
    targets = [key for key, part in layer.named_children() if isinstance(part, torch.nn.Linear)]
    peft.inject_adapter_in_model(peft.LoraConfig(r=8, lora_alpha=16, target_modules=targets), layer)
    gain, x = torch.ones(WIDTH, requires_grad=True), torch.randn(1, LENGTH, WIDTH)
    trained = [gain, *(weight for weight in layer.parameters() if weight.requires_grad)]
    optimizer = torch.optim.AdamW(trained, lr=1e-4, fused=True)
    times = []
    for _ in range(STEPS):
        start = time.perf_counter()
        layer(x * gain).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        times.append(1000 * (time.perf_counter() - start))
    return median(times[1:])


def print_row(title: str, first: Callable[[], float], second: Callable[[], float], n: int) -> None:
    pairs = [(first(), second()) for _ in range(n)]
    ratios = [a / b for a, b in pairs]
    times = " | ".join(f"{median(side):.0f}" for side in zip(*pairs, strict=True))
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"| {title} | {times} | {median(ratios):.2f} ({spread}) |", flush=True)


def gradient_gap(name: str) -> float:
    """The largest difference in a weight's gradient, as a share of its largest value."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "gradients.gguf"
        subprocess.check_call([BENCH, name, "--length=300", f"--gradients={path}"])
        saved = {each.name: torch.tensor(each.data) for each in gguf.GGUFReader(path).tensors}
    layer = torch_layer(name)
    weights = dict(layer.named_parameters(), gain=torch.ones(WIDTH, requires_grad=True))
    for key, weight in weights.items():
        weight.data = saved[key].reshape(weight.shape)
    layer(saved["input"].reshape(1, -1, WIDTH) * weights["gain"]).square().mean().backward()
    return max(
        float(
            (saved[f"{key}.gradient"].flatten() - w.grad.flatten()).abs().max() / w.grad.abs().max()
        )
        for key, w in weights.items()
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--gradients", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(THREADS)
    recurrent = ["delta", "mamba2", "mamba"]
    if options.gradients:
        gaps = {name: gradient_gap(name) for name in recurrent}
        print("\n".join(f"{name}: {gap:.1e}" for name, gap in gaps.items()))
        return int(not all(gap < GRADIENT_TOLERANCE for gap in gaps.values()))
    print(HEADER)
    row = partial(print_row, n=options.rounds)
    row("`experts` over `dense`", partial(einloom_ms, "experts"), partial(einloom_ms, "dense"))
    for name in recurrent:
        ours = partial(einloom_ms, name)
        if name != "mamba":  # PyTorch's is a loop in Python
            row(f"PyTorch with PEFT over `{name}`", partial(torch_ms, name), ours)
        row(f"`{name}`, 10,240 over 1,024 tokens", partial(ours, 10240), partial(ours, 1024))
    return 0


if __name__ == "__main__":
    sys.exit(main())
