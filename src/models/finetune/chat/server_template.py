"""A chat template, given messages as llama-server gives them."""

import copy
import json
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from jinja2.exceptions import SecurityError
from server_jinja import NotAList, Raised, Unjoinable, compile_template
from server_rules import Json, rule_for

MOST_ADDED_CHARACTERS = 1 << 20
MOST_ADDED_PER_MESSAGE = 256
MORE_SECONDS_PER_MESSAGE = 0.001

Result = TypeVar("Result")


class Refusal(Exception):
    """Why a chat cannot be learned, and what the user can do."""


class Call(NamedTuple):
    id: str
    name: str
    text: str  # the arguments, as the data has them
    arguments: Json


class Message(NamedTuple):
    role: str
    content: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    call_id: str = ""
    name: str = ""


def tool(name: str, description: str, parameters: Json) -> Json:
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def call(number: int, name: str, arguments: Json) -> Call:
    return Call(made_up_id(number), name, json.dumps(arguments), arguments)


def made_up_id(number: int) -> str:
    """Some templates insist on nine letters and digits."""
    return f"call{number:05}"


# What probes are made of. No template has these words.
QUESTION, ANSWER, THOUGHT, RESULT = "Qzuestion", "Azswer", "Tzought", "Rzesult"
NAMES, KEYS, VALUES = ("fzirst", "szecond"), ("kzone", "kztwo"), ("vzone", "vztwo")
USER, ASSISTANT = Message("user", QUESTION), Message("assistant", ANSWER)
CALLS = tuple(call(i + 1, NAMES[i], dict(zip(KEYS, VALUES, strict=True))) for i in range(2))
CALLER = Message("assistant", calls=CALLS[:1])
REPLY = Message("tool", RESULT, call_id=CALLS[0].id)
PROPERTIES = {key: {"type": "string", "description": "A word"} for key in KEYS}
TOOLS = [
    tool(name, "A tool", {"type": "object", "properties": PROPERTIES, "required": []})
    for name in NAMES
]


class Watched(dict[str, Any]):
    """A message that knows whether the template looked at its content."""

    seen = False

    def __getitem__(self, key: str) -> Any:
        self.seen |= key == "content"
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.seen |= key == "content"
        return super().get(key, default)


def within(seconds: float, work: Callable[[], Result]) -> Result:
    """The signal ends the process, even within one long operation. It counts processor time."""
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        return work()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


class ServerTemplate:
    """A stranger's template: it sees no files or Python objects, and has little time to run."""

    def __init__(self, source: str, settings: Json) -> None:
        self.seconds = settings["seconds"]
        self.rule = rule_for(source)
        self.may_change_lists = "append" in source or "pop" in source
        today = datetime.fromisoformat(settings["date"])
        variables = {
            "bos_token": settings["bos_token"],
            "eos_token": settings["eos_token"],
            "date_string": today.strftime("%d %b %Y"),
            "datetime": today.strftime("%b %d %Y"),
            "strftime_now": lambda form: today.strftime(form),
        }
        self.template = within(self.seconds, lambda: compile_template(source, variables))
        self.thinking = True
        self.wants_parts = self.loops_over_content()
        self.has_system_role = self.looks_at_system_message()
        self.wants_objects = True
        unjoinable = CALLS[0]._replace(arguments=Unjoinable(CALLS[0].arguments))
        chat = [USER, CALLER._replace(calls=(unjoinable,)), REPLY, ASSISTANT, USER]
        self.wants_objects = VALUES[0] in self.probe(chat, TOOLS, to_answer=True)
        # A template that fails on this fails on every chat.
        with suppress(Raised):
            self.render([USER], [], to_answer=True)

    def run(self, messages: list[Json], tools: list[Json], to_answer: bool) -> str:
        variables: Json = {"messages": messages, "enable_thinking": self.thinking}
        if tools:
            variables["tools"] = tools
        if to_answer:
            variables["add_generation_prompt"] = True
        if self.may_change_lists:
            variables = copy.deepcopy(variables)
        seconds = self.seconds + MORE_SECONDS_PER_MESSAGE * len(messages)
        text = within(seconds, lambda: self.template.render(variables))
        most_added = MOST_ADDED_CHARACTERS + MOST_ADDED_PER_MESSAGE * len(messages)
        if len(text) > most_added and len(text) > most_added + 2 * len(repr((messages, tools))):
            sys.exit(f"it makes {len(text)} characters of one chat")
        return text

    def loops_over_content(self) -> bool:
        try:
            self.run([{"role": "user", "content": QUESTION}], [], to_answer=True)
        except Exception as error:
            return isinstance(error, NotAList)
        return False

    def looks_at_system_message(self) -> bool:
        system = Watched(role="system", content=ANSWER)
        copies, self.may_change_lists = self.may_change_lists, False
        with suppress(Exception):
            self.run([system, {"role": "user", "content": QUESTION}], [], to_answer=True)
        self.may_change_lists = copies
        return system.seen

    def as_json(self, message: Message) -> Json:
        result: Json = {"role": message.role, "content": message.content}
        if self.wants_parts:
            result["content"] = [{"type": "text", "text": message.content}]
        if message.reasoning:
            result["reasoning_content"] = message.reasoning
        if message.name:
            result["name"] = message.name
        if message.call_id:
            result["tool_call_id"] = message.call_id
        for each in message.calls:
            arguments = each.arguments if self.wants_objects else each.text
            function = {"name": each.name, "arguments": arguments}
            entry = {"type": "function", "function": function, "id": each.id}
            result.setdefault("tool_calls", []).append(entry)
        return result

    def render(
        self, messages: Sequence[Message], tools: list[Json], *, to_answer: bool = False
    ) -> str:
        if messages[0].role == "system" and not self.has_system_role:
            system, *messages = messages
            joined = [m._replace(content=f"{system.content}\n{m.content}") for m in messages[:1]]
            messages = joined + messages[1:]
        shaped = [self.as_json(message) for message in messages]
        if self.rule.reshape:
            shaped = self.rule.reshape(shaped)
        text = self.run(shaped, tools, to_answer)
        if to_answer and self.rule.header and text.endswith(self.rule.header[0]):
            text += self.rule.header[1]
        return text

    def probe(
        self, messages: Sequence[Message], tools: list[Json], *, to_answer: bool = False
    ) -> str:
        """What follows the first question. Empty if the template cannot render this."""
        try:
            text = self.render(messages, tools, to_answer=to_answer)
        except (MemoryError, RecursionError, SecurityError):
            raise
        except Exception:
            return ""
        return text.partition(QUESTION)[2]
