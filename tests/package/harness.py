"""The build under test, and the tools that it was made with."""

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["EINLOOM_BINARY_DIR"])
CACHE = dict(re.findall(r"^(\w+):\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE))
CMAKE = CACHE["CMAKE_COMMAND"]
HEADERS = sorted((SOURCE / "include/einloom").glob("*.h"))

# What consumer/train.cpp prints when it has run alone.
TRAINED = "2.000 -3.000 1\n"


def attempt(*command: str | Path, **variables: str) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, **variables}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def run(*command: str | Path, **variables: str) -> str:
    """The standard output of a command that must succeed."""
    finished = attempt(*command, **variables)
    if finished.returncode != 0:
        raise AssertionError(
            f"{command} ended with {finished.returncode}:\n{finished.stdout}{finished.stderr}"
        )
    return finished.stdout


def symbols(file: Path, *options: str) -> set[str]:
    return set(run(CACHE["CMAKE_NM"], "-D", "-j", *options, file).splitlines())


def new_folder() -> Path:
    """A folder outside the checkout, which lasts until the module's tests have ended."""
    return Path(unittest.enterModuleContext(tempfile.TemporaryDirectory())).resolve()


def copy_consumer(folder: Path) -> Path:
    project = folder / "consumer"
    shutil.copytree(SOURCE / "tests/package/consumer", project)
    shutil.copy(SOURCE / "tests/ggml_opt/subjects/classifier.c", project)
    (project / "project.cmake").rename(project / "CMakeLists.txt")
    return project


def configure(source: Path, build: Path, **settings: str) -> str:
    """Configures with this build's compilers and dependencies, and without optimization."""
    inherited = ["C_COMPILER", "C_FLAGS", "CXX_COMPILER", "CXX_FLAGS", "CXX_COMPILER_LAUNCHER"]
    names = [f"CMAKE_{name}" for name in [*inherited, "MAKE_PROGRAM", "PREFIX_PATH"]]
    names.append("EINLOOM_LLAMA_CPP")
    settings = {name: CACHE[name] for name in names if CACHE.get(name)} | settings
    # Relative paths in the unity files let ccache know them again in another folder.
    settings["CMAKE_UNITY_BUILD_RELOCATABLE"] = "ON"
    definitions = [f"-D{name}={value}" for name, value in settings.items()]
    return run(CMAKE, "-S", source, "-B", build, "-G", CACHE["CMAKE_GENERATOR"], *definitions)


def build(folder: Path, *targets: str) -> None:
    # With these, ccache knows the sources again in the next run's temporary folder.
    base = str(folder.parent)
    run(
        CMAKE,
        "--build",
        folder,
        "-j",
        str(len(os.sched_getaffinity(0))),
        "-t",
        *targets,
        CCACHE_BASEDIR=base,
        CCACHE_NOHASHDIR="1",
    )
