"""Runs einloom-bench and torch_bench.py in turns, and prints a table of the two.

Each run is a process of its own. A time is the median of the runs' medians, and the speed-up is
the median of the pairs' ratios, which holds when the machine's speed drifts. The exit status is 1
if the first ten losses of the two differ by more than 1e-3.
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
HEADER = """\
| Workload | einloom, ms | PyTorch, ms | Times faster (range) | einloom, MB | PyTorch, MB | Loss gap |
|---|--:|--:|--:|--:|--:|--:|"""  # noqa: E501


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


def compare(workload: str, flags: list[str], rounds: int) -> bool:
    """Prints the workload's row, and tells whether the losses agree."""
    arguments = [workload, *flags]
    pairs = [(run(EINLOOM + arguments), run(TORCH + arguments)) for _ in range(rounds)]
    sides = list(zip(*pairs, strict=True))
    ratios = [theirs.milliseconds / ours.milliseconds for ours, theirs in pairs]
    cells = [
        *(f"{median(one.milliseconds for one in side):.3g}" for side in sides),
        spread(ratios),
        *(f"{max(one.megabytes for one in side):.0f}" for side in sides),
    ]
    return print_row(workload, cells, pairs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["mlp-tiny", "mlp", "cnn", "gpt"])
    parser.add_argument("--threads", default="2")
    parser.add_argument("--seconds", default="2", help="of each run")
    parser.add_argument("--rounds", type=int, default=5, help="pairs of runs for each workload")
    arguments = parser.parse_args()
    flags = ["--threads", arguments.threads, "--seconds", arguments.seconds]
    print(HEADER, flush=True)
    agreements = [compare(workload, flags, arguments.rounds) for workload in arguments.workloads]
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main())
