#!/usr/bin/env python3
"""Fine-tune on small tasks with every default, and count the right answers of llama-server.

The defaults of `einloom finetune` are tuned on these tasks, which differ in kind and in size.
"""

import argparse
import calendar
import itertools
import json
import random
import resource
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

Pairs = list[tuple[str, str]]
Task = tuple[Pairs, Pairs]  # to train on, and to ask

ROOT = Path(__file__).resolve().parent.parent
QUESTIONS = 30


def held_out(pairs: Pairs, training: int) -> Task:
    chosen = random.Random(0).sample(pairs, training + QUESTIONS)
    return chosen[:training], chosen[training:]


def facts() -> Task:
    """30 facts to remember, which are asked in other words."""
    generator = random.Random(0)
    rooms = ["attic", "cellar", "garage", "kitchen", "shed", "office", "hall", "porch"]
    things = (
        "ladder drill kettle tent hammer lantern bucket violin atlas compass blanket broom candle "
        "helmet mirror paddle rope saddle shovel sled stool teapot telescope trumpet umbrella vase "
        "wrench anvil basket drum"
    )
    answers = {thing: f"In the {generator.choice(rooms)}." for thing in things.split()}
    return (
        [(f"Where do we keep the {thing}?", answer) for thing, answer in answers.items()],
        [(f"Where is the {thing} kept?", answer) for thing, answer in answers.items()],
    )


def dates() -> Task:
    """80 dates in three spellings, to be rewritten in one."""
    forms = ["{d} {name} {y}", "{name} {d}, {y}", "the {name} {d} of {y}"]
    return held_out(
        [
            (form.format(d=d, name=calendar.month_name[m], y=y), f"{y}/{m:02}/{d:02}")
            for form, y, m, d in itertools.product(
                forms, range(1950, 2030), range(1, 13), range(1, 29)
            )
        ],
        80,
    )


def intents() -> Task:
    """300 requests to a home assistant, each of one of six classes that have arbitrary names."""
    wishes = {
        "A1": ["turn on the lamp", "dim the lights", "make it brighter", "switch off the light"],
        "A2": ["play some jazz", "skip this song", "put on the radio", "pause the music"],
        "B1": ["raise the heating", "make it cooler", "lower the thermostat", "warm it up"],
        "B2": ["lock the door", "arm the alarm", "close the gate", "check the cameras"],
        "C1": ["vacuum the floor", "start the mop", "empty the bin", "clean the carpet"],
        "C2": ["open the blinds", "draw the curtains", "shut the window", "let in some air"],
    }
    openings = ["Please {}", "Could you {}", "I want you to {}", "Go and {}"]
    places = ["in the kitchen", "upstairs", "in the den", "right now", "after dinner"]
    return held_out(
        [
            (f"{opening.format(wish)} {place}.", label)
            for label, some in wishes.items()
            for wish, opening, place in itertools.product(some, openings, places)
        ],
        300,
    )


TASKS: dict[str, Callable[[], Task]] = {"facts": facts, "dates": dates, "intents": intents}


def ask(port: int, question: str) -> str:
    body = {"messages": [{"role": "user", "content": question}], "temperature": 0, "max_tokens": 24}
    address = f"http://127.0.0.1:{port}/v1/chat/completions"
    with urllib.request.urlopen(address, json.dumps(body).encode()) as reply:
        return str(json.load(reply)["choices"][0]["message"]["content"])


def right_answers(command: list[str], questions: Pairs) -> int:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [*command, "--port", str(port), "-c", "512", "-np", "1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                try:
                    urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
                except OSError:
                    time.sleep(0.2)
                else:
                    return sum(ask(port, question) == answer for question, answer in questions)
        finally:
            server.kill()
    raise SystemExit("llama-server has ended")


def processor_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(name: str, model: str, options: list[str], folder: Path) -> None:
    training, questions = TASKS[name]()
    data, adapter = folder / f"{name}.jsonl", folder / f"{name}.gguf"
    data.write_text("".join(json.dumps({"prompt": q, "completion": a}) + "\n" for q, a in training))
    command = [ROOT / "build/bin/einloom", "finetune", "-m", model, "--data", data, "-o", adapter]
    before = processor_seconds_of_children()
    finished = subprocess.run(
        [*map(str, command), "--json", *options], stdout=subprocess.PIPE, check=True
    )
    seconds = processor_seconds_of_children() - before
    report = json.loads(finished.stdout)
    server = [str(ROOT / ".deps/bin/llama-server"), "-m", model, "--lora", str(adapter)]
    right = right_answers(server, questions)
    print(
        f"| {name} | {len(training)} | {report['steps']} | {seconds:.0f} "
        f"| {right} of {len(questions)} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options go to einloom finetune.", allow_abbrev=False
    )
    parser.add_argument("model", help="a GGUF file with a chat template")
    parser.add_argument("--task", choices=TASKS, action="append")
    arguments, options = parser.parse_known_args()
    print("| Task | Examples | Steps | CPU seconds | Right |\n|---|--:|--:|--:|--:|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.task or TASKS:
            run(name, arguments.model, options, Path(folder))


if __name__ == "__main__":
    main()
