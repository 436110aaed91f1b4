"""The reply that a model must write for llama-server to return a message."""

import re
from collections.abc import Iterator, Sequence
from os.path import commonprefix

from server_calls import MARKER, CallForm
from server_jinja import SPACE, TEXT_MARK
from server_parser import ServerParser, shared_start
from server_rules import NEVER, Json
from server_template import (
    ANSWER,
    ASSISTANT,
    CALLER,
    CALLS,
    NAMES,
    QUESTION,
    REPLY,
    RESULT,
    TOOLS,
    USER,
    VALUES,
    Message,
    Refusal,
    ServerTemplate,
)

PLACEHOLDER = "\ufdd1"  # a noncharacter
OPEN_THINKING = re.compile(r"([<\[](?![^>\]]*(?:/|end))[^<>\[\]]*think[^<>\[\]]*[>\]])\s*$", re.I)
LONGEST_HEADER = 200
OTHER_TEMPLATE = "give another template with --chat-template"


def excerpt(text: str) -> str:
    text = text.strip(SPACE)
    return repr(text if len(text) <= 40 else text[:40] + "...")


def misread(text: str, part: str) -> str:
    return (
        f"with this chat template llama-server would return {excerpt(text)} as the {part}. "
        f"Remove any of the template's tags from the message, or {OTHER_TEMPLATE}"
    )


class Replies:
    """A template shows only how a past message looks. That is the reply if llama-server reads it
    rightly. Otherwise a reply is put together from the parser's tags and the template's text."""

    def __init__(self, template: ServerTemplate, settings: Json) -> None:
        self.template = template
        self.parser = ServerParser(template, set(settings["controls"]))
        self.eos = settings["eos_token"]
        stops = sorted(filter(None, settings["stops"] or [self.eos]), key=len, reverse=True)
        self.stop = re.compile(f"(?<!{TEXT_MARK})(?:{'|'.join(map(re.escape, stops)) or NEVER})")
        start, end = (re.escape(tag.strip(SPACE)) for tag in self.parser.tags)
        self.no_thought = re.compile(rf"\s*(?:{start})?\s*{end}" if end else "")
        template.thinking = any(self.parser.tags)

        self.tail = self.after(ANSWER, [USER, ASSISTANT])
        next_turn = self.after(ANSWER, [USER, ASSISTANT, USER]).partition(QUESTION)[0]
        self.ending = self.through_stop(self.tail) or self.through_stop(next_turn) or self.eos
        self.call_ending = self.ending
        next_turn = template.probe([USER, CALLER, REPLY], TOOLS).partition(VALUES[1])[2]
        stop = self.stop.search(next_turn.partition(RESULT)[0])
        if stop and not self.stop.search(self.tail):
            self.call_ending = stop[0]
        self.shows_calls = VALUES[0] in template.probe([USER, CALLER], TOOLS)
        one, two = self.probe_calls(1), self.probe_calls(2)
        self.calls = CallForm(one, two, template.rule, self.parser.hidden)
        talker = template.probe([USER, CALLER._replace(content=ANSWER)], TOOLS)
        self.has_text_beside_calls = ANSWER in talker and not self.parser.wrapper.start
        self.shows_tools = self.shows_calls or NAMES[0] in self.probe_tools()
        short_id = [USER, CALLER._replace(calls=(CALLS[0]._replace(id="1"),))]
        self.takes_any_id = bool(template.probe(short_id, TOOLS))

    def after(self, word: str, messages: list[Message]) -> str:
        text = self.template.probe(messages, []).partition(word)[2]
        closing = self.parser.wrapper.end.strip(SPACE)
        return text.partition(closing)[2] if closing and closing in text else text

    def through_stop(self, text: str) -> str:
        """Up to the first token that stops generation, less what would show in the content."""
        stop = self.stop.search(text)
        if not stop:
            return ""
        return (
            stop[0]
            if self.parser.visible(text[: stop.start()]).strip(SPACE)
            else text[: stop.end()]
        )

    def probe_calls(self, count: int) -> str:
        message = CALLER._replace(calls=CALLS[:count])
        try:
            return self.body([USER], "", message, TOOLS)[0] if self.shows_calls else ""
        except Exception:
            return ""

    def probe_tools(self) -> str:
        try:
            return self.template.render([USER], TOOLS, to_answer=True)
        except Exception:
            return ""

    def opening(self, history: Sequence[Message], tools: list[Json], prompt: str) -> str:
        """The end of the prompt, from the tag that starts reasoning. The parser sees it too."""
        start, end = self.parser.tags
        if start and end and start in prompt[-LONGEST_HEADER:]:
            header = prompt[len(commonprefix([prompt, self.template.render(history, tools)])) :]
            if not header.startswith(self.template.rule.needed_header):
                raise Refusal(
                    f"with this chat template llama-server reads no reply to a "
                    f"{history[-1].role}'s message. Leave out such chats, or {OTHER_TEMPLATE}"
                )
            if start in header:
                return header[header.index(start) :]
        if tag := OPEN_THINKING.search(prompt[-LONGEST_HEADER:]):
            if history[-1].content.rstrip(SPACE).endswith(tag[1]) and self.is_said(history, tools):
                return ""
            raise Refusal(
                f"the chat template's prompt opens {tag[1]}, but llama-server does not see that, "
                "and would return the closing tag as part of the answer. "
                "Give a template that does not open it with --chat-template"
            )
        return ""

    def is_said(self, history: Sequence[Message], tools: list[Json]) -> bool:
        """Whether the tag at the end of the prompt is the last message's, not the template's."""
        history = [*history[:-1], history[-1]._replace(content=QUESTION)]
        return not OPEN_THINKING.search(self.template.render(history, tools, to_answer=True))

    def close(self, text: str, message: Message) -> tuple[str, str]:
        """Divides the template's text for a last message into what it says and how it ends. The
        end is empty if the vocabulary has no token for it."""
        ending = self.call_ending if message.calls else self.ending
        gap, tail = (
            self.tail[: len(self.tail) - len(self.tail.lstrip(SPACE))],
            self.tail.strip(SPACE),
        )
        # Some templates write more after the last turn, such as the next header.
        stop = self.stop.search(tail)
        epilogue = tail[stop.end() :] if stop else ""
        ended = not tail or text.rstrip(SPACE).endswith(tail)
        if ended and tail:
            text = text[: text.rindex(tail)]
        elif epilogue and text.rstrip(SPACE).endswith(epilogue):
            text, ended = text[: text.rindex(epilogue)], True
        if ended and text.endswith(gap):
            text = text.removesuffix(gap)
        else:
            ending = ending.lstrip(SPACE)

        if stop := self.stop.search(text):
            return text[: stop.start()], stop[0]
        marker = re.search(MARKER, tail)
        if message.calls and marker:
            at = text.find(marker[0], max(text.rfind(message.calls[-1].name), 0))
            return (text[:at], ending) if at >= 0 else (text, ending if ended else "")
        if marker and not ended and marker[0] in text:
            text = text[: text.rindex(marker[0])]
        return text, ending

    def body(
        self, history: Sequence[Message], head: str, message: Message, tools: list[Json]
    ) -> tuple[str, str]:
        """The template's text for the content and the calls, which follows `head`, and its end."""
        content = message.content
        message = message._replace(content=content and PLACEHOLDER, reasoning="")
        whole = self.template.render([*history, message], tools)
        if not head or not whole.startswith(head):
            # It shows the past otherwise than it asks, so only a probe tells where a turn starts.
            head = self.template.probe([USER], tools, to_answer=True)
            if self.parser.tags.start.strip(SPACE) and self.parser.tags.start in head:
                head = head[: head.rindex(self.parser.tags.start)]
            whole = self.template.render([USER, message], tools).partition(QUESTION)[2]
            if not whole.startswith(head):
                before = self.template.probe([USER, ASSISTANT], tools).partition(ANSWER)[0]
                if self.parser.wrapper.start:
                    before = before.removesuffix(self.parser.wrapper.start)
                head = whole[: shared_start(before, whole)]
        text, ending = self.close(whole[len(head) :], message)
        if thought := self.no_thought.match(text):
            text = text[thought.end() :]
        return text.replace(PLACEHOLDER, content), ending

    def thought(self, opening: str, reasoning: str) -> str:
        start, end = self.parser.tags
        if opening and end.strip(SPACE) in opening:
            return ""
        if opening or not start:
            return reasoning + end if reasoning else end.lstrip(SPACE)
        return start + reasoning + end if reasoning else ""

    def attempts(
        self,
        history: Sequence[Message],
        tools: list[Json],
        prompt: str,
        opening: str,
        message: Message,
    ) -> Iterator[tuple[str, str]]:
        head, thought = prompt.removesuffix(opening), self.thought(opening, message.reasoning)
        for calls in self.calls.variants(message.calls, tools) if message.calls else [()]:
            variant = message._replace(calls=calls)
            whole = self.template.render([*history, variant], tools)
            if whole.startswith(prompt):
                yield self.close(whole[len(prompt) :], message)
            text, ending = self.body(history, head, variant, tools)
            yield thought + (text.lstrip("\n") if thought else text), ending
            if calls and message.content and self.has_text_beside_calls:
                # The template has the text elsewhere than where llama-server reads it.
                text, ending = self.body(history, head, variant._replace(content=""), tools)
                yield thought + message.content + text, ending

    def check_place(self, message: Message) -> None:
        if message.reasoning.strip(SPACE) and not self.parser.tags.end:
            raise Refusal(
                "it has reasoning, for which llama-server finds no place in this chat template. "
                f"Remove the reasoning, or {OTHER_TEMPLATE}"
            )
        if message.calls and not self.calls.readable:
            raise Refusal(
                "it has tool calls, which this chat template does not write in a form that "
                f"llama-server reads. Leave out the chats with calls, or {OTHER_TEMPLATE}"
            )
        if len(message.calls) > 1 and not self.calls.several:
            raise Refusal(
                "it makes several calls at once, and with this chat template llama-server reads "
                f"only one. Give each call a message and a reply of its own, or {OTHER_TEMPLATE}"
            )

    def without_stop(self, message: Message) -> Message:
        """With --parse-special, the data's own text may hold a token that stops generation."""
        content = message.content
        stop = self.stop.search(content)
        if stop and not self.stop.sub("", content[stop.start() :]).strip(SPACE):
            content = content[: stop.start()]
        for text in (content, message.reasoning, *(call.text for call in message.calls)):
            if stop := self.stop.search(text):
                raise Refusal(
                    f"generation would stop at the {stop[0]} inside its answer. "
                    "Remove that, or leave out --parse-special"
                )
        return message._replace(content=content)

    def misreading(self, text: str, message: Message, tools: list[Json]) -> str | None:
        """Why llama-server would not return the message for this text."""

        def same(found: str, wanted: str) -> bool:
            return found.strip(SPACE) == self.parser.visible(wanted).strip(SPACE)

        read = self.parser.read(text, self.calls if tools else None)
        if message.calls and message.content and not same(read.content, message.content):
            return (
                "this chat template has no place for text beside a tool call. "
                f"Remove the text, or {OTHER_TEMPLATE}"
            )
        if not same(read.reasoning, message.reasoning):
            return misread(read.reasoning, "reasoning")
        if read.calls and not message.calls:
            return (
                f"when there are tools, llama-server takes {excerpt(read.calls)} in its answer for "
                f"a call. Change the answer, remove the tools, or {OTHER_TEMPLATE}"
            )
        if not same(read.content, message.content):
            return misread(read.content, "answer")
        if message.calls and not self.calls.holds(read.calls, message.calls, tools):
            return (
                "in this chat template's form, llama-server would not read its tool calls as they "
                f"are. Simplify their arguments, or {OTHER_TEMPLATE}"
            )
        return None

    def reply(
        self, history: Sequence[Message], tools: list[Json], prompt: str, message: Message
    ) -> str:
        """It ends with the one token in it that stops generation."""
        self.check_place(message)
        message = self.without_stop(message)
        opening = self.opening(history, tools, prompt)
        fault = None
        for text, ending in self.attempts(history, tools, prompt, opening, message):
            fault = self.misreading(opening + text, message, tools)
            if fault is None and message.calls and not ending:
                fault = (
                    "the chat template ends a tool call with nothing at which this model stops. "
                    f"Leave out the chats with calls, or {OTHER_TEMPLATE}"
                )
            if fault is None:
                if message.calls and not self.calls.allows_space_after:
                    return text.rstrip(SPACE) + ending.lstrip(" \n")
                return text + ending
        raise Refusal(fault)
