"""Times ggml-opt-bench on ggml and on the drop-in, and einloom-bench, and prints a table.

The programs take turns, each run in a process of its own. A time is the median of the runs'
medians, and a ratio is the median of the rounds' ratios. The exit status is 1 if the first ten
losses of any two differ by more than 1e-3.
"""

import argparse
import sys
from pathlib import Path
from statistics import median

from compare import EINLOOM, HERE, Run, print_row, run, spread

BENCH = str(HERE.parent / "build/bin/ggml-opt-bench")
DROP_IN = HERE.parent / "build/lib/libeinloom-ggml-opt.so"
HEADER = """\
| Workload | ggml, ms | ggml with BLAS, ms | Drop-in, ms | Times faster | `einloom-bench`, ms | Drop-in over it | Loss gap |
|---|--:|--:|--:|--:|--:|--:|--:|"""  # noqa: E501


def preloading(libraries: list[Path]) -> list[str]:
    return ["env", "LD_PRELOAD=" + ":".join(map(str, libraries)), BENCH]


def compare(workload: str, ggml: list[Path], flags: list[str], rounds: int) -> bool:
    """Prints the workload's row, and tells whether the losses agree."""
    commands = [preloading(ggml), [BENCH, "--blas"], preloading([DROP_IN]), EINLOOM]
    runs: list[list[Run]] = [
        [run([*command, workload, *flags]) for command in commands] for _ in range(rounds)
    ]
    times = [[one.milliseconds for one in turn] for turn in runs]
    medians = [f"{median(column):.3g}" for column in zip(*times, strict=True)]
    cells = [
        *medians[:3],
        spread([min(alone, blas) / ours for alone, blas, ours, _ in times]),
        medians[3],
        spread([ours / native for _, _, ours, native in times]),
    ]
    return print_row(workload, cells, runs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["mlp-tiny", "mlp", "cnn", "gpt"])
    parser.add_argument(
        "--ggml",
        type=Path,
        metavar="FOLDER",
        help="holds the libggml-base.so.0 and libggml-cpu.so.0 of another build, for column one",
    )
    parser.add_argument("--threads", default="2")
    parser.add_argument("--seconds", default="1", help="of each run")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each workload")
    arguments = parser.parse_args()
    names = ["libggml-base.so.0", "libggml-cpu.so.0"] if arguments.ggml else []
    ggml = [arguments.ggml.resolve() / name for name in names]
    for path in [*ggml, DROP_IN]:
        if not path.exists():  # the loader would go on without it
            parser.error(f"{path} does not exist")
    flags = ["--threads", arguments.threads, "--seconds", arguments.seconds]
    print(HEADER, flush=True)
    agreements = [compare(name, ggml, flags, arguments.rounds) for name in arguments.workloads]
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main())
