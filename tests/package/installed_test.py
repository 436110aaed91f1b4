"""CPack's archive, unpacked far from the build and used as docs/installing.md says."""

import json
import re
import shlex
import shutil
import tarfile
import unittest
from pathlib import Path

from harness import (
    BUILD,
    CACHE,
    HEADERS,
    SOURCE,
    TRAINED,
    attempt,
    build,
    configure,
    copy_consumer,
    new_folder,
    run,
)

FOLDER = new_folder()
PREFIX = FOLDER / "moved here"
COMMAND = PREFIX / "bin/einloom"
PROGRAMS = FOLDER / "build"
PARTS = run(BUILD / "bin/einloom", "--version").split()
DEVICE = "cpu" if "cpu" in PARTS else "ggml:CPU"


def setUpModule() -> None:
    run(CACHE["CMAKE_CPACK_COMMAND"], "--config", BUILD / "CPackConfig.cmake", "-B", FOLDER / "out")
    (archive,) = (FOLDER / "out").glob("*.tar.gz")
    with tarfile.open(archive) as contents:
        contents.extractall(FOLDER, filter="data")
    (FOLDER / archive.name.removesuffix(".tar.gz")).rename(PREFIX)
    shutil.rmtree(FOLDER / "out")
    prefixes = f"{PREFIX};{CACHE['EINLOOM_LLAMA_CPP']};{CACHE.get('CMAKE_PREFIX_PATH', '')}"
    configure(copy_consumer(FOLDER), PROGRAMS, CMAKE_PREFIX_PATH=prefixes)
    build(PROGRAMS, "all")


def files() -> list[Path]:
    return [path for path in PREFIX.rglob("*") if path.is_file() and not path.is_symlink()]


def dynamic_section(file: Path) -> str:
    return run(CACHE["CMAKE_READELF"], "-d", file)


class Use(unittest.TestCase):
    def assert_is_right(self, capture: Path) -> None:
        report = json.loads(run(COMMAND, "check", capture, "--json"))
        self.assertEqual((report["nodes"], report["checked"], report["wrong"]), (3, 3, 0))

    def test_a_project_trains_through_find_package(self) -> None:
        self.assertIn(f"{PREFIX}/lib/libeinloom.so.0 ", run("ldd", PROGRAMS / "train"))
        self.assertEqual(run(PROGRAMS / "train", DEVICE), TRAINED)

    def test_a_program_trains_through_pkg_config(self) -> None:
        query = [CACHE["EINLOOM_PKG_CONFIG"], "--cflags", "--libs", "einloom"]
        flags = run(*query, PKG_CONFIG_PATH=f"{PREFIX}/lib/pkgconfig")
        compiler = [CACHE["CMAKE_CXX_COMPILER"], "-std=c++20", *CACHE["CMAKE_CXX_FLAGS"].split()]
        run(*compiler, FOLDER / "consumer/train.cpp", *shlex.split(flags), "-o", FOLDER / "train")
        self.assertEqual(run(FOLDER / "train", DEVICE), TRAINED)

    def test_a_program_that_trains_loads_none_of_the_debuggers_libraries(self) -> None:
        log = attempt(PROGRAMS / "train", DEVICE, LD_DEBUG="files").stderr
        self.assertIn(f"calling init: {PREFIX}/lib/libeinloom.so.0", log)
        self.assertEqual(re.findall(r"file=\S*lib(?:dw|elf|sqlite3|einloom-writer)\.so.*", log), [])

    def test_a_program_catches_the_librarys_errors(self) -> None:
        finished = attempt(PROGRAMS / "train", "abacus")
        self.assertEqual(finished.returncode, 2)
        self.assertIn('there is no device "abacus"', finished.stderr)

    def test_the_command_records_checks_and_views_a_program(self) -> None:
        capture, page = FOLDER / "outside.einloom", FOLDER / "page.html"
        run(COMMAND, "record", "-o", capture, "--", PROGRAMS / "compute")
        self.assert_is_right(capture)
        run(COMMAND, "check", capture, "--device", "ggml:CPU")
        run(COMMAND, "view", capture, "-o", page)
        self.assertIn("SOFT_MAX", run(COMMAND, "info", capture, "--nodes"))
        self.assertGreater(page.stat().st_size, 0)

    def test_a_program_records_itself_without_the_command_on_its_path(self) -> None:
        run(PROGRAMS / "compute", FOLDER / "inside.einloom", PATH="")
        self.assert_is_right(FOLDER / "inside.einloom")

    def test_a_ggml_opt_program_trains_with_the_drop_in(self) -> None:
        finished = attempt(PROGRAMS / "classifier", "gelu", EINLOOM_OPT_LOG="1")
        self.assertEqual(finished.returncode, 0, finished.stderr)
        self.assertIn("einloom: compiled", finished.stderr)

    @unittest.skipUnless("mpi" in PARTS, "this build has no MPI")
    def test_two_processes_train_together(self) -> None:
        launch = [CACHE["MPIEXEC_EXECUTABLE"], "--allow-run-as-root", "--oversubscribe", "-n", "2"]
        self.assertEqual(run(*launch, PROGRAMS / "train", DEVICE), "2.000 -3.000 2\n")

    @unittest.skipUnless("cuda" in PARTS, "this build has no cuda device")
    def test_the_cuda_module_is_loaded_from_the_prefix(self) -> None:
        for command in ((COMMAND, "devices"), (PROGRAMS / "train", "cuda")):
            log = attempt(*command, LD_DEBUG="files").stderr
            self.assertIn(f"calling init: {PREFIX}/lib/libeinloom-cuda.so", log)

    def test_a_program_of_the_prefix_comes_before_that_of_the_build(self) -> None:
        dot = PREFIX / "bin/dot"
        dot.write_text(f'#!/bin/sh\ntouch "$0.ran"\nexec "{CACHE["EINLOOM_DOT"]}" "$@"\n')
        dot.chmod(0o755)
        self.addCleanup(dot.unlink)
        run(
            COMMAND,
            "view",
            SOURCE / "tests/data/capture/version-1.einloom",
            "-o",
            FOLDER / "1.html",
        )
        self.assertTrue(dot.with_suffix(".ran").exists())
        dot.with_suffix(".ran").unlink()


class Contents(unittest.TestCase):
    def test_it_holds_only_einlooms_own_files(self) -> None:
        """So neither MKL nor CUDA."""
        expected = {
            *("bin/einloom", "libexec/einloom-verbs"),
            *(f"lib/libeinloom-{part}.so" for part in ("record", "replay", "writer")),
            "lib/libeinloom-capture.a",
            *(
                f"lib/lib{name}.so.{CACHE['CMAKE_PROJECT_VERSION']}"
                for name in ("einloom", "einloom-ggml-opt")
            ),
            *(f"lib/libeinloom-{part}.so" for part in ("cuda", "mpi") if part in PARTS),
            *(f"include/einloom/{header.name}" for header in HEADERS),
        }
        texts = (
            "lib/cmake/einloom/",
            "lib/pkgconfig/einloom",
            "share/doc/einloom/",
            "share/einloom/",
        )
        names = {str(path.relative_to(PREFIX)) for path in files()}
        self.assertEqual({name for name in names if not name.startswith(texts)}, expected)

    def test_no_file_leads_back_to_the_build(self) -> None:
        for path in files():
            found = re.findall(re.escape(bytes(BUILD)) + rb"/(?:bin|lib)", path.read_bytes())
            self.assertEqual(found, [], path)

    def test_no_run_path_has_the_current_folder(self) -> None:
        for prefix in (PREFIX, BUILD):
            for name in ("bin/einloom", "libexec/einloom-verbs", "lib/libeinloom.so"):
                (run_path,) = re.findall(r"path: \[(.*)\]", dynamic_section(prefix / name))
                self.assertEqual(run_path.split(":")[0], "$ORIGIN/../lib")
                self.assertNotIn("", run_path.split(":"))

    def test_lgpl_and_proprietary_code_is_linked_dynamically(self) -> None:
        foreign = re.compile(
            r"^(dwfl_|dwarf_begin|elf_begin|mkl_|cblas_|cuda[A-Z]|cublas|cudnn[A-Z]|nccl|nvrtc)"
        )
        built = [
            BUILD / path.relative_to(PREFIX)
            for path in files()
            if path.read_bytes().startswith(b"\x7fELF")
        ]
        self.assertGreaterEqual(len(built), 5)
        for binary in built:  # the package's own copies are stripped
            defined = run(CACHE["CMAKE_NM"], "-j", "--defined-only", binary).split()
            self.assertEqual(list(filter(foreign.match, defined)), [], binary)
        self.assertIn("[libdw.so", dynamic_section(COMMAND))

    def test_only_the_modules_need_cuda_or_mpi(self) -> None:
        for name in ("bin/einloom", "libexec/einloom-verbs", "lib/libeinloom.so"):
            self.assertNotRegex(
                dynamic_section(PREFIX / name), r"\[lib(cud|cublas|nccl|nvrtc|mpi|mkl|llama)"
            )

    def test_the_libraries_do_not_link_the_debuggers(self) -> None:
        for name in ("lib/libeinloom.so", "lib/libeinloom-ggml-opt.so"):
            self.assertNotRegex(dynamic_section(PREFIX / name), r"\[lib(dw|elf|sqlite3|zstd)\.")
