"""Runs clang-tidy on the files that have not passed it as they are now.

A pass is remembered under a hash of the linter, its settings, the file's compile command and
every file that it includes. The linter is the one beside this Python.
"""

import argparse
import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLS = Path(sys.executable).parent
PASSES = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "einloom" / "clang-tidy"
CORES = len(os.sched_getaffinity(0))


@functools.cache
def digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def inputs_by_file(database: Path) -> dict[Path, set[str]]:
    """What each file's result depends on. A file that cannot be preprocessed is left out."""
    entries = json.loads(database.read_text())
    # The scanner would look for clang's own headers beside the build's compiler.
    flags = f" -w -resource-dir {shlex.quote(str(max(TOOLS.parent.glob('lib/clang/*'))))}"
    scanned = database.with_name("scanned_commands.json")
    scanned.write_text(json.dumps([{**e, "command": e["command"] + flags} for e in entries]))
    scan = subprocess.run(
        [
            TOOLS / "clang-scan-deps",
            f"--compilation-database={scanned}",
            "--format=experimental-full",
            "-j",
            str(CORES),
        ],
        capture_output=True,
        check=False,
    )
    inputs: dict[Path, set[str]] = defaultdict(set)
    for unit in json.loads(scan.stdout)["translation-units"]:
        for command in unit["commands"]:
            inputs[Path(command["input-file"]).resolve()].update(
                f"{path} {digest(path)}" for path in command["file-deps"]
            )
    for entry in entries:
        if (file := Path(entry["file"]).resolve()) in inputs:
            inputs[file].add(entry["command"])
    return inputs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder of compile_commands.json")
    parser.add_argument("files", type=Path, nargs="+")
    options = parser.parse_args()

    linter = TOOLS / "clang-tidy"
    settings = [digest(str(linter)), digest(str(ROOT / ".clang-tidy"))]
    inputs = inputs_by_file(options.build / "compile_commands.json")
    PASSES.mkdir(parents=True, exist_ok=True)

    def lint(file: Path) -> str:
        known = inputs.get(file.resolve(), set())
        record = PASSES / hashlib.sha256(json.dumps(settings + sorted(known)).encode()).hexdigest()
        if known and record.exists():
            return "unchanged"
        run = subprocess.run(
            [linter, "-p", options.build, "--quiet", file],
            capture_output=True,
            text=True,
            check=False,
        )
        if run.returncode != 0:
            print(run.stdout + run.stderr, flush=True)
            return "failed"
        record.touch()
        return "passed"

    with ThreadPoolExecutor(CORES) as pool:
        results = list(pool.map(lint, options.files))
    counts = (f"{results.count(kind)} {kind}" for kind in ("passed", "unchanged", "failed"))
    print("clang-tidy:", ", ".join(counts))
    return 1 if "failed" in results else 0


if __name__ == "__main__":
    sys.exit(main())
