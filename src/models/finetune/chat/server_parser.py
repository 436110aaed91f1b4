"""How llama-server divides a reply into reasoning, content and tool calls.

It makes its parser by rendering probes, and so does this file.
"""

import re
from os.path import commonprefix
from typing import NamedTuple

from server_calls import MARKER, CallForm
from server_jinja import SPACE, TEXT_MARK
from server_template import (
    ANSWER,
    ASSISTANT,
    CALLER,
    THOUGHT,
    TOOLS,
    USER,
    Message,
    ServerTemplate,
)

UNMARKED = re.compile(f"(?<!{TEXT_MARK}){MARKER}")
PIECE = re.compile(f"{MARKER}|.", re.DOTALL)


class Tags(NamedTuple):
    start: str = ""
    end: str = ""


class Reading(NamedTuple):
    reasoning: str
    content: str
    calls: str


def shared_start(first: str, second: str) -> int:
    """The length of what two texts start with, without a part of a marker."""
    return sum(map(len, commonprefix([PIECE.findall(first), PIECE.findall(second)])))


def difference(first: str, second: str) -> str:
    """What the first text has between the start and the end that it shares with the second."""
    start = shared_start(first, second)
    pieces = [PIECE.findall(text[start:])[::-1] for text in (first, second)]
    return "".join(reversed(pieces[0][len(commonprefix(pieces)) :]))


def tags_around(word: str, text: str) -> Tags:
    if found := re.search(rf"({MARKER}\s*){word}(\s*{MARKER}\s*)", text):
        return Tags(found[1], found[2])
    found = re.search(rf"{word}\s*({MARKER}\s*)", text)
    return Tags("", found[1] if found else "")


def tags_of_switch(template: ServerTemplate, known: Tags) -> Tags:
    """From what `enable_thinking` changes at the end of the prompt."""
    on = template.probe([USER], [], to_answer=True)
    template.thinking = False
    off = template.probe([USER], [], to_answer=True)
    template.thinking = True
    found = Tags()
    if on.startswith(off):
        found = Tags(on[len(off) :] if on[len(off) :].strip(SPACE) else "")
    elif off.startswith(on):
        pair = re.search(rf"({MARKER})\s*({MARKER})\s*$", off)
        added = off[len(on) :]
        if pair and added.strip(SPACE) in (pair[2], pair[0].strip(SPACE)):
            found = Tags(pair[1], added if added.strip(SPACE) == pair[2] else pair[2])
    return Tags(known.start or found.start, known.end or found.end)


def find_tags(template: ServerTemplate) -> Tags:
    if template.rule.tags:
        return Tags(*template.rule.tags)
    thinker = ASSISTANT._replace(reasoning=THOUGHT)
    tags = tags_of_switch(template, tags_around(THOUGHT, template.probe([USER, thinker], [])))
    if THOUGHT not in template.probe([USER, thinker], TOOLS):
        with_call = template.probe([USER, CALLER._replace(reasoning=THOUGHT)], TOOLS)
        if THOUGHT in with_call:
            return tags_around(THOUGHT, with_call)
    return tags


def find_wrapper(template: ServerTemplate) -> Tags:
    if template.rule.wrapper:
        return Tags(*template.rule.wrapper)
    answer = template.probe([USER, ASSISTANT], TOOLS)
    for other in (CALLER, Message("assistant", reasoning=THOUGHT)):
        text = template.probe([USER, other], TOOLS)
        wrapper = tags_around(ANSWER, difference(answer, text))
        if text and wrapper.start:
            return Tags(wrapper.start, wrapper.end.lstrip(SPACE))
    return Tags()


def cut_at(text: str, marks: tuple[str, ...]) -> tuple[str, str]:
    """Before the first mark, or before a part of one that ends the text."""
    places = [text.find(mark) for mark in marks if mark in text] or [
        len(text) - size
        for mark in marks
        for size in range(1, len(mark))
        if text.endswith(mark[:size])
    ]
    at = min(places, default=len(text))
    return text[:at], text[at:]


class ServerParser:
    def __init__(self, template: ServerTemplate, controls: set[str]) -> None:
        self.rule = template.rule
        self.tags = find_tags(template)
        self.wrapper = find_wrapper(template)
        if self.wrapper.start.strip(SPACE) == self.tags.end.strip(SPACE):
            self.wrapper = Tags()
        self.hidden = controls - set(UNMARKED.findall("".join((*self.tags, *self.wrapper))))

    def visible(self, text: str) -> str:
        """Of control tokens, the server's output has only those that its parser looks for."""
        if "<" in text or "[" in text:
            text = UNMARKED.sub(lambda found: "" if found[0] in self.hidden else found[0], text)
        return text.replace(TEXT_MARK, "")

    def read(self, text: str, calls: CallForm | None) -> Reading:
        """`text` starts at the tag that the prompt opens, if any. `calls` is for when there are
        tools."""
        reasoning, content = "", ""
        start, end = (tag.strip(SPACE) for tag in self.tags)
        if end and text.lstrip(SPACE).startswith(start):
            reasoning, _, text = text.lstrip(SPACE)[len(start) :].partition(end)
        triggers = calls.triggers if calls else ()
        start, end = (tag.strip(SPACE) for tag in self.wrapper)
        unwraps = not triggers or self.rule.wrapper or (calls and calls.all_json)
        if start and unwraps and text.lstrip(SPACE).startswith(start):
            content, text = text.lstrip(SPACE)[len(start) :], ""
            if end:
                content, _, text = content.partition(end)
        bare, text = cut_at(text, triggers)
        if not (triggers and self.rule.needs_wrapper):
            content += bare
        content = cut_at(content, self.rule.cuts)[0]
        return Reading(self.visible(reasoning), self.visible(content), text)
