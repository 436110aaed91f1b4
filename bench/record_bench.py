"""Measure what `einloom record` costs llama.cpp: 60 prompt tokens, then 32 generated ones.

docs/performance.md says how to make the model.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROMPT = "x" * 59  # a token for each byte, after the start token
MODES = {
    "no graph chosen": ["--graphs", "1000"],
    "one decode graph": ["--graphs", "5"],
    "first NaN": ["--first-nan"],
    "everything": [],
}


def llama(model: Path, threads: int, context: int) -> list[str]:
    options = f"-n 32 -t {threads} -c {context} --temp 0 --ignore-eos -no-cnv".split()
    return [str(ROOT / ".deps/bin/llama-completion"), "-m", str(model), "-p", PROMPT, *options]


def recorded(program: list[str], capture: Path, options: list[str]) -> list[str]:
    return [str(ROOT / "build/bin/einloom"), "record", "-o", str(capture), *options, "--", *program]


def run(command: list[str]) -> tuple[float, bytes]:
    """Give the seconds that it took, and what it printed."""
    start = time.perf_counter()
    finished = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    seconds = time.perf_counter() - start
    if not finished.stdout:
        raise SystemExit(finished.stderr.decode(errors="replace"))
    return seconds, finished.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--runs", type=int, default=9)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        capture = Path(folder) / "run.einloom"
        program = llama(arguments.model, arguments.threads, 1024)
        commands = {"plain": program}
        commands |= {mode: recorded(program, capture, options) for mode, options in MODES.items()}
        _, expected = run(program)
        times: dict[str, list[float]] = {mode: [] for mode in commands}
        for _ in range(arguments.runs):  # in turns, so that a slow spell hits every mode
            for mode, command in commands.items():
                seconds, output = run(command)
                if output != expected:
                    raise SystemExit(f"{mode}: the program's output changed")
                times[mode].append(seconds)
                capture.unlink(missing_ok=True)
        for mode, samples in times.items():
            median = statistics.median(samples)
            print(f"{mode:<18}{median:7.3f} s {median / statistics.median(times['plain']):6.2f}x")

        for context in (1024, 8192):
            run(recorded(llama(arguments.model, arguments.threads, context), capture, []))
            print(f"context {context:<10}{capture.stat().st_size / 1e6:7.1f} MB")


if __name__ == "__main__":
    main()
