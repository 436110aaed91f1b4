"""Prints how time and memory grow at ten times the size of a model or its data.

The two sizes take turns, and each run is a process of its own. A figure is the median of the runs,
and its growth the median of the pairs' ratios.
"""

import argparse
import json
import subprocess
from pathlib import Path
from statistics import median

from compare import EINLOOM

HEADER = """\
| Ten times the | Workload | Figure | Before | After | Growth |
|---|---|---|--:|--:|--:|"""
FIGURES = {
    "compile_ms": "Tracing and compiling, ms",
    "median_ms": "A step, ms",
    "epoch_ms": "An epoch, ms",
    "save_ms": "Saving, ms",
    "peak_rss_mb": "Memory, MB",
}
# What grows, the command line, and the option that it ends in with its first value.
EXPERIMENTS = [
    ("layers", "gpt --compile-only --times-layers", 1),
    ("layers", "vit --seconds 0 --times-layers", 1),
    ("batch", "vit --seconds 0 --times-batch", 1),
    ("batch", "cnn --seconds 0 --times-batch", 1),
    ("dataset", "mlp --epoch", 50),
    ("weights", "weights", 300),
    ("batch shapes", "shapes", 100),
]
GROWTH_BENCH = Path(EINLOOM[0]).with_name("growth-bench")


def run(command: str, size: int) -> dict[str, float]:
    program = [GROWTH_BENCH] if command in ("weights", "shapes") else EINLOOM
    line: dict[str, float] = json.loads(
        subprocess.check_output([*map(str, program), *command.split(), str(size)])
    )
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="pairs of runs for each row")
    rounds = parser.parse_args().rounds
    print(HEADER, flush=True)
    for what, command, size in EXPERIMENTS:
        pairs = [(run(command, size), run(command, 10 * size)) for _ in range(rounds)]
        for key in (key for key in FIGURES if key in pairs[0][0]):
            before, after = (median(one[key] for one in side) for side in zip(*pairs, strict=True))
            growth = median(large[key] / small[key] for small, large in pairs)
            cells = f"{FIGURES[key]} | {before:.0f} | {after:.0f} | {growth:.1f}"
            print(f"| {what} | `{command.split()[0]}` | {cells} |", flush=True)


if __name__ == "__main__":
    main()
