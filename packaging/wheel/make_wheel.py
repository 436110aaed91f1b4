"""Builds the wheel in build/wheel/. `make wheel` runs this with the Python of .deps-wheel/."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
ENVIRONMENT = Path(sys.prefix)
WORK = ROOT / "build/wheel-work"
DOWNLOADS = ENVIRONMENT / "downloads"
ONEDNN = DOWNLOADS / "onednn"
LLAMA_CPP = "*/vendor/llama.cpp"
OUTPUT = ROOT / "build/wheel"
PLATFORM = "manylinux_2_35_x86_64"
MOST_BYTES = 100_000_000  # PyPI's limit
# The conda packages that are compiled in, or that CMakeLists.txt copies.
ADDED_BY_CMAKE = ["cli11", "libexpat", "nlohmann_json", "xxhash"]


def run(module: str, *arguments: str | Path, **variables: str) -> None:
    path = f"{ENVIRONMENT}/bin:{os.environ['PATH']}"
    # Flags from the user's shell could tie the wheel to this processor or its libraries.
    environment = {k: v for k, v in os.environ.items() if not re.fullmatch("(C|CXX|LD)FLAGS", k)}
    command = [sys.executable, "-I", "-m", module, *arguments]
    if subprocess.run(command, env=environment | {"PATH": path} | variables).returncode != 0:
        sys.exit(f"{module} failed")


def only(folder: Path, pattern: str) -> Path:
    (path,) = folder.glob(pattern)
    return path


def download() -> Path:
    """Unpacks what downloads.txt lists, unless that was done, and returns llama.cpp's folder."""
    wanted, unpacked = HERE / "downloads.txt", DOWNLOADS / "unpacked.txt"
    if not unpacked.exists() or unpacked.read_text() != wanted.read_text():
        shutil.rmtree(DOWNLOADS, ignore_errors=True)
        options = ["--quiet", "--no-deps", "--no-build-isolation"]
        run("pip", "download", *options, "--requirement", wanted, "--dest", DOWNLOADS)
        options.append("--root-user-action=ignore")
        run("pip", "install", *options, "--prefix", ONEDNN, *DOWNLOADS.glob("*.whl"))
        with tarfile.open(only(DOWNLOADS, "*.tar.gz")) as archive:
            archive.extractall(DOWNLOADS, filter="data")
        # Or ggml would take the files' new dates for edits, and call its commit dirty.
        if git := shutil.which("git"):
            subprocess.run([git, "update-index", "-q", "--refresh"], cwd=only(DOWNLOADS, LLAMA_CPP))
        shutil.copy(wanted, unpacked)
    return only(DOWNLOADS, LLAMA_CPP)


def compile_wheel(llama_cpp: Path, folder: Path) -> Path:
    tools = f"{ENVIRONMENT}/bin/x86_64-conda-linux-gnu-"
    cache = f"{ENVIRONMENT}/bin/ccache;sloppiness=pch_defines,time_macros"
    settings = {
        "CMAKE_C_COMPILER": f"{tools}gcc",
        "CMAKE_CXX_COMPILER": f"{tools}g++",
        "CMAKE_C_COMPILER_LAUNCHER": cache,
        "CMAKE_CXX_COMPILER_LAUNCHER": cache,
        "CMAKE_CXX_FLAGS_RELEASE": "-O1",  # as in CMakePresets.json: hot code sets its own
        "CMAKE_PREFIX_PATH": f"{ONEDNN};{ENVIRONMENT}",
        "LLAMA_CPP_SOURCE": llama_cpp,
    }
    options = [f"--config-settings=cmake.define.{key}={value}" for key, value in settings.items()]
    options += ["--verbose", "--no-deps", "--no-build-isolation"]
    run("pip", "wheel", *options, "--wheel-dir", folder, ROOT)
    return only(folder, "*.whl")


def add_libraries(wheel: Path, folder: Path) -> Path:
    libraries = f"{ONEDNN}/lib:{ENVIRONMENT}/lib:{ENVIRONMENT}/lib/graphviz"
    options = ["--plat", PLATFORM, "--zip-compression-level", "0"]
    run("auditwheel", "repair", *options, "--wheel-dir", folder, wheel, LD_LIBRARY_PATH=libraries)
    return only(folder, "*.whl")


def conda_packages(contents: Path) -> list[dict[str, Any]]:
    """The records of the conda packages whose code is in the wheel."""
    records = [json.loads(path.read_text()) for path in ENVIRONMENT.glob("conda-meta/*.json")]
    owners = {Path(file).name: record["name"] for record in records for file in record["files"]}
    names = set(ADDED_BY_CMAKE)
    for library in (contents / "einloom.libs").iterdir():
        if not library.name.startswith("libdnnl"):
            names.add(owners[re.sub(r"-[0-9a-f]{8}\.", ".", library.name)])
    return [record for record in records if record["name"] in names]


def add_licences(contents: Path, llama_cpp: Path) -> None:
    licences = only(contents, "*.dist-info") / "licenses"
    shutil.copytree(ONEDNN / "share/doc/onednn", licences / "onednn")
    (licences / "llama.cpp").mkdir()
    shutil.copy(llama_cpp / "LICENSE", licences / "llama.cpp")
    # Its matmuls from llamafile have their notice only at the top of their source.
    source = (llama_cpp / "ggml/src/ggml-cpu/llamafile/sgemm.cpp").read_text()
    (licences / "llama.cpp/LICENSE-llamafile").write_text(source.partition("\n\n")[0] + "\n")
    lines = [
        "llama.cpp and ggml: MIT, https://github.com/ggml-org/llama.cpp",
        "onednn: Apache-2.0, https://github.com/uxlfoundation/oneDNN",
    ]
    for package in conda_packages(contents):
        info = Path(package["extracted_package_dir"], "info")
        about = json.loads((info / "about.json").read_text())
        if package["license"] != "blessing":  # SQLite is in the public domain, and has no text
            shutil.copytree(info / "licenses", licences / package["name"])
        name = f"{package['name']} {package['version']} (conda-forge's build {package['build']})"
        lines.append(f"{name}: {package['license']}, {about.get('dev_url') or about['home']}")
    # The LGPL of elfutils refers to the GPL, whose text only another package has.
    patchelf = json.loads(only(ENVIRONMENT, "conda-meta/patchelf-*.json").read_text())
    gpl = Path(patchelf["extracted_package_dir"], "info/licenses/COPYING")
    shutil.copy(gpl, licences / "elfutils")
    heading = "This wheel contains these libraries. Their sources are at the addresses given.\n\n"
    (licences / "THIRD-PARTY.txt").write_text(heading + "\n".join(sorted(lines)) + "\n")


def remove_build_paths(contents: Path) -> None:
    # conda writes its prefix into libgvc, as the place of plug-ins that our `dot` never looks for.
    graphviz, prefix = only(contents, "einloom.libs/libgvc-*"), os.fsencode(ENVIRONMENT)
    graphviz.write_bytes(
        graphviz.read_bytes().replace(prefix, b"/dev/null".ljust(len(prefix), b"/"))
    )
    for file in filter(Path.is_file, contents.rglob("*")):
        if found := re.search(rb"(?<![\w.])%b/[ -~]*" % re.escape(bytes(ROOT)), file.read_bytes()):
            sys.exit(f"{file.relative_to(contents)} names a path of this machine: {found[0]!r}")


def main() -> None:
    if os.uname().machine != "x86_64":
        sys.exit("The wheel is built only for x86-64. On other processors, build with `make`.")
    stages = WORK / "stages"
    shutil.rmtree(stages, ignore_errors=True)
    llama_cpp = download()
    wheel = add_libraries(compile_wheel(llama_cpp, stages / "compiled"), stages / "repaired")
    run("wheel", "unpack", "--dest", stages / "unpacked", wheel)
    contents = only(stages / "unpacked", "*")
    add_licences(contents, llama_cpp)
    remove_build_paths(contents)
    run("wheel", "pack", "--dest-dir", stages, contents)
    wheel = only(stages, "*.whl")
    size = wheel.stat().st_size
    if size > MOST_BYTES:
        sys.exit(f"{wheel} has {size:,} bytes, more than the {MOST_BYTES:,} that PyPI takes")
    shutil.rmtree(OUTPUT, ignore_errors=True)
    OUTPUT.mkdir()
    print(f"Wrote {wheel.rename(OUTPUT / wheel.name).relative_to(ROOT)} ({size / 1e6:.0f} MB)")


if __name__ == "__main__":
    main()
