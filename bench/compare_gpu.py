"""Runs einloom on cuda beside PyTorch, and prints a table for each workload.

PyTorch counts in its fastest mode: eager or compiled with CUDA graphs, with or without
channels-last images. For `lora` it is PEFT in bf16. Every run of einloom starts with an empty cache
of kernels. The exit status is 1 if the losses differ by more than the precision explains, and 3 if
einloom misses one of its goals or a mode of PyTorch fails.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from compare import EINLOOM, HERE, TORCH, torch_modes

LORA_BENCH = str(Path(EINLOOM[0]).with_name("lora-bench"))
LOSS_TOLERANCES = {"tf32": 5e-3, "bf16": 3e-2}
# Dense tf32 TFLOP/s, from NVIDIA's data sheets. bf16 is twice that.
PEAKS = {"NVIDIA H100 80GB HBM3": 494.7, "NVIDIA H200": 494.7}


@dataclass
class Goal:
    precision: str
    speedup: float
    flops: float  # of a step's products, with attention counted unmasked
    memory: float = 1  # as a share of PyTorch's
    first_step_seconds: float = 5


GOALS = {
    "mlp-tiny": Goal("tf32", 2, 0.647e6),
    "mlp": Goal("tf32", 2, 410.8e6),
    "cnn": Goal("tf32", 2, 763.5e6),
    "gpt": Goal("tf32", 2, 21.74e9),
    "gpt-85m": Goal("bf16", 1.1, 2.324e12),
    "lora": Goal("bf16", 1.3, 11.8e12, memory=0.5, first_step_seconds=math.inf),
}


@dataclass
class Result:
    name: str
    gpu: str
    milliseconds: float
    megabytes: float
    first_step_seconds: float
    losses: list[float]


@dataclass
class Comparison:
    ours: Result
    rivals: list[Result]
    loss_gap: float
    failures: list[str]  # of PyTorch's modes


def measure(name: str, command: list[str], rounds: int = 1) -> Result:
    lines: list[dict[str, Any]] = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            environment = {**os.environ, "EINLOOM_CUDA_CACHE": cache}
            line = json.loads(subprocess.check_output(command, env=environment))
        if "seconds" in line:  # of each step
            first, *later = (1000 * seconds for seconds in line["seconds"])
            line |= {"first_step_ms": first, "median_ms": median(later)}
        lines.append(line)
    return Result(
        name,
        lines[0].get("gpu", ""),
        median(line["median_ms"] for line in lines),
        max(line.get("peak_gpu_mb", math.nan) for line in lines),
        max(line["first_step_ms"] for line in lines) / 1000,
        [math.nan if loss is None else loss for loss in lines[0]["loss"]],
    )


def widest_gap(a: Result, b: Result) -> float:
    gaps = [abs(x - y) for x, y in zip(a.losses, b.losses, strict=True)]
    return max(gaps) if all(map(math.isfinite, gaps)) else math.inf


def compare_training(workload: str, options: argparse.Namespace) -> Comparison:
    flags = [workload, "--precision", GOALS[workload].precision]
    flags += ["--seconds", "0" if options.rehearse else options.seconds, "--device"]
    ours = measure("einloom", [*EINLOOM, *flags, "cuda"], options.rounds)
    flags.append("cpu" if options.rehearse else "cuda")
    rivals: list[Result] = []
    failures = []
    for mode in torch_modes(workload)[: 1 if options.rehearse else None]:
        name = f"PyTorch {' '.join(mode) or 'eager'}"
        try:
            rivals.append(measure(name, [*TORCH, *flags, *mode], options.rounds))
        except subprocess.CalledProcessError:
            if not rivals:
                raise
            failures.append(f"{name} failed")
    return Comparison(ours, rivals, widest_gap(ours, rivals[0]), failures)


def compare_lora(options: argparse.Namespace) -> Comparison:
    name, length, steps = ("tiny", 16, 2) if options.rehearse else ("llama-1b", 2048, 12)
    flags = [f"--length={length}", f"--steps={steps}"]
    with tempfile.TemporaryDirectory() as folder:
        model = f"{folder}/model.gguf"
        subprocess.check_call([sys.executable, HERE / "random_model.py", name, model])
        command = [LORA_BENCH, model, "--threads=0"]
        ours = measure("einloom", [*command, "--device=cuda", *flags], options.rounds)
        # PEFT has other random weights, so the cpu device judges the losses, on a short row.
        command += [f"--length={min(length, 128)}", "--steps=2"]
        on_card = measure("", [*command, "--device=cuda"])
        on_cpu = measure("", [*command, "--device=cpu", "--precision=f32"])
    command = [sys.executable, str(HERE / "peft_bench.py"), name, "--precision=bf16", *flags]
    peft = measure("PEFT", command + ["--device=cuda"] * (not options.rehearse), options.rounds)
    return Comparison(ours, [peft], widest_gap(on_card, on_cpu), [])


def report(workload: str, comparison: Comparison, options: argparse.Namespace) -> int:
    """Prints the table and then a line that sums it up, and gives the exit status."""
    goal, ours = GOALS[workload], comparison.ours
    peak = (options.peak or PEAKS.get(ours.gpu, 0)) * (2 if goal.precision == "bf16" else 1)
    print(f"| `{workload}` in {goal.precision} | Step, ms | MB | First step, s | Of the peak |")
    print("|---|--:|--:|--:|--:|")
    for row in [ours, *comparison.rivals]:
        share = f"{goal.flops / row.milliseconds / 1e9 / peak:.1%}" if peak else ""
        times = f"{row.milliseconds:.4g} | {row.megabytes:.0f} | {row.first_step_seconds:.1f}"
        print(f"| {row.name} | {times} | {share} |")

    theirs = min(comparison.rivals, key=lambda result: result.milliseconds)
    speedup, memory = theirs.milliseconds / ours.milliseconds, ours.megabytes / theirs.megabytes
    gap = comparison.loss_gap if all(map(math.isfinite, ours.losses)) else math.inf
    agrees = gap <= LOSS_TOLERANCES[goal.precision]
    findings = [f"the losses {'agree to' if agrees else 'DIFFER by'} {gap:.0e}"]
    checks = {
        f"the goal is {goal.speedup} times the speed": speedup >= goal.speedup,
        f"the goal is {goal.memory} times the memory": memory <= goal.memory,
        "the first step is slow": ours.first_step_seconds < goal.first_step_seconds,
    }
    misses = comparison.failures + [miss for miss, holds in checks.items() if not holds]
    if options.rehearse:
        misses = ["a rehearsal's times mean nothing"]
    else:
        findings.append(f"{speedup:.2f} times the speed in {memory:.2f} times the memory")
    print(f"\n{'; '.join(findings + misses)}", flush=True)
    return 1 if not agrees else 3 if misses else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(GOALS))
    parser.add_argument("--seconds", default="3", help="of each run")
    parser.add_argument("--rounds", type=int, default=1, help="runs of each program")
    parser.add_argument("--peak", type=float, help="the card's dense TFLOP/s in tf32")
    parser.add_argument("--rehearse", action="store_true", help="briefly, with PyTorch on the CPU")
    options = parser.parse_args()
    if set(options.workloads) - set(GOALS):
        parser.error(f"the workloads are {', '.join(GOALS)}")
    statuses = set()
    for name in options.workloads:
        comparison = compare_lora(options) if name == "lora" else compare_training(name, options)
        statuses.add(report(name, comparison, options))
    return 1 if 1 in statuses else max(statuses)


if __name__ == "__main__":
    sys.exit(main())
