"""Render chats with a model's Jinja template. chat_template.cpp embeds and runs this file.

The first line of standard input has the template and its variables, and each further line a chat.
Each chat gets a line of standard output: its last turn, or why the template refuses it.
"""

import json
import resource
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

Message = dict[str, Any]

MOST_BYTES = 2 << 30
MOST_ADDED_CHARACTERS = 1 << 20
MOST_ADDED_PER_MESSAGE = 256
MORE_SECONDS_PER_MESSAGE = 0.001
PLACEHOLDER = "\ufdd1"  # a noncharacter


class GenerationTag(Extension):
    """Templates from Hugging Face may mark replies with this tag, which prints its body."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def raise_exception(cause: str) -> NoReturn:
    raise ValueError(cause)


def to_json(value: Any, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys."""
    return json.dumps(value, **{"ensure_ascii": False, **options})


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Its signal ends the process, even within one long operation. It counts processor time."""
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


class ChatTemplate:
    """A stranger's template: it sees no files or Python objects, and has little time to run."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.seconds = settings["seconds"]
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=["jinja2.ext.loopcontrols", GenerationTag],
        )
        environment.filters["tojson"] = to_json
        today = datetime.fromisoformat(settings["date"])
        variables = {
            "bos_token": settings["bos_token"],
            "eos_token": settings["eos_token"],
            "enable_thinking": True,
            "date_string": today.strftime("%d %b %Y"),
            "datetime": today.strftime("%b %d %Y"),
            "strftime_now": lambda form: today.strftime(form),
            "raise_exception": raise_exception,
        }
        with time_limit(self.seconds):
            self.template = environment.from_string(settings["source"], variables)
        self.has_system_role = self.shows_system_message()

    def render(self, messages: list[Message], *, to_answer: bool = False) -> str:
        with time_limit(self.seconds + MORE_SECONDS_PER_MESSAGE * len(messages)):
            text = self.template.render(messages=messages, add_generation_prompt=to_answer)
        most_added = MOST_ADDED_CHARACTERS + MOST_ADDED_PER_MESSAGE * len(messages)
        if len(text) > most_added and len(text) > most_added + 2 * len(json.dumps(messages)):
            sys.exit(f"it makes {len(text)} characters of one chat")
        return text

    def shows_system_message(self) -> bool:
        chat = [{"role": "system", "content": PLACEHOLDER}, {"role": "user", "content": "Hello"}]
        try:
            return PLACEHOLDER in self.render(chat)
        except ValueError:
            return False

    def turn(self, history: list[Message], answer: Message) -> dict[str, str]:
        """The prompt that llama-server makes of the history, and the text that should follow it."""
        prompt = self.render(history, to_answer=True)
        whole = self.render([*history, answer])
        if whole.startswith(prompt) and whole != prompt:
            return {"prompt": prompt, "reply": whole[len(prompt) :]}

        # The template shows a past turn otherwise than it asks for a new one.
        frame = self.render([*history, {"role": "assistant", "content": PLACEHOLDER}])
        before, found, after = frame.rpartition(PLACEHOLDER)
        if not found:
            raise ValueError("it leaves out the assistant's message")
        begun = prompt[len(before) :] if prompt.startswith(before) else ""
        space = " " if before.endswith(" ") and not prompt.endswith(" ") and not begun else ""
        return {"prompt": prompt, "reply": space + answer["content"].removeprefix(begun) + after}

    def last_turn(self, messages: list[Message]) -> dict[str, str]:
        if messages[0]["role"] == "system" and not self.has_system_role:
            system = messages.pop(0)
            messages[0]["content"] = f"{system['content']}\n{messages[0]['content']}"
        return self.turn(messages[:-1], messages[-1])


def describe(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return f"it needs more than {MOST_BYTES >> 30} GiB of memory"
    return ascii(str(error))[1:-1][:300]


def main() -> None:
    if tuple(map(int, jinja2.__version__.split(".")[:3])) < (3, 1, 6):
        sys.exit(f"the sandbox of Jinja2 {jinja2.__version__} has known holes; install 3.1.6")
    inherited = resource.getrlimit(resource.RLIMIT_AS)[0]
    if inherited == resource.RLIM_INFINITY or inherited > MOST_BYTES:
        resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)

    try:
        template = ChatTemplate(json.loads(sys.stdin.buffer.readline()))
    except Exception as error:
        sys.exit(describe(error))
    for line in sys.stdin.buffer:
        try:
            result = template.last_turn(json.loads(line))
        except Exception as error:
            result = {"refusal": describe(error)}
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
