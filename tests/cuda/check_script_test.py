"""The GPU bundle's `check`, in a bundle whose programs are scripts that play a card."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts/gpu_check.sh"
# Two tests, of which the second ends as $OUTCOME says if the program is ops-tests.
TESTS = """#!/bin/bash
[[ $* == *list_tests* ]] && printf 'Suite.\\n  A/cuda\\n  B/cuda\\n' && exit
printf '[ RUN      ] A/cuda\\n[       OK ] A/cuda (1 ms)\\n[ RUN      ] B/cuda\\n'
[[ $0 == */ops-tests ]] || OUTCOME=OK
case ${OUTCOME:-OK} in
  OK) echo '[       OK ] B/cuda (1 ms)' ;;
  FAILS) printf '%s\\n[  FAILED  ] B/cuda (1 ms)\\n' "$MESSAGE"; exit 1 ;;
  CRASHES) exit 139 ;;
  VANISHES) exit 0 ;;
  HANGS) sleep 60 ;;
  LEAKS) echo '[       OK ] B/cuda (1 ms)'; exit 1 ;;
esac
echo '[  PASSED  ] 2 tests.'
"""


class CheckScript(unittest.TestCase):
    def setUp(self) -> None:
        self.bundle = Path(self.enterContext(tempfile.TemporaryDirectory(" of Ann")))
        shutil.copy(SCRIPT, self.bundle / "check")
        self.add("build/bin/einloom", '#!/bin/sh\necho "$DEVICES"')
        self.add("tools/nvidia-smi", '#!/bin/sh\n[ -n "$HAS_CARD" ]')
        for name in "cuda", "ops", "runtime", "targets", "train", "lora", "ggml":
            self.add(f"build/tests/{name}-tests", TESTS)

    def add(self, name: str, text: str) -> None:
        path = self.bundle / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)

    def check(self, *stages: str, **variables: str) -> tuple[int, list[str]]:
        """The exit status, and the result of each stage."""
        usual = {"DEVICES": "cuda   79.2 GiB  NVIDIA H100", "PYTHON": "false"}
        usual["PATH"] = f"{self.bundle}/tools:{os.environ['PATH']}"
        status = subprocess.run(
            ["./check", *stages],
            cwd=self.bundle,
            env={**os.environ, **usual, **variables},
            capture_output=True,
        ).returncode
        self.report = (self.bundle / "gpu-report.md").read_text()
        results = dict(re.findall(r"^\| (\S+) \| ([^|]+) \|", self.report, re.MULTILINE))
        return status, [results[stage] for stage in stages]

    def test_passes_only_what_ran_on_a_card(self) -> None:
        self.assertEqual(self.check("ops"), (0, ["passed"]))
        self.assertIn("8 of 8 tests", self.report)
        self.assertIn("| training | not run |", self.report)
        self.assertEqual(self.check("ops", "vulkan", "mlp"), (3, ["passed", "skipped", "skipped"]))
        missing = "cuda   missing  there is no cuda device"
        self.assertEqual(self.check("ops", DEVICES=missing), (3, ["skipped"]))
        self.assertEqual(self.check("ops", DEVICES=missing, HAS_CARD="yes"), (1, ["FAILED"]))
        software = "cuda   80.0 GiB  a stand-in\nggml:Vulkan0  9.0 GiB  llvmpipe (LLVM 22)"
        self.assertEqual(self.check("ops", "vulkan", DEVICES=software), (3, ["rehearsed"] * 2))

    def test_goes_on_after_each_kind_of_failure(self) -> None:
        for outcome in "FAILS", "CRASHES", "VANISHES", "LEAKS":
            results = self.check("ops", "training", OUTCOME=outcome)
            self.assertEqual(results, (1, ["FAILED", "passed"]), outcome)
            self.assertEqual("B/cuda" in self.report, outcome != "LEAKS", self.report)

    def test_ends_a_stage_that_hangs(self) -> None:
        self.assertEqual(self.check("ops", OUTCOME="HANGS", STAGE_SECONDS="2"), (1, ["FAILED"]))

    def test_keeps_names_and_paths_out_of_the_report(self) -> None:
        host, card = socket.gethostname(), "GPU-12345678-1234-1234-1234-123456789abc"
        message = f'{self.bundle}/x/a.cpp:7: "/srv/bob/b.so" on {host} 10.1.2.3 {card}, 3 ms/step'
        self.check("ops", OUTCOME="FAILS", MESSAGE=message)
        self.assertIn('\na.cpp:7: "b.so" on NAME ADDRESS GPU-ID, 3 ms/step\n', self.report)

    def test_replaces_no_file_but_a_report(self) -> None:
        self.add("gpu-report.md", "notes")
        self.assertEqual(self.check(), (2, []))
        self.assertEqual(self.report, "notes")


if __name__ == "__main__":
    unittest.main()
