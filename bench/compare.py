"""Runs einloom-bench and torch_bench.py in turns, and prints a table of the two.

Each run is a process of its own, and a time is the median of the runs' medians. PyTorch's is that
of its fastest mode: eager or compiled, with or without channels-last images. The speed-up is the
median of the rounds' ratios, which holds when the machine's speed drifts. The exit status is 1 if
the first ten losses of any two differ by more than 1e-3.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

HERE = Path(__file__).resolve().parent
EINLOOM = [str(HERE.parent / "build/bin/einloom-bench")]
TORCH = [sys.executable, str(HERE / "torch_bench.py")]
LOSS_TOLERANCE = 1e-3
CONTENDING = 1.3  # a mode that takes longer than this many times the fastest runs no further
WORKLOADS = ["mlp-tiny", "mlp", "cnn", "gpt", "vit", "autoencoder"]
WORKLOADS += ["resnet18", "minilm", "whisper-tiny"]
WITH_CONVOLUTIONS = {"cnn", "autoencoder", "resnet18"}
HEADER = """\
| Workload | einloom, ms | PyTorch, ms | Its fastest mode | Times faster (range) | einloom, MB \
| PyTorch, MB | Loss gap |
|---|--:|--:|---|--:|--:|--:|--:|"""


@dataclass
class Run:
    milliseconds: float
    megabytes: float
    losses: list[float]


def run(command: list[str]) -> Run:
    line = json.loads(subprocess.check_output(command))
    return Run(line["median_ms"], line["peak_rss_mb"], line["loss"])


def spread(ratios: list[float]) -> str:
    return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def print_row(workload: str, cells: list[str], turns: Sequence[Sequence[Run]]) -> bool:
    """Ends the row with the largest gap between the losses of one turn. False if that is wide."""
    gap: float = max(
        max(losses) - min(losses)
        for turn in turns
        for losses in zip(*(one.losses for one in turn), strict=True)
    )
    print(f"| `{workload}` | {' | '.join(cells)} | {gap:.0e} |", flush=True)
    return gap <= LOSS_TOLERANCE


def torch_modes(workload: str) -> list[tuple[str, ...]]:
    layouts = [[], ["--channels-last"]] if workload in WITH_CONVOLUTIONS else [[]]
    return [(*layout, *way) for way in ([], ["--compile"]) for layout in layouts]


def typical(runs: Sequence[Run]) -> float:
    return median(one.milliseconds for one in runs)


def compare(workload: str, flags: list[str], rounds: int) -> bool:
    """Prints the workload's row, and tells whether the losses agree."""
    ours: list[Run] = []
    rivals: dict[tuple[str, ...], list[Run]] = {mode: [] for mode in torch_modes(workload)}
    tried: list[Run] = []
    for _ in range(rounds):
        ours.append(run([*EINLOOM, workload, *flags]))
        for mode, runs in rivals.items():
            runs.append(run([*TORCH, *mode, workload, *flags]))
            tried.append(runs[-1])
        limit = CONTENDING * min(map(typical, rivals.values()))
        rivals = {mode: runs for mode, runs in rivals.items() if typical(runs) <= limit}
    mode, theirs = min(rivals.items(), key=lambda rival: typical(rival[1]))
    cells = [
        *(f"{float(f'{typical(side):.3g}'):g}" for side in (ours, theirs)),
        ", ".join(flag.removeprefix("--") for flag in mode) or "eager",
        spread([b.milliseconds / a.milliseconds for a, b in zip(ours, theirs, strict=True)]),
        *(f"{max(one.megabytes for one in side):.0f}" for side in (ours, theirs)),
    ]
    return print_row(workload, cells, [ours + tried])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS)
    parser.add_argument("--threads", default="2")
    parser.add_argument("--seconds", default="2", help="of each run")
    parser.add_argument("--rounds", type=int, default=5, help="runs of each side and mode")
    arguments = parser.parse_args()
    flags = ["--threads", arguments.threads, "--seconds", arguments.seconds]
    print(HEADER, flush=True)
    agreements = [compare(workload, flags, arguments.rounds) for workload in arguments.workloads]
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main())
