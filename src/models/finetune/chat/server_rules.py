"""What llama-server does because of a text in a template's source, which no probe can show.

Everything else about a template is learned by rendering it.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]
NEVER = "(?!)"
THINK = ("<think>", "</think>")


def reasoning_as_part(messages: list[Json]) -> list[Json]:
    for message in messages:
        if message["role"] in ("system", "assistant"):
            message["content"] = [{"type": "text", "text": message["content"]}]
        if reasoning := message.pop("reasoning_content", None):
            message["content"].insert(0, {"type": "thinking", "thinking": reasoning})
    return messages


def reasoning_as_thinking(messages: list[Json]) -> list[Json]:
    for message in messages:
        if "reasoning_content" in message:
            message["thinking"] = message["reasoning_content"]
            if "tool_calls" in message:
                del message["content"]
    return messages


def replies_in_the_call(messages: list[Json]) -> list[Json]:
    """A call, the tools' replies and the answer become one message."""
    merged: list[Json] = []
    for message in messages:
        last = merged[-1] if merged else {}
        unanswered = "tool_calls" in last and "content" not in last
        if "tool_calls" in message:
            merged.append({key: value for key, value in message.items() if key != "content"})
        elif unanswered and message["role"] == "tool":
            replies = last.setdefault("tool_responses", [])
            calls = last["tool_calls"][len(replies) :]
            name = calls[0]["function"]["name"] if calls else message.get("tool_call_id", "")
            replies.append({"name": name, "response": message["content"]})
            with suppress(ValueError):
                replies[-1]["response"] = json.loads(message["content"])
        elif unanswered and message["role"] == "assistant" and message["content"]:
            last["content"] = message["content"]
        else:
            merged.append(message)
    return merged


@dataclass(frozen=True)
class Rule:
    signs: tuple[str, ...] = ()  # it holds if the source has all of these,
    unless: tuple[str, ...] = ()  # and none of these
    reshape: Callable[[list[Json]], list[Json]] | None = None
    header: tuple[str, str] | None = None  # a prompt that ends with the first gets the second
    tags: tuple[str, str] | None = None  # around reasoning
    wrapper: tuple[str, str] | None = None  # around content
    call_id: str | None = None  # the only form of an id that is read
    call_pattern: str = ""  # a call is read only if it has this
    triggers: tuple[str, ...] = ()  # content ends at these when there are tools,
    cuts: tuple[str, ...] = ()  # and at these always
    needed_header: str = ""  # a reply is read only after this
    needs_wrapper: bool = False  # whether bare content is lost when there are tools
    own_syntax: bool = False  # whether a parser was written for the template's form of arguments


RULES = (
    Rule(
        ("[SYSTEM_PROMPT]", "[TOOL_CALLS]", "[ARGS]"),
        unless=("[CALL_ID]",),
        reshape=reasoning_as_part,
        tags=("[THINK]", "[/THINK]"),
    ),
    Rule(
        ("<|channel|>",),
        reshape=reasoning_as_thinking,
        tags=("<|channel|>analysis<|message|>", "<|end|><|start|>assistant"),
        wrapper=("<|channel|>final<|message|>", ""),
        call_pattern=r"(commentary|analysis) *((<\|constrain\|>)?[\w-]+)?<\|message\|>",
        cuts=("<|end|>",),
    ),
    Rule((">>>all", ">>>${recipient}"), wrapper=("all\n", "")),
    Rule(
        ("<|tool_calls_section_begin|>", "<|tool_call_begin|>"),
        tags=THINK,
        call_id="functions.{name}:{index}",
    ),
    *(
        Rule(signs, tags=THINK, call_pattern=NEVER, triggers=("<|tool_call_start|>", *triggers))
        for signs, triggers in (
            (("<|tool_list_start|>", "<|tool_list_end|>"), []),
            (("List of tools: [",), ["["]),
        )
    ),
    Rule(
        ("dsml_token", "function_calls", "DSML"),
        tags=THINK,
        needed_header="<｜Assistant｜>",
        own_syntax=True,
    ),
    *(
        Rule(
            ("'<|tool_call>call:'", *signs),
            reshape=reshape,
            header=("<turn|>\n", "<|turn>model\n"),
            tags=("<|channel>thought\n", "<channel|>"),
            cuts=("<|channel>", "<channel|>"),
            own_syntax=True,
        )
        for signs, reshape in ((["{#- OpenAI Chat Completions:"], None), ([], replies_in_the_call))
    ),
    Rule(
        ("<|CHATBOT_TOKEN|>", "<|END_OF_TURN_TOKEN|>"),
        cuts=("<|CHATBOT_TOKEN|>",),
        needs_wrapper=True,
    ),
    # Here the token that ends a call reaches the parser, which fails on it.
    Rule(("set has_code_interpreter = tools | selectattr",), call_pattern=NEVER),
    Rule(("Write your thoughts between <think></think> and write your response",), tags=THINK),
    Rule(("content.split('</think>')",), unless=("reasoning_content", "<SPECIAL_12>"), tags=THINK),
)


def rule_for(source: str) -> Rule:
    for rule in RULES:
        if all(s in source for s in rule.signs) and not any(s in source for s in rule.unless):
            return rule
    return Rule()
