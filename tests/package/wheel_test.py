"""The wheel in build/wheel/, installed in a new virtual environment. `make test-wheel` runs this.

The commands get no variables and an empty PATH, and the environment is not activated.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
import zipfile
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
(WHEEL,) = (SOURCE / "build/wheel").iterdir()
FOLDER = Path(tempfile.mkdtemp(prefix="einloom wheel ")).resolve()
PYTHON = FOLDER / "venv/bin/python"
COMMAND = FOLDER / "venv/bin/einloom"

TEMPLATE = """{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor -%}
{% if add_generation_prompt %}assistant: {% endif %}"""

# A program on the ggml of another wheel.
COMPLETE = """
import sys, xllamacpp
options = xllamacpp.CommonParams()
options.model.path, options.n_ctx, options.warmup = sys.argv[1], 256, False
xllamacpp.Server(options).handle_completions({"prompt": "Hello", "n_predict": 2, "temperature": 0})
"""

# NumPy repeats each of the capture's matmuls. ggml rounds their right operands to f16.
LARGEST_ERROR = """
import einloom, numpy as np
with einloom.Capture("run.einloom") as capture:
    nodes = [node for node in capture.nodes(capture.graphs[-1]) if node.op == "MUL_MAT"]
    products = [(n.numpy(), n.sources[1].numpy() @ n.sources[0].numpy().T) for n in nodes
                if n.sources[0].name.endswith(".weight")]
print(max(np.linalg.norm(got - right) / np.linalg.norm(right) for got, right in products))
"""


def attempt(*command: str | Path, **variables: str) -> subprocess.CompletedProcess[str]:
    environment = {"PATH": "/nonexistent", "HOME": str(FOLDER), **variables}
    return subprocess.run(command, cwd=FOLDER, env=environment, capture_output=True, text=True)


def run(*command: str | Path, status: int = 0, **variables: str) -> str:
    """Both output streams of a command that must end with `status`."""
    finished = attempt(*command, **variables)
    output = finished.stdout + finished.stderr
    if finished.returncode != status:
        raise AssertionError(f"{command} ended with {finished.returncode}:\n{output}")
    return output


def report(*arguments: str) -> dict:
    finished = attempt(COMMAND, *arguments, "--json")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return json.loads(finished.stdout)


def record(capture: str, model: str) -> None:
    run(COMMAND, "record", "-o", capture, "--", PYTHON, "-c", COMPLETE, model)


def setUpModule() -> None:
    unittest.addModuleCleanup(shutil.rmtree, FOLDER)
    subprocess.run([sys.executable, "-m", "venv", FOLDER / "venv"], check=True)
    install = [PYTHON, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary", ":all:"]
    subprocess.run([*install, WHEEL, "xllamacpp==2026.10.11549"], check=True)
    # Apart, so that it cannot make up for a dependency that the wheel does not declare.
    subprocess.run([*install, "--target", FOLDER / "gguf", "gguf==0.19.0"], check=True)
    script = SOURCE / "scripts/make_tiny_llama.py"
    run(PYTHON, script, "base.gguf", "--type", "f16", PYTHONPATH=str(FOLDER / "gguf"))
    (FOLDER / "template.jinja").write_text(TEMPLATE)
    rows = [f"Say {number}.,yes\n" for number in range(40)]
    (FOLDER / "data.csv").write_text("".join(["prompt,completion\n", *rows]))
    record("run.einloom", "base.gguf")


FINETUNE = [
    "finetune",
    "-m",
    "base.gguf",
    "--data",
    "data.csv",
    "--chat-template",
    "template.jinja",
]


class Use(unittest.TestCase):
    def test_a_model_is_tuned_and_merged_and_then_differs(self) -> None:
        tuned = report(*FINETUNE, "-o", "adapter.gguf", "--steps", "20")
        self.assertLess(tuned["logit_error"], 0.01)
        run(COMMAND, "merge", "-m", "base.gguf", "--adapter", "adapter.gguf", "-o", "tuned.gguf")
        record("tuned.einloom", "tuned.gguf")
        run(COMMAND, "diff", "run.einloom", "tuned.einloom", status=1)

    def test_another_wheels_program_checks_clean(self) -> None:
        checked = report("check", "run.einloom")
        self.assertGreater(checked["checked"], 50)
        self.assertEqual((checked["wrong"], checked["unchecked"]), (0, 0))
        record("again.einloom", "base.gguf")
        run(COMMAND, "diff", "run.einloom", "again.einloom")

    def test_it_replays_on_its_own_ggml(self) -> None:
        run(COMMAND, "check", "run.einloom", "--device", "ggml:CPU", "--ggml", "own")

    def test_a_page_is_laid_out(self) -> None:
        run(COMMAND, "view", "run.einloom", "-o", "run.html")
        self.assertIn("MUL_MAT", (FOLDER / "run.html").read_text())

    def test_python_reads_the_values(self) -> None:
        self.assertLess(float(run(PYTHON, "-c", LARGEST_ERROR)), 2**-10)

    def test_the_script_for_hugging_face_finds_its_packages(self) -> None:
        arguments = ["finetune", "-m", "hf:a/b", "--data", "data.csv", "--dry-run"]
        self.assertIn("not in the cache", run(COMMAND, *arguments, status=2, HF_HUB_OFFLINE="1"))

    def test_what_it_leaves_out_is_named(self) -> None:
        train = [COMMAND, *FINETUNE, "-o", "unwritten.gguf"]
        self.assertIn("make cuda", run(*train, "--device", "cuda", status=2))
        self.assertIn("Vulkan or CUDA", run(*train, "--device", "ggml:Vulkan0", status=2))
        self.assertIn("without MPI", run(*train, status=2, PMI_RANK="0"))
        replay = [COMMAND, "check", "run.einloom", "--ggml", "own", "--device", "ggml:Vulkan0"]
        self.assertIn("--ggml DIR", run(*replay, status=2))


class Contents(unittest.TestCase):
    def libraries(self, *arguments: str) -> list[str]:
        """What the command and its children load, without Python's own libraries."""
        logs = Path(tempfile.mkdtemp(dir=FOLDER))
        (native,) = FOLDER.glob("venv/lib/*/site-packages/einloom/bin/einloom")
        debug = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": f"{logs}/log"}
        run(native, *arguments, EINLOOM_PYTHON=str(PYTHON), **debug)
        texts = [log.read_text() for log in logs.iterdir()]
        own = "".join(text for text in texts if f"program: {PYTHON}" not in text)
        return re.findall(r"calling init: (.*)", own)

    def test_it_loads_only_its_own_files_and_those_of_any_system(self) -> None:
        loaded = self.libraries(*FINETUNE, "--dry-run")
        loaded += self.libraries("view", "run.einloom", "-o", "loads.html")
        self.assertTrue(any("libllama" in path for path in loaded))
        self.assertTrue(any("libgvc" in path for path in loaded))
        system = r"(/usr)?/lib.*/(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|z))\.so"
        others = [path for path in loaded if not path.startswith(f"{FOLDER}/venv/")]
        self.assertEqual([path for path in others if not re.match(system, path)], [])

    def test_ggml_takes_the_processors_vector_code_and_nothing_from_the_current_folder(
        self,
    ) -> None:
        (plug_in,) = FOLDER.glob("venv/lib/*/site-packages/einloom/lib/libggml-cpu-x64.so")
        self.addCleanup(Path(shutil.copy(plug_in, FOLDER / "libggml-cpu-planted.so")).unlink)
        flags = Path("/proc/cpuinfo").read_text().split()
        best = "skylakex" if "avx512bw" in flags else "haswell" if "avx2" in flags else "x64"
        for arguments in ["devices"], [*FINETUNE, "--dry-run"]:
            variants = re.findall(r"libggml-cpu-(\w+)", " ".join(self.libraries(*arguments)))
            self.assertEqual(variants[-1], best)  # it has asked each for its score before
            self.assertNotIn("planted", variants)

    def test_it_has_the_licences_and_the_mark_of_a_typed_package(self) -> None:
        with zipfile.ZipFile(WHEEL) as wheel:
            names = wheel.namelist()
        self.assertLessEqual({"einloom/py.typed", "einloom_activations.py"}, set(names))
        licensed = set(re.findall(r"/licenses/([^/\n]+)/", "\n".join(names)))
        self.assertLessEqual({"elfutils", "graphviz", "llama.cpp", "onednn"}, licensed)
