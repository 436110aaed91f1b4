"""Print, as JSON, the prompt that llama-server makes for each turn, and how it reads the reply.

Usage: ask_server.py LLAMA_SERVER MODEL TURNS.json

A turn has the "request" before the reply, and the reply's "tokens" and "text", less its "stop".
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


def forcing(turn: dict[str, Any]) -> dict[str, Any]:
    """A request after which the model can only write the reply, and stop."""
    limits = {"max_tokens": len(turn["tokens"]) + 1, "logit_bias": [[turn["stop"], 1000]]}
    request: dict[str, Any] = turn["request"] | limits
    if "tools" not in request and turn["text"].isascii():
        tokens = " ".join(f"<[{token}]>" for token in turn["tokens"])
        return request | {"grammar": f"root ::= {tokens}"}
    # A grammar cannot go with tools, or divide a character. A reply that is already begun is parsed
    # too, but is only what it seems on a template without reasoning.
    begun = [*request["messages"], {"role": "assistant", "content": turn["text"]}]
    return request | {"messages": begun}


def main() -> None:
    program, model, turns = sys.argv[1:]
    port = free_port()
    command = [program, "-m", model, "--host", HOST, "--port", str(port), "--no-warmup"]
    quick = ["-c", "2048", "-t", "1", "-np", "1", "--device", "none", "--fit", "off", "-lv", "1"]
    results = []
    with subprocess.Popen(command + quick, stdout=sys.stderr) as server, open(turns, "rb") as file:
        try:
            for turn in json.load(file):
                text = post(server, port, "/apply-template", turn["request"])["prompt"]
                prompt = post(server, port, "/tokenize", {"content": text, "add_special": True})
                choice = post(server, port, "/v1/chat/completions", forcing(turn))["choices"][0]
                results.append({"prompt": prompt["tokens"], "message": choice["message"]})
        finally:
            server.kill()
    print(json.dumps(results))


if __name__ == "__main__":
    main()
