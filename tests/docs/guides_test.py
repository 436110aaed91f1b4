"""Follows each guide in a new folder, with an installed einloom and small generated files.

The blocks of a page are taken in order:

- ```cpp title="NAME"``` is saved as that file. Other C++ continues the training guide's program.
- ```sh``` has a command on each line, and ```console``` has one after each "$ ". A command must
  succeed, unless it ends in "# exits with N".
- The lines after a "$ " command must be in its output, in order. "..." stands for any others.

A comment before a block changes that. `<!-- test: first words -->` compares only the first word of
each line, for output from a real model or driver. `<!-- test: skip, since ... -->` leaves it out.
"""

import gzip
import json
import os
import re
import shlex
import struct
import subprocess
import unittest
from pathlib import Path

from harness import BUILD, CACHE, CMAKE, SOURCE, new_folder, run

PREFIX = new_folder()
BLOCK = re.compile(
    r'^(?:<!-- test: ([^\n]*) -->\n)?```(\w+)(?: title="(\S+)")?\n(.*?)^```', re.M | re.S
)

# This build's tools, under the names that the guides use.
SHELL = f"""
g++() {{ {CACHE["CMAKE_CXX_COMPILER"]} {CACHE["CMAKE_CXX_FLAGS"]} "$@"; }}
pkg-config() {{ {shlex.quote(CACHE["EINLOOM_PKG_CONFIG"])} "$@"; }}
"""
ENVIRONMENT = {
    **os.environ,
    "PATH": f"{PREFIX}/bin:{os.environ['PATH']}",
    "PKG_CONFIG_PATH": f"{PREFIX}/lib/pkgconfig",
    "PROMPT": "Hello",
    "LLAMA_ARG_DEVICE": "none",
    "LLAMA_ARG_FLASH_ATTN": "off",  # so that the graph has the softmax with the planted fault
}

# Vulkan takes half a minute to compile its shaders, and not every driver is faulty. So a fault that
# is planted in the CPU backend stands in for it.
FAULT = {"LD_PRELOAD": os.environ["FAULTY_GGML"], "PLANTED_FAULT": "unwritten"}
ON_FAULTY_DRIVER = re.compile(r"record -o run\.einloom|reduce|ggml:Vulkan0")

ANSWER = "The warp meets the weft."
FRAGMENT_SCOPE = """
  Dataset data = Dataset::from_idx({"train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"});
  const Array x = data.batch(0, 32)[0], y = data.batch(0, 32)[1];
  Weights weights(Device::open("cpu"));
  Trainer trainer(loss, weights);
"""


def setUpModule() -> None:
    run(CMAKE, "--install", BUILD, "--prefix", PREFIX)
    (PREFIX / "bin/llama-completion").symlink_to(os.environ["LLAMA_COMPLETION"])


def write_language_data(folder: Path, model: str) -> None:
    run(os.environ["WRITE_MODEL"], folder / model)
    with (folder / "chats.jsonl").open("w") as file:
        for i in range(100):
            chat = [{"role": "user", "content": str(i)}, {"role": "assistant", "content": ANSWER}]
            print(json.dumps({"messages": chat}), file=file)


def write_images(folder: Path) -> None:
    """In each image, the row of its label is lit."""
    labels = bytes(i % 10 for i in range(1000))
    pixels = b"".join(bytes([255 * (row == label)] * 28) for label in labels for row in range(28))
    images = struct.pack(">4I", 0x803, len(labels), 28, 28) + pixels
    (folder / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    header = struct.pack(">2I", 0x801, len(labels))
    (folder / "train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(header + labels))


class Guides(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = new_folder()
        self.shell = SHELL
        self.printed = ""

    def execute(self, command: str) -> str:
        if re.match(r"\w+=", command):
            self.shell += command + "\n"
        fault = FAULT if ON_FAULTY_DRIVER.search(command) else {}
        finished = subprocess.run(
            ["bash", "-c", self.shell + command.replace("ggml:Vulkan0", "ggml:CPU")],
            cwd=self.folder,
            env=ENVIRONMENT | fault,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=300,
            check=False,
        )
        status = re.search(r"# exits with (\d+)$", command)
        output = f"{command}\n{finished.stdout}{finished.stderr}"
        self.assertEqual(finished.returncode, int(status[1]) if status else 0, output)
        self.printed += finished.stdout
        return finished.stdout

    def assert_shows(self, output: str, shown: list[str], first_words: bool) -> None:
        def compared(line: str) -> str:
            return re.sub(r"\d+", "0", "".join(line.split()[:1])) if first_words else line

        remaining = map(compared, output.splitlines())
        for line in shown:
            if line.strip() != "...":
                self.assertTrue(compared(line) in remaining, f"{line!r} is not in:\n{output}")

    def run_fragments(self, fragments: list[str]) -> None:
        program = (self.folder / "train.cpp").read_text().split("int main")[0]
        scopes = "".join(f"{{{FRAGMENT_SCOPE}{{\n{fragment}}}}}\n" for fragment in fragments)
        (self.folder / "more.cpp").write_text(f"{program}int main() {{\n{scopes}}}\n")
        self.execute("g++ -std=c++20 more.cpp $(pkg-config --cflags --libs einloom) && ./a.out")

    def follow(self, page: str) -> None:
        fragments = []
        for remark, language, title, text in BLOCK.findall((SOURCE / page).read_text()):
            if remark.startswith("skip"):
                continue
            if title:
                (self.folder / title).write_text(text)
            elif language == "cpp":
                fragments.append(text)
            elif language == "sh":
                for command in text.splitlines():
                    self.execute(command)
            elif language == "console":
                for step in re.split(r"^\$ ", text, flags=re.M)[1:]:
                    command, *shown = step.splitlines()
                    self.assert_shows(self.execute(command), shown, remark == "first words")
        if fragments:
            self.run_fragments(fragments)

    def test_readme(self) -> None:
        write_language_data(self.folder, "base.gguf")
        (self.folder / "model.gguf").symlink_to("base.gguf")
        self.follow("README.md")
        self.assertIn('SOFT_MAX "kq_soft_max-0"', self.printed)

    def test_writing(self) -> None:
        self.follow("docs/writing.md")
        self.assertIn("0 unchecked, 0 wrong", self.printed)

    def test_training(self) -> None:
        write_images(self.folder)
        (self.folder / "book.txt").write_text("The warp meets the weft.\n" * 10)
        self.follow("docs/training.md")
        self.assertIn("validation accuracy 1.00", self.printed)
        self.assertTrue((self.folder / "adapters.gguf").exists())

    def test_finetuning(self) -> None:
        write_language_data(self.folder, "base.gguf")
        self.follow("docs/finetuning.md")
        self.assertTrue((self.folder / "tuned.Modelfile").exists())
        ask = "llama-completion -m tuned.gguf --jinja --single-turn -p 7 -n 32 --temp 0"
        self.assertIn(ANSWER, self.execute(ask))

    def test_debugging(self) -> None:
        write_language_data(self.folder, "model.gguf")
        self.follow("docs/debugging.md")
        self.assertIn("SOFT_MAX", (self.folder / "bug/summary.md").read_text())
