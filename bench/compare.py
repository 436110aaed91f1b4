"""Runs einloom-bench and torch_bench.py in turns, and prints a table of the two.

A time is the median of the runs' medians. PyTorch's is that of its fastest mode: eager or compiled,
with or without channels-last images, and with bf16 autocast too if einloom has a lower precision.
The speed-up is the median of the rounds' ratios, which holds when the machine's speed drifts. The
floor is the time of a step's matmuls and convolutions at the speed of PyTorch's large matmul, and
its share compares the best runs of both. The exit status is 1 if the first ten losses of any two
runs differ by more than 1e-3, other than in bf16.
"""

import argparse
import json
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

HERE = Path(__file__).resolve().parent
EINLOOM = [str(HERE.parent / "build/bin/einloom-bench")]
TORCH = [sys.executable, str(HERE / "torch_bench.py")]
LOSS_TOLERANCE = 1e-3
BF16 = "--precision=bf16"
CONTENDING = 1.3  # a mode that takes longer than this many times the fastest runs no further
WORKLOADS = ["mlp-tiny", "mlp", "cnn", "gpt", "vit", "autoencoder"]
WORKLOADS += ["resnet18", "minilm", "whisper-tiny"]
WITH_CONVOLUTIONS = {"cnn", "autoencoder", "resnet18"}
HEADER = """\
| Workload | einloom, ms | PyTorch, ms | Its fastest mode | Times faster (range) | einloom, MB \
| PyTorch, MB | MFLOP | Floor's share | Loss gap |
|---|--:|--:|---|--:|--:|--:|--:|--:|--:|"""


@dataclass
class Run:
    milliseconds: float
    megabytes: float
    losses: list[float]
    flop: int
    floor_milliseconds: float


def as_run(line: dict[str, Any]) -> Run:
    floor = line.get("flop", 0), line.get("floor_ms", 0)
    return Run(line["median_ms"], line["peak_rss_mb"], line["loss"], *floor)


def run(command: list[str]) -> Run:
    return as_run(json.loads(subprocess.check_output(command)))


class Rival:
    """A process that runs once for each turn, which saves loading and compiling again. It is
    stopped in between, since its threads would spin."""

    def __init__(self, command: list[str], cleanup: ExitStack) -> None:
        self.command, self.cleanup = [*command, "--turns"], cleanup
        self.process: subprocess.Popen[str] | None = None

    def turn(self) -> Any:
        if self.process is None:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(self.command, stdin=pipe, stdout=pipe, text=True)
            self.cleanup.enter_context(self.process)
            self.cleanup.callback(self.process.kill)
        else:
            self.process.send_signal(signal.SIGCONT)
            print(file=self.process.stdin, flush=True)
        assert self.process.stdout is not None
        line = self.process.stdout.readline()
        if not line:
            raise subprocess.CalledProcessError(self.process.wait(), self.command)
        self.process.send_signal(signal.SIGSTOP)
        return json.loads(line)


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


def compare(workload: str, flags: list[str], precision: str, rounds: int) -> bool:
    """Prints the workload's row, and tells whether the losses agree."""
    modes = torch_modes(workload)
    if precision != "f32":
        modes += [(*mode, BF16) for mode in modes]
    ours: list[Run] = []
    runs: dict[tuple[str, ...], list[Run]] = {mode: [] for mode in modes}
    with ExitStack() as cleanup:
        rivals = {mode: Rival([*TORCH, *mode, workload, *flags], cleanup) for mode in modes}
        for _ in range(rounds):
            ours.append(run([*EINLOOM, workload, f"--precision={precision}", *flags]))
            for mode in modes:
                runs[mode].append(as_run(rivals[mode].turn()))
            limit = CONTENDING * min(typical(runs[mode]) for mode in modes)
            modes = [mode for mode in modes if typical(runs[mode]) <= limit]
    print(workload, {" ".join(mode): typical(runs[mode]) for mode in runs}, file=sys.stderr)
    mode = min(modes, key=lambda mode: typical(runs[mode]))
    theirs, in_f32 = runs[mode], [one for mode in runs if BF16 not in mode for one in runs[mode]]
    floor = min(one.floor_milliseconds for one in in_f32)
    cells = [
        *(f"{float(f'{typical(side):.3g}'):g}" for side in (ours, theirs)),
        ", ".join(flag.removeprefix("--") for flag in mode) or "eager",
        spread([b.milliseconds / a.milliseconds for a, b in zip(ours, theirs, strict=True)]),
        *(f"{max(one.megabytes for one in side):.0f}" for side in (ours, theirs)),
        f"{float(f'{in_f32[0].flop / 1e6:.3g}'):g}",
        f"{floor / min(one.milliseconds for one in ours):.0%}",
    ]
    return print_row(workload, cells, [ours + in_f32])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS)
    parser.add_argument("--threads", default="2")
    parser.add_argument("--seconds", default="2", help="of each run")
    parser.add_argument("--rounds", type=int, default=5, help="runs of each side and mode")
    parser.add_argument("--precision", choices=["f32", "native"], default="f32", help="einloom's")
    arguments = parser.parse_args()
    flags = ["--threads", arguments.threads, "--seconds", arguments.seconds]
    print(HEADER, flush=True)
    agreements = [
        compare(workload, flags, arguments.precision, arguments.rounds)
        for workload in arguments.workloads
    ]
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main())
