"""Copies programs of build/, with their libraries and data, into build/gpu-bundle/.

The folder runs wherever it is moved to. Of the machine it needs glibc and NVIDIA's libraries.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).absolute().parent.parent
DEPS = ROOT / ".deps"
BUNDLE = ROOT / "build/gpu-bundle"
LARGEST_ARCHIVE = 56 << 20
# What the tests and the stand-in read, and the comparisons.
DATA = [
    "LICENSE",
    "bench/compare.py",
    "bench/compare_gpu.py",
    "bench/peft_bench.py",
    "bench/random_model.py",
    "bench/torch_*.py",
    "src/targets/cuda/kernels/*",
    "tests/cuda/host/intrinsics.cuh",
    "tests/cuda/host/machine.h",
    "tests/data/*.*",
    "tests/data/notation/*",
]
OF_THE_MACHINE = re.compile(r"lib(c|m|dl|rt|pthread|cuda|cudart|cublasLt|cudnn|nccl|nvrtc)\.so")
# ggml's BLAS back end would bring MKL, of several hundred megabytes. ggml skips one that is null.
BLAS = "libggml-blas.so.0"
NO_BLAS = "void* ggml_backend_blas_reg(void) { return 0; }"


def libraries_of(program: Path) -> dict[str, Path]:
    listed = subprocess.check_output(["ldd", program], text=True)
    if "not found" in listed:
        sys.exit(f"{program} lacks a library:\n{listed}")
    return {
        name: Path(path)
        for name, path in re.findall(r"^\s*(\S+) => (.+) \(0x", listed, re.MULTILINE)
        if not OF_THE_MACHINE.match(name) and not name.startswith((BLAS, "libmkl"))
    }


def relocated(contents: bytes) -> bytes:
    """With paths of the same length in place of this checkout's.

    Programs then find their libraries in the bundle, and the tests their files from the current
    folder.
    """
    own = b"$ORIGIN/../lib"
    for folder in ROOT / "build", DEPS, DEPS.resolve():
        old = os.fsencode(folder / "lib")
        if len(old) < len(own):
            sys.exit(f"{folder} is too short a path to be replaced. Move the checkout")
        for end in b":", b"\0":
            contents = contents.replace(old + end, own.ljust(len(old), b"/") + end)
    for folder, start in (DEPS, b"/dev/null"), (DEPS.resolve(), b"/dev/null"), (ROOT, b"."):
        old = os.fsencode(folder) + b"/"
        contents = contents.replace(old, start.ljust(len(old), b"/"))
    return contents


def add_binary(source: Path, name: str) -> None:
    target = BUNDLE / "build" / name
    target.parent.mkdir(parents=True, exist_ok=True)
    subprocess.check_call(["strip", "--strip-unneeded", "-o", target, source])
    target.write_bytes(relocated(target.read_bytes()))
    target.chmod(0o755)


def gather(built: list[str]) -> None:
    shutil.rmtree(BUNDLE, ignore_errors=True)
    binaries = {name: ROOT / "build" / name for name in built}
    binaries["bin/llama-simple"] = DEPS / "bin/llama-simple"
    for program in list(binaries.values()):
        for name, path in libraries_of(program).items():
            binaries.setdefault(f"lib/{name}", path)
    for name, path in binaries.items():
        add_binary(path, name)
    libraries = BUNDLE / "build/lib"
    (libraries / "libllama.so").symlink_to("libllama.so.0")
    compiler = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", str(libraries / BLAS)]
    subprocess.run(compiler, input=NO_BLAS, text=True, check=True)

    for pattern in DATA:
        for path in ROOT.glob(pattern):
            target = BUNDLE / path.relative_to(ROOT)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
    shutil.copy(ROOT / "scripts/gpu_check.sh", BUNDLE / "check")
    unused = shutil.ignore_patterns("__pycache__", "bin", "scripts")
    shutil.copytree(DEPS / "gguf", BUNDLE / "bench", ignore=unused, dirs_exist_ok=True)
    model = [sys.executable, "-B", "bench/random_model.py", "tiny", "tiny.gguf"]
    subprocess.check_call(model, cwd=BUNDLE)
    version = subprocess.check_output([libraries.parent / "bin/einloom", "--version"], text=True)
    commit = subprocess.getoutput("git describe --always --dirty 2> /dev/null")
    (BUNDLE / "VERSION").write_text(f"{version}checkout: {commit}\n")


def archive() -> None:
    path = BUNDLE.with_suffix(".tar.xz")
    anonymous = ["--owner=0", "--group=0", "--numeric-owner", "--sort=name"]
    tar = ["tar", "-I", "xz -T0 --x86 --lzma2=preset=3", *anonymous, "-cf", path.name, BUNDLE.name]
    subprocess.check_call(tar, cwd=BUNDLE.parent)
    size = path.stat().st_size
    print(f"{path.relative_to(ROOT)}: {size / 2**20:.1f} MiB")
    if size > LARGEST_ARCHIVE:
        sys.exit(f"That is more than the {LARGEST_ARCHIVE >> 20} MiB that it may have")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("built", nargs="+", help="programs and modules, by their paths in build/")
    parser.add_argument("--archive", action="store_true", help="also write gpu-bundle.tar.xz")
    options = parser.parse_args()
    gather(options.built)
    if options.archive:
        archive()


if __name__ == "__main__":
    main()
