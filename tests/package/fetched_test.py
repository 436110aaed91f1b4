"""A project that fetches einloom from git, on a machine without the optional dependencies."""

import shutil
import unittest

from harness import SOURCE, TRAINED, attempt, build, configure, copy_consumer, new_folder, run

NOTHING_OPTIONAL = {
    **{
        f"CMAKE_DISABLE_FIND_PACKAGE_{name}": "ON" for name in ("dnnl", "hwy", "CUDAToolkit", "MPI")
    },
    **{f"EINLOOM_{name}": "OFF" for name in ("LLAMA", "PYTHON", "DOT")},
}


class Fetched(unittest.TestCase):
    def test_a_project_trains_through_fetch_content(self) -> None:
        folder = new_folder()
        # A repository of the files as they are now, committed or not.
        repository = folder / "einloom"
        for name in ("cmake", "include", "src"):
            shutil.copytree(SOURCE / name, repository / name)
        shutil.copy(SOURCE / "CMakeLists.txt", repository)
        git = ["git", "-C", str(repository), "-c", "user.name=test", "-c", "user.email=test"]
        run(*git, "init", "--initial-branch=main")
        run(*git, "add", ".")
        run(*git, "commit", "--no-gpg-sign", "--message=einloom")

        programs = folder / "build"
        configure(
            copy_consumer(folder), programs, EINLOOM_URL=repository.as_uri(), **NOTHING_OPTIONAL
        )
        build(programs, "train")
        self.assertEqual(run(programs / "train", "ggml:CPU"), TRAINED)

        for device in ("cpu", "cuda"):
            self.assertIn(f"has no {device} device", attempt(programs / "train", device).stderr)
        launched = attempt(programs / "train", "ggml:CPU", PMI_RANK="0")
        self.assertIn("built without MPI", launched.stderr)

    def test_the_whole_project_configures_and_says_what_is_missing(self) -> None:
        log = configure(SOURCE, new_folder(), EINLOOM_TESTS="OFF", **NOTHING_OPTIONAL)
        for part in ("cpu device", "cuda device", "training on several machines", "finetune"):
            self.assertIn(f"einloom: no {part}", log)
