"""Render chats with a model's Jinja template. chat_template.cpp embeds and runs this file.

The first line of standard input has the template and its variables, and each further line a chat.
Each chat gets a line of standard output: a run of its turns, or why it is refused.
"""

import json
import resource
import signal
import sys
from bisect import bisect_left
from string import digits
from typing import Any

import jinja2
from chat_replies import OTHER_TEMPLATE, Replies
from server_rules import Json
from server_template import Call, Message, Refusal, ServerTemplate, made_up_id, tool

MOST_BYTES = 2 << 30
# Up to here, a turn is rendered with all that came before it.
SHORT_HISTORY = 8


def read_message(entry: list[Any]) -> Message:
    role, content, reasoning, calls, call_id, name = entry
    calls = tuple(Call(id, tool, text, json.loads(text)) for id, tool, text in calls)
    return Message(role, content, reasoning, calls, call_id, name)


def read_tools(text: str) -> list[Json]:
    """llama-server keeps three keys of a tool, in its own order."""
    functions = [entry["function"] for entry in json.loads(text or "[]")]
    return [tool(f["name"], f.get("description", ""), f.get("parameters", {})) for f in functions]


def with_ids(messages: list[Message], form: str | None, takes_any: bool) -> list[Message]:
    """Every call has an id, and every reply that of its call."""
    result = []
    waiting: list[tuple[Call, str]] = []
    count = 0
    for message in messages:
        if message.calls:
            waiting = []
            for call in message.calls:
                made = form.format(name=call.name, index=count) if form else made_up_id(count + 1)
                if form:
                    fits = call.id.rstrip(digits) == made.rstrip(digits) != call.id
                else:
                    fits = takes_any or (len(call.id) == len(made) and call.id.isalnum())
                waiting.append((call, call.id if call.id and fits else made))
                count += 1
            message = message._replace(calls=tuple(call._replace(id=id) for call, id in waiting))
        elif message.role == "tool" and waiting:
            answered = [w for w in waiting if message.call_id and w[0].id == message.call_id]
            answered += [w for w in waiting if w[0].name == message.name] + waiting
            waiting.remove(answered[0])
            message = message._replace(call_id=answered[0][1])
        result.append(message)
    return result


class Chat:
    def __init__(self, replies: Replies, messages: list[Message], tools: list[Json]) -> None:
        self.replies, self.messages, self.tools = replies, messages, tools
        self.answers = [i for i, m in enumerate(messages) if m.role == "assistant" and i > 0]

    def prompt(self, history: list[Message]) -> str:
        return self.replies.template.render(history, self.tools, to_answer=True)

    def turn(self, history: list[Message], index: int) -> tuple[str, str]:
        prompt = self.prompt(history)
        return prompt, self.replies.reply(history, self.tools, prompt, self.messages[index])

    def nearby_turn(self, previous: int, said: str, index: int) -> tuple[str, str] | None:
        """The text from the previous reply to this one, and this one. They are rendered with only
        the chat's start and the last few messages. Nothing if the previous reply was rewritten."""
        first = next(i for i in self.answers if self.messages[i - 1].role != "system")
        cut = max(first, self.answers[max(bisect_left(self.answers, previous) - 1, 0)])
        start = self.messages[:first]
        past = self.prompt(start + self.messages[cut:previous]) + said
        prompt, reply = self.turn(start + self.messages[cut:index], index)
        return (prompt[len(past) :], reply) if prompt.startswith(past) else None

    def run(self, learned: list[int], *, guess: bool = True) -> list[tuple[str, str]]:
        """The first of these turns, and those that continue it, each with only what it adds to the
        prompt. Rendering each in full would take quadratic time, so in a long chat they are
        guessed from their neighbours, and the last one's whole prompt confirms them."""
        turns = [self.turn(self.messages[: learned[0]], learned[0])]
        guessed = False
        for previous, index in zip(learned, learned[1:], strict=False):
            turn = None
            if guess and previous > SHORT_HISTORY:
                try:
                    turn = self.nearby_turn(previous, turns[-1][1], index)
                except Exception:
                    turn = None  # the whole history will tell
            guessed |= turn is not None
            if turn is None:
                past, history = "".join(map("".join, turns)), self.messages[:index]
                prompt = self.prompt(history)
                if not prompt.startswith(past):
                    break
                reply = self.replies.reply(history, self.tools, prompt, self.messages[index])
                turn = prompt[len(past) :], reply
            turns.append(turn)
        if guessed:
            last = learned[len(turns) - 1]
            prompt = "".join(map("".join, turns[:-1])) + turns[-1][0]
            if (prompt, turns[-1][1]) != self.turn(self.messages[:last], last):
                return self.run(learned, guess=False)
        return turns


class Renderer:
    def __init__(self, settings: Json) -> None:
        self.plain = Replies(ServerTemplate(settings["source"], settings), settings)
        self.for_tools = self.plain
        if settings["tool_source"]:
            self.for_tools = Replies(ServerTemplate(settings["tool_source"], settings), settings)
            self.for_tools.template.thinking = self.plain.template.thinking

    def run(self, request: Json) -> list[tuple[str, str]]:
        messages = [read_message(entry) for entry in request["messages"]]
        tools = read_tools(request["tools"])
        replies = self.for_tools if tools else self.plain
        has_calls = any(message.calls for message in messages)
        if (tools and not replies.shows_tools) or (has_calls and not replies.shows_calls):
            raise Refusal(
                f"it has {'tool calls' if has_calls else 'tools'}, for which this chat template "
                f"has no place. Leave those out, or {OTHER_TEMPLATE}"
            )
        if has_calls:
            messages = with_ids(messages, replies.template.rule.call_id, replies.takes_any_id)
        return Chat(replies, messages, tools).run(request["learned"])


def describe(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return f"it needs more than {MOST_BYTES >> 30} GiB of memory"
    return ascii(str(error))[1:-1][:300]


def answer(renderer: Renderer, request: Json) -> Json:
    try:
        return {"turns": renderer.run(request)}
    except Refusal as refusal:
        return {"refusal": str(refusal)}
    except Exception as error:
        cause = describe(error).rstrip(".")
        return {"refusal": f"the chat template refuses it: {cause}. Change it, or {OTHER_TEMPLATE}"}


def main() -> None:
    if tuple(map(int, jinja2.__version__.split(".")[:3])) < (3, 1, 6):
        sys.exit(f"the sandbox of Jinja2 {jinja2.__version__} has known holes; install 3.1.6")
    inherited = resource.getrlimit(resource.RLIMIT_AS)[0]
    if inherited == resource.RLIM_INFINITY or inherited > MOST_BYTES:
        resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)

    try:
        renderer = Renderer(json.loads(sys.stdin.buffer.readline()))
    except Exception as error:
        sys.exit(describe(error))
    for line in sys.stdin.buffer:
        print(json.dumps(answer(renderer, json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
