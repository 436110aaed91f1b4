"""Print, as JSON, the tokens that llama-server gives a model before each assistant's message.

Usage: ask_server.py LLAMA_SERVER MODEL CHATS.jsonl [SERVER_OPTION...]
"""

import http.client
import json
import socket
import subprocess
import sys
import time
from typing import Any

HOST = "127.0.0.1"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def post(server: subprocess.Popen[bytes], port: int, path: str, body: dict[str, Any]) -> Any:
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        try:
            connection = http.client.HTTPConnection(HOST, port, timeout=120)
            connection.request("POST", path, json.dumps(body))
            response = connection.getresponse()
            if response.status == 200:
                return json.load(response)
            if response.status != 503:  # still loading
                sys.exit(response.read().decode())
        except ConnectionError:
            pass
        time.sleep(0.02)
    sys.exit("llama-server did not start")


def main() -> None:
    program, model, chats, *options = sys.argv[1:]
    port = free_port()
    command = [program, "-m", model, "--host", HOST, "--port", str(port), "--no-warmup", *options]
    quick = ["-c", "256", "-t", "1", "-np", "1", "--device", "none", "--fit", "off"]
    prompts = []
    with subprocess.Popen(command + quick, stdout=sys.stderr) as server, open(chats, "rb") as lines:
        try:
            for line in lines:
                messages = json.loads(line)["messages"]
                for i, message in enumerate(messages):
                    if message["role"] != "assistant":
                        continue
                    text = post(server, port, "/apply-template", {"messages": messages[:i]})
                    request = {"content": text["prompt"], "add_special": True}
                    prompts.append(post(server, port, "/tokenize", request)["tokens"])
        finally:
            server.kill()
    print(json.dumps(prompts))


if __name__ == "__main__":
    main()
