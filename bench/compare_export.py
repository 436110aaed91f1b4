"""Time exported models against ggml written by hand, on the CPU backend of one ggml build.

The folders are what the examples `resnet export` and `whisper export` write. Build ggml for your
processor: conda-forge's has no vector instructions for f16.
"""

import argparse
import os
import re
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
RUNS = 3  # in each process. The median leaves out the first, which touches new memory.


@dataclass
class Timing:
    milliseconds: float
    compute_bytes: int = 0


Contender = Callable[[], Timing]


def output_of(command: list[object]) -> str:
    finished = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if finished.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{finished.stderr}")
    return finished.stdout


@dataclass
class Bench:
    ggml: Path
    scratch: Path
    threads: int

    def compile(self, *sources: Path, libraries: tuple[str, ...] = ()) -> Path:
        program = self.scratch / sources[0].stem
        folders = [f"-I{self.ggml}/include", f"-L{self.ggml}/lib", f"-Wl,-rpath,{self.ggml}/lib"]
        linked = [f"-l{name}" for name in (*libraries, "ggml", "ggml-base", "m")]
        flags = ["-O1", "-Wl,--disable-new-dtags", "-o", program]
        output_of([os.environ.get("CC", "cc"), *sources, *flags, *folders, *linked])
        return program

    def random_input(self, *shape: int) -> Path:
        path = self.scratch / "input.npy"
        np.save(path, np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32))
        return path

    def exported(self, folder: Path, name: str, call: list[object]) -> Contender:
        program = self.compile(folder / f"{name}-run.c", folder / f"{name}.c")
        options = ["--model", folder / f"{name}.gguf", "--device", "CPU", "--threads", self.threads]

        def run() -> Timing:
            text = output_of([program, *options, "--repeat", RUNS, *call])
            found = re.search(r"([\d.]+) ms, (\d+) bytes", text)
            assert found, text
            return Timing(float(found[1]), int(found[2]))

        return run

    def resnet_by_hand(self, batch: int) -> dict[str, Contender]:
        program = self.compile(HERE / "resnet_by_hand.c")

        def run(kind: str) -> Timing:
            size, *times = output_of([program, kind, batch, self.threads, RUNS]).split()
            return Timing(statistics.median(map(float, times)), int(size))

        return {"ggml_conv_2d": lambda: run("im2col"), "ggml_conv_2d_direct": lambda: run("direct")}

    def whisper_cpp(self, model: Path) -> Contender:
        program = self.compile(HERE / "whisper_cpp_encoder.c", libraries=("whisper",))

        def run() -> Timing:
            times = output_of([program, model, self.threads, RUNS]).split()
            return Timing(statistics.median(map(float, times)))

        return run


def compare(title: str, export: Contender, peers: dict[str, Contender], pairs: int) -> None:
    """Print the medians, and the export's over each peer's, taken pair by pair."""
    contenders = {"export": export, **peers}
    rounds = [{name: run() for name, run in contenders.items()} for _ in range(pairs)]
    print(title)
    for name in contenders:
        time = statistics.median(each[name].milliseconds for each in rounds)
        ratio = statistics.median(
            each["export"].milliseconds / each[name].milliseconds for each in rounds
        )
        line = f"  {name:<20} {time:8.1f} ms, export takes {ratio:.2f}"
        if size := rounds[0][name].compute_bytes:
            line += f"; {size / 1e6:6.1f} MB, {rounds[0]['export'].compute_bytes / size:.2f}"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ggml", type=Path, required=True, help="has include/ and lib/")
    parser.add_argument("--resnet", type=Path, help="the exported ResNet-18, in f16")
    parser.add_argument("--batch", type=int, default=1, help="the images in each call of ResNet-18")
    parser.add_argument(
        "--whisper",
        type=Path,
        nargs=2,
        metavar=("FOLDER", "MODEL"),
        help="the exported Whisper-tiny, and what scripts/convert_whisper.py writes. "
        "The folder of --ggml must also have whisper.cpp.",
    )
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--pairs", type=int, default=30)
    options = parser.parse_args()
    if not options.resnet and not options.whisper:
        parser.error("give --resnet or --whisper")

    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.ggml.resolve(), Path(scratch), options.threads)
        if options.resnet:
            images = bench.random_input(options.batch, 3, 224, 224)
            call: list[object] = ["classify", images, bench.scratch / "logits.npy"]
            export = bench.exported(options.resnet, "resnet", call)
            title = f"ResNet-18, batch {options.batch}"
            compare(title, export, bench.resnet_by_hand(options.batch), options.pairs)
        if options.whisper:
            folder, model = options.whisper
            export = bench.exported(folder, "whisper", ["encode", bench.random_input(1, 80, 3000)])
            peers = {"whisper.cpp": bench.whisper_cpp(model)}
            compare("Whisper-tiny's encoder", export, peers, options.pairs)


if __name__ == "__main__":
    main()
