"""mock_hub.py FOLDER CACHE COMMAND...: run a command against a Hub on loopback.

Its only repository, owner/repo, holds the folder's files. Each request is a line of standard error.
"""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

FOLDER = Path(sys.argv[1])


def listing() -> bytes:
    names = [str(path.relative_to(FOLDER)) for path in FOLDER.rglob("*") if path.is_file()]
    return json.dumps([{"type": "file", "path": n, "size": 0, "oid": ""} for n in names]).encode()


class Hub(BaseHTTPRequestHandler):
    def answer(self) -> bytes:
        path = urlsplit(self.path).path
        file = FOLDER / path.partition("/resolve/main/")[2]
        if path == "/api/models/owner/repo/tree/main":
            status, body = 200, listing()
        elif path.startswith("/owner/repo/") and file.is_file():
            status, body = 200, file.read_bytes()
        else:
            status, body = 404, b""
        self.send_response(status)
        self.send_header("X-Error-Code", "RepoNotFound" if status == 404 else "")
        self.send_header("X-Repo-Commit", "1" * 40)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_HEAD(self) -> None:
        self.answer()

    def do_GET(self) -> None:
        self.wfile.write(self.answer())


def main() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": sys.argv[2],
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "no_proxy": "127.0.0.1",
    }
    sys.exit(subprocess.call(sys.argv[3:], env=environment))


if __name__ == "__main__":
    main()
