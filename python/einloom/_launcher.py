"""The wheel's `einloom` script, which replaces itself with the command."""

import os
import signal
import sys


def main() -> None:
    # `einloom record` passes its signals and environment on, so undo what Python did to them: it
    # ignores these two signals, and sets LC_CTYPE in the C locale.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    with open("/proc/self/environ", "rb") as original:
        entries = [entry.partition(b"=") for entry in original.read().split(b"\0")]
    environment = {name: value for name, _, value in entries if name}

    if b"EINLOOM_PYTHON" not in environment:
        environment[b"EINLOOM_PYTHON"] = os.fsencode(sys.executable)
        # The command's scripts run isolated, and would miss what `pip install --user` installed.
        environment[b"EINLOOM_PYTHON_PATH"] = os.fsencode(os.pathsep.join(sys.path[1:]))
    command = os.path.join(os.path.dirname(__file__), "bin", "einloom")
    os.execve(command, [command, *sys.argv[1:]], environment)
