"""Prints the cosine between the gradients of random adapters in f32 and in native precision.

Further arguments go to lora-bench, such as --text FILE. The exit status is 1 below 0.999.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

EINLOOM = str(Path(__file__).resolve().parent.parent / "build/bin/lora-bench")
MOST_VALUES = 1 << 25  # of the adapters: rank 8 on an 8B model has 21 million
LEAST_COSINE = 0.999


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gguf")
    parser.add_argument("--seed", type=int, default=0)
    options, flags = parser.parse_known_args()
    start = 0.02 * np.random.default_rng(options.seed).standard_normal(MOST_VALUES, np.float32)
    results = []
    for precision in ("f32", "native"):
        with tempfile.NamedTemporaryFile() as file:
            start.tofile(file.name)
            command = [EINLOOM, options.gguf, "--precision", precision, "--gradients", file.name]
            subprocess.check_call(command + flags)
            results.append(np.fromfile(file.name, np.float32))
    written = results[0] != start  # the rest of the file belongs to no adapter
    exact, rounded = (result[written].astype(np.float64) for result in results)
    cosine = exact @ rounded / np.linalg.norm(exact) / np.linalg.norm(rounded)
    print(f"{len(exact)} values, with a cosine of {cosine:.6f}")
    return 0 if cosine >= LEAST_COSINE else 1


if __name__ == "__main__":
    sys.exit(main())
