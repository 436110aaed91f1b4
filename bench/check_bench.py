"""Measure the CPU time of `einloom check` on one batch, against llama.cpp's on the same batch.

llama.cpp gets one thread, so that none of its time is spent in waiting for others.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SENTENCE = "The river rose in the night, and by morning the old bridge was gone. "


@dataclass
class Run:
    cpu_seconds: float
    peak_megabytes: float
    output: str


def run(command: list[str]) -> Run:
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryFile() as log:
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
        )
        _, status, usage = os.wait4(child.pid, 0)
        log.seek(0)
        output = log.read().decode(errors="replace")
    if status != 0:
        raise SystemExit(output)
    return Run(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, output)


def batch_of(llama: Run) -> tuple[float, int]:
    """Give the seconds and the tokens of the prompt, as llama.cpp reports them."""
    found = re.search(r"prompt eval time = +([\d.]+) ms / +(\d+) tokens", llama.output)
    if found is None:
        raise SystemExit(llama.output)
    return float(found[1]) / 1000, int(found[2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--einloom", default=str(ROOT / "build/bin/einloom"))
    parser.add_argument("--sentences", type=int, default=7)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()

    llama = [str(ROOT / ".deps/bin/llama-completion"), "-m", str(arguments.model)]
    llama += ["-p", SENTENCE * arguments.sentences, "-n", "1", "-t", "1", "-no-cnv", "--no-warmup"]
    with tempfile.TemporaryDirectory() as folder:
        capture = Path(folder) / "run.einloom"
        run([arguments.einloom, "record", "-o", str(capture), "--", *llama])
        check = [arguments.einloom, "check", str(capture), "--json"]
        # In turns, so that a slow spell hits both.
        plain, checks = zip(*((run(llama), run(check)) for _ in range(arguments.runs)), strict=True)
        megabytes = capture.stat().st_size / 1e6

    nodes = json.loads(checks[0].output[checks[0].output.index("{") :])["checked"]
    checking = statistics.median(each.cpu_seconds for each in checks)
    whole = statistics.median(each.cpu_seconds for each in plain)
    batch = statistics.median(batch_of(each)[0] for each in plain)
    print(f"{batch_of(plain[0])[1]} tokens, {nodes} nodes, a capture of {megabytes:.0f} MB")
    print(f"check                   {checking:6.2f} s {checks[0].peak_megabytes:5.0f} MB")
    print(f"llama.cpp, whole run    {whole:6.2f} s {checking / whole:5.1f}x")
    print(f"llama.cpp, batch alone  {batch:6.2f} s {checking / batch:5.1f}x")


if __name__ == "__main__":
    main()
