"""The wheel's `einloom` script, with a program of the system in place of the command."""

import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import einloom

SCRIPT = "from einloom._launcher import main; main()"


class Launcher(unittest.TestCase):
    def launch(self, command: str, *arguments: str, **variables: str) -> list[str]:
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        package = shutil.copytree(Path(einloom.__file__).parent, folder / "einloom")
        (package / "bin").mkdir()
        (package / "bin/einloom").symlink_to(shutil.which(command))
        words = [sys.executable, "-c", SCRIPT, *arguments]
        return subprocess.check_output(words, cwd=folder, env=variables, text=True).splitlines()

    def test_only_its_python_is_added_to_the_environment(self) -> None:
        variables = dict(line.split("=", 1) for line in self.launch("env", A="b=c"))
        folders = variables.pop("EINLOOM_PYTHON_PATH").split(":")
        self.assertEqual(variables, {"A": "b=c", "EINLOOM_PYTHON": sys.executable})
        self.assertIn(str(Path(shutil.__file__).parent), folders)
        self.assertNotIn("", folders)

    def test_the_users_choice_of_python_stays(self) -> None:
        self.assertEqual(self.launch("env", EINLOOM_PYTHON="mine"), ["EINLOOM_PYTHON=mine"])

    def test_it_ignores_no_signal_that_the_caller_does_not(self) -> None:
        arguments = ["SigIgn", "/proc/self/status"]
        expected = subprocess.check_output(["grep", *arguments], text=True).splitlines()
        self.assertEqual(self.launch("grep", *arguments), expected)
