"""This build against an install of the newest llama.cpp. `make test-newest-ggml` runs these."""

import json
import os
import re
import shlex
import shutil
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from harness import BUILD, CACHE, SOURCE, attempt, configure, new_folder, run

NEWEST = Path(os.environ["NEWEST_GGML"])
(LIBRARIES,) = {path.resolve().parent for path in NEWEST.glob("lib*/libggml-base.so")}
COMMAND = BUILD / "bin/einloom"


def compiled(source: Path, output: Path, *options: str) -> Path:
    """Against the newest ggml alone."""
    in_c = source.suffix == ".c"
    run(
        CACHE["CMAKE_C_COMPILER" if in_c else "CMAKE_CXX_COMPILER"],
        *("-std=c99" if in_c else "-std=c++20", "-Wall", "-Werror", *options),
        *("-isystem", NEWEST / "include", source, "-o", output),
        *(f"-L{LIBRARIES}", f"-Wl,-rpath,{LIBRARIES},--no-as-needed,--no-undefined"),
        *("-lggml", "-lggml-cpu", "-lggml-base", "-lm", "-ldl"),
    )
    return output


def boundary_commands() -> dict[str, list[str]]:
    """By object file, the build's commands that read a header of ggml or llama.cpp."""
    ninja = [CACHE["CMAKE_MAKE_PROGRAM"], "-C", str(BUILD), "-t"]
    header = re.compile(r"/include/(ggml|gguf|llama)[-a-z]*\.h$", re.MULTILINE)
    objects = {
        entry.partition(": #deps")[0]
        for entry in run(*ninja, "deps").split("\n\n")
        if header.search(entry)
    }
    return {
        entry["output"]: shlex.split(entry["command"])
        for entry in json.loads(run(*ninja, "compdb"))
        if entry["output"] in objects
    }


def errors_on_newest(command: list[str]) -> str:
    words = command[: command.index("-MD")]  # what follows names the files that it writes
    first_folder = words.index("-isystem")
    words[first_folder:first_folder] = ["-isystem", str(NEWEST / "include")]
    words += ["-Wno-deprecated-declarations", "-fsyntax-only", "-c", command[-1]]
    finished = attempt("env", "-C", BUILD, *words)
    return "" if finished.returncode == 0 else f"{command[-1]}:\n{finished.stderr}"


class Sources(unittest.TestCase):
    def test_cmake_takes_every_part_from_the_install(self) -> None:
        folder = new_folder()
        configure(SOURCE, folder, EINLOOM_LLAMA_CPP=str(NEWEST), EINLOOM_CUDA="OFF")
        pattern = r"^(?:GGML_\w*LIBRARY|EINLOOM_LLAMA|EINLOOM_(?:GGML|LLAMA)_HEADERS):\w+=(.*)$"
        found = re.findall(pattern, (folder / "CMakeCache.txt").read_text(), re.MULTILINE)
        self.assertGreaterEqual(len(found), 6)
        self.assertEqual([path for path in found if not Path(path).is_relative_to(NEWEST)], [])

    def test_all_that_include_its_headers_compile(self) -> None:
        commands = boundary_commands()
        for part in ("ggml_ops", "ggml_opt", "finetune", "inspect_replay"):
            self.assertIn(part, " ".join(commands))
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            errors = "".join(pool.map(errors_on_newest, commands.values()))
        self.assertFalse(errors, errors)

    def test_the_c_that_explain_prints_compiles(self) -> None:
        folder = new_folder()
        host = folder / "host.c"  # what the code calls for an op that ggml lacks
        host.write_text("void einloom_host_op(void) {}")
        for arguments in (
            ("dot", "b [c], d [c] -> b d", "2x256", "q4_K:8x256"),
            ("dot", "b h t [c], b h s [c] -> b h t s", "2x3x4x8", "f16:2x3x5x8"),
            ("id", "b c (h p) (w q) -> b (c p q) h w", "2x3x8x6", "p=4", "q=2"),
            ("softmax", "a [b] c", "2x3x4"),
            ("add", "a b, b", "2x3", "3"),
            ("max", "a [b]", "2x3"),
            ("roll", "a [b]", "2x3", "shift=1"),
            ("get_at", "[h w] c, p [2] -> p c", "4x5x3", "6x2"),
        ):
            with self.subTest(arguments):
                code = json.loads(run(COMMAND, "explain", *arguments, "--json"))["ggml"]
                (folder / "code.c").write_text(code)
                compiled(folder / "code.c", folder / "code.so", "-shared", "-fPIC", str(host))


class Export(unittest.TestCase):
    def test_exported_folders_build_and_run_on_it(self) -> None:
        finished = attempt(BUILD / "tests/export-tests", EINLOOM_TEST_GGML=str(NEWEST))
        self.assertEqual(finished.returncode, 0, finished.stdout + finished.stderr)


class Replay(unittest.TestCase):
    """The faulty build is a copy of the libraries, with faulty_ggml.cpp before the CPU's."""

    @classmethod
    def setUpClass(cls) -> None:
        cls.folder = new_folder()
        cls.faulty = cls.folder / "faulty"
        cls.faulty.mkdir()
        for library in LIBRARIES.glob("libggml*"):
            shutil.copy(library, cls.faulty, follow_symlinks=False)
        cls.faults = compiled(
            SOURCE / "tests/inspect/subjects/faulty_ggml.cpp",
            cls.faulty / "libggml-added.so.1",
            *("-shared", "-fPIC"),
        )
        cls.layer = cls.recorded(SOURCE / "tests/package/newest_layer.c")

    @classmethod
    def recorded(cls, source: Path) -> Path:
        program = compiled(source, cls.folder / source.stem)
        run(COMMAND, "record", "-o", program.with_suffix(".einloom"), "--", program)
        return program.with_suffix(".einloom")

    def report(self, status: int, *words: str | Path, fault: str = "") -> Any:
        finished = attempt(COMMAND, *words, "--json", PLANTED_FAULT=fault)
        self.assertEqual(finished.returncode, status, finished.stdout + finished.stderr)
        return json.loads(finished.stdout)

    def assert_found_and_reduced(self, fault: str, op: str, nodes: int) -> Any:
        replay = (self.layer, "--device", "ggml:CPU", "--ggml")
        self.report(0, "check", *replay, NEWEST, fault=fault)
        found = self.report(1, "check", *replay, self.faulty, fault=fault)
        self.assertEqual((found["wrong"], found["first_wrong"]["op"]), (1, op))

        bug = self.folder / fault
        reduced = self.report(1, "reduce", *replay, self.faulty, "-o", bug, fault=fault)
        self.assertTrue(reduced["confirmed"])
        self.assertEqual(
            self.report(1, "check", bug / "repro.einloom", "--ggml", NEWEST)["nodes"], nodes
        )
        program = compiled(bug / "repro.cpp", bug / "repro")
        run(program)
        shown = attempt(program, LD_PRELOAD=str(self.faults), PLANTED_FAULT=fault)
        self.assertEqual(shown.returncode, 1, shown.stdout + shown.stderr)
        return found["first_wrong"]

    def test_every_newer_op_is_right_as_recorded_and_as_replayed(self) -> None:
        capture = self.recorded(SOURCE / "tests/data/capture/newer_ops.c")
        for device in ((), ("--device", "ggml:CPU")):
            report = self.report(0, "check", capture, "--ggml", NEWEST, *device)
            self.assertEqual((report["checked"], report["unchecked"]), (30, 0))

    def test_a_replay_is_refused_until_the_libraries_are_named(self) -> None:
        finished = attempt(COMMAND, "check", self.layer, "--device", "ggml:CPU")
        self.assertEqual(finished.returncode, 2)
        self.assertIn("--ggml DIR", finished.stderr)

    def test_a_wrong_kernel_is_found_and_reduced(self) -> None:
        self.assert_found_and_reduced("SIGMOID_BACK", "SIGMOID_BACK", nodes=1)

    def test_a_fusion_fault_is_found_and_reduced(self) -> None:
        finding = self.assert_found_and_reduced("fused", "MUL", nodes=2)
        self.assertIn("are fused", finding["causes"][0]["text"])
