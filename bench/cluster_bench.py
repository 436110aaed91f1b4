"""Measure how much faster two one-thread processes train than one, at the same global batch."""

import argparse
import json
import statistics
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def step_ms(workload: str, processes: int, seconds: float) -> float:
    launcher = [str(ROOT / ".deps/bin/mpirun"), "--allow-run-as-root", "-n", str(processes)]
    program = [str(ROOT / "build/bin/einloom-bench"), workload, "--threads", "1"]
    lines = subprocess.check_output([*launcher, *program, "--seconds", str(seconds)], text=True)
    return max(float(json.loads(line)["median_ms"]) for line in lines.splitlines())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["cnn", "gpt"])
    parser.add_argument("--pairs", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=1)
    arguments = parser.parse_args()

    for workload in arguments.workloads:
        ratios = [
            step_ms(workload, 1, arguments.seconds) / step_ms(workload, 2, arguments.seconds)
            for _ in range(arguments.pairs)
        ]
        median = statistics.median(ratios)
        print(f"{workload:<10}{median:5.2f} times ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
