"""Compares LoRA on whole models with random weights: a mixture of experts with a dense model, and
a hybrid of recurrent and attention layers with PEFT.

The sides take turns, and each run is a process of its own.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import random_model
import transformers
from compare_layers import HEADER, LENGTH, print_row
from compare_lora import EINLOOM, HERE
from peft_bench import config_of


def step_ms(command: list[str], steps: int) -> float:
    output = subprocess.check_output([*command, f"--length={LENGTH}", f"--steps={steps}"])
    return 1000 * float(median(json.loads(output)["seconds"][1:]))


def save_for_transformers(folder: str, model: random_model.Model) -> None:
    transformers.logging.disable_progress_bar()
    transformers.Qwen3_5ForCausalLM(config_of(model)).save_pretrained(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=2, help="the first is not timed")
    parser.add_argument("--layers", type=int, default=4)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:

        def ours(name: str) -> partial[float]:
            path = Path(folder) / f"{name}.gguf"
            random_model.write_model(path, random_model.MODELS[name].with_layers(options.layers))
            return partial(step_ms, [EINLOOM, str(path)], options.steps)

        print(HEADER)
        print_row("`experts` over `dense`", ours("experts"), ours("dense"), options.rounds)
        save_for_transformers(folder, random_model.MODELS["hybrid"].with_layers(options.layers))
        peft = partial(
            step_ms, [sys.executable, str(HERE / "peft_bench.py"), folder], options.steps
        )
        print_row("PyTorch with PEFT over `hybrid`", peft, ours("hybrid"), options.rounds)


if __name__ == "__main__":
    main()
