"""Runs einloom-bench on cuda beside each way of running PyTorch, and prints a table.

PyTorch's column is the fastest of eager and compiled, each with and without channels-last images.
Every run of einloom starts with an empty cache of kernels. The exit status is 1 if the first ten
losses differ by more than the precision explains, or if einloom misses one of its goals.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from statistics import median

from compare import EINLOOM, TORCH

LONGEST_FIRST_STEP_SECONDS = 5
LOSS_TOLERANCES = {"tf32": 5e-3, "bf16": 3e-2}
# Dense tf32 TFLOP/s, from NVIDIA's data sheets. bf16 is twice that.
PEAKS = {"NVIDIA H100 80GB HBM3": 494.7, "NVIDIA H200": 494.7}
HEADER = """\
| Workload | Precision | einloom, ms | PyTorch, ms | Times faster | einloom, MB | PyTorch, MB \
| First step, s | TFLOP/s | Of the peak | Loss gap |
|---|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|"""


@dataclass
class Goal:
    precision: str
    speedup: float
    flops: float  # of a step's products, with attention counted unmasked


GOALS = {
    "mlp-tiny": Goal("tf32", 2, 0.647e6),
    "mlp": Goal("tf32", 2, 410.8e6),
    "cnn": Goal("tf32", 2, 763.5e6),
    "gpt": Goal("tf32", 2, 21.74e9),
    "gpt-85m": Goal("bf16", 1.1, 2.324e12),
}


@dataclass
class Result:
    name: str
    gpu: str
    milliseconds: float
    megabytes: float
    first_step_seconds: float
    losses: list[float]


def measure(name: str, command: list[str], rounds: int) -> Result:
    lines = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            environment = {**os.environ, "EINLOOM_CUDA_CACHE": cache}
            lines.append(json.loads(subprocess.check_output(command, env=environment)))
    return Result(
        name,
        lines[0]["gpu"],
        median(line["median_ms"] for line in lines),
        max(line["peak_gpu_mb"] for line in lines),
        max(line["first_step_ms"] for line in lines) / 1000,
        lines[0]["loss"],
    )


def fastest_pytorch(workload: str, flags: list[str], rounds: int) -> Result:
    ways = {"eager": [], "compiled": ["--compile"]}
    if workload == "cnn":
        ways |= {f"{name}, channels-last": [*way, "--channels-last"] for name, way in ways.items()}
    results = [measure(name, TORCH + flags + way, rounds) for name, way in ways.items()]
    return min(results, key=lambda result: result.milliseconds)


def compare(workload: str, options: argparse.Namespace) -> tuple[str, list[str]]:
    """Prints the workload's row, and gives the card's name and what fell short."""
    goal = GOALS[workload]
    flags = [workload, "--device", "cuda", "--precision", goal.precision]
    flags += ["--seconds", options.seconds]
    ours = measure("einloom", EINLOOM + flags, options.rounds)
    theirs = fastest_pytorch(workload, flags, options.rounds)
    speedup = theirs.milliseconds / ours.milliseconds
    gap = max(abs(a - b) for a, b in zip(ours.losses, theirs.losses, strict=True))
    teraflops = goal.flops / ours.milliseconds / 1e9
    peak = (options.peak or PEAKS.get(ours.gpu, 0)) * (2 if goal.precision == "bf16" else 1)
    cells = [
        f"`{workload}`",
        goal.precision,
        f"{ours.milliseconds:.3g}",
        f"{theirs.milliseconds:.3g} ({theirs.name})",
        f"{speedup:.2f}",
        f"{ours.megabytes:.0f}",
        f"{theirs.megabytes:.0f}",
        f"{ours.first_step_seconds:.1f}",
        f"{teraflops:.3g}",
        f"{teraflops / peak:.1%}" if peak else "give --peak",
        f"{gap:.0e}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    checks = {
        "the losses differ": gap <= LOSS_TOLERANCES[goal.precision],
        f"less than {goal.speedup} times faster": speedup >= goal.speedup,
        "more device memory": ours.megabytes <= theirs.megabytes,
        "a slow first step": ours.first_step_seconds < LONGEST_FIRST_STEP_SECONDS,
    }
    return ours.gpu, [f"{workload}: {miss}" for miss, holds in checks.items() if not holds]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(GOALS))
    parser.add_argument("--seconds", default="2", help="of each run")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each program")
    parser.add_argument("--peak", type=float, help="the card's dense TFLOP/s in tf32")
    options = parser.parse_args()
    if set(options.workloads) - set(GOALS):
        parser.error(f"the workloads are {', '.join(GOALS)}")
    print(HEADER, flush=True)
    rows = [compare(workload, options) for workload in options.workloads]
    misses = [miss for _, own in rows for miss in own]
    print(f"\nOn {rows[0][0]}.", *misses, sep="\n")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
