"""The `einloom serve-capture` process, which reads a capture (tools/serve_capture.cpp).

In a process of its own, einloom's ggml and OpenMP cannot clash with those of other packages.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO, Any


class CaptureError(Exception):
    """A capture cannot be read, or lacks what was asked for."""


def find_command() -> str:
    """That of the wheel, or else of this Python's conda environment, or else the one on PATH."""
    folders = [str(Path(__file__).parent / "bin"), f"{sys.prefix}/bin", *os.get_exec_path()]
    for folder in folders:
        if command := shutil.which(os.path.join(folder, "einloom")):
            return command
    raise CaptureError("reading a capture needs the einloom command, which is not on PATH")


def stop(process: "subprocess.Popen[bytes]", errors: IO[bytes], owner: int) -> None:
    if os.getpid() != owner:
        return
    errors.close()
    with suppress(BrokenPipeError), process:
        process.kill()


class Reader:
    def __init__(self, arguments: list[str]) -> None:
        command = [find_command(), "serve-capture", *arguments]
        self._lock = threading.Lock()
        self._owner = os.getpid()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        # In its own session, it outlives a Ctrl-C at Python's prompt.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=True,
        )
        self.close = weakref.finalize(self, stop, self._process, self._errors, self._owner)

    def ask(self, request: str) -> tuple[Any, bytearray]:
        """The reply's JSON object, and the bytes that follow it."""
        if os.getpid() != self._owner:
            raise CaptureError("this capture was opened before a fork. Open it again in the child")
        with self._lock:
            if not self.close.alive:
                raise CaptureError("the capture is closed")
            try:
                reply, data = self._exchange(request)
            except BaseException:
                self.close()  # or the rest of this reply would be taken for the next
                raise
        if "error" in reply:
            raise CaptureError(reply["error"])
        return reply, data

    def _exchange(self, request: str) -> tuple[Any, bytearray]:
        requests: Any = self._process.stdin
        replies: Any = self._process.stdout
        with suppress(BrokenPipeError):
            requests.write(f"{request}\n".encode())
            requests.flush()
        if (line := replies.readline()).endswith(b"\n"):
            reply = json.loads(line)
            data = bytearray(reply.get("bytes", 0))
            if replies.readinto(data) == len(data):
                return reply, data
        status = self._process.wait()
        self._errors.seek(0)
        cause = self._errors.read().decode(errors="replace").strip().removeprefix("einloom: ")
        raise CaptureError(cause or f"the capture's reader ended with status {status}")
