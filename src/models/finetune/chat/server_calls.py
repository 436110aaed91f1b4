"""Whether llama-server finds a message's tool calls in the text that a template makes of them."""

import json
import re
from typing import Any

from server_jinja import SPACE, Verbatim
from server_rules import Json, Rule
from server_template import CALLS, KEYS, NAMES, VALUES, Call, Refusal

MARKER = r"(?:<[^>]*>|\[[^\]]*\])"
STRING_SIGNS = {"pattern", "minLength", "maxLength", "format"}
DECODER = json.JSONDecoder()


def json_at(text: str, start: int) -> tuple[Any, int]:
    """The value that starts here, and its end. Without one, `...`."""
    try:
        return DECODER.raw_decode(text, start)
    except ValueError:
        return ..., start


def is_string(schema: Any, root: Json, depth: int = 0) -> bool:
    """Whether the schema allows a string, in which case llama-server reads nothing else."""
    if not isinstance(schema, dict) or depth > 16:
        return False
    if "$ref" in schema:
        target = root
        for step in schema["$ref"].split("/")[1:]:
            target = target.get(step, {})
        return is_string(target, root, depth + 1)
    kinds = schema.get("type", [])
    choices = [*schema.get("oneOf", []), *schema.get("anyOf", []), *schema.get("allOf", [])]
    return (
        "string" in (kinds if isinstance(kinds, list) else [kinds])
        or any(is_string(choice, root, depth + 1) for choice in choices)
        or any(isinstance(value, str) for value in [schema.get("const"), *schema.get("enum", [])])
        or (not kinds and not STRING_SIGNS.isdisjoint(schema))
    )


def spelled_out(value: Any, kinds: tuple[type, ...]) -> Any:
    """With the values of these kinds as JSON. llama.cpp's Jinja rounds numbers to six digits."""
    if isinstance(value, kinds):
        return Verbatim(json.dumps(value, ensure_ascii=False))
    if isinstance(value, dict):
        return {key: spelled_out(item, kinds) for key, item in value.items()}
    return [spelled_out(item, kinds) for item in value] if isinstance(value, list) else value


def parameters_of(call: Call, tools: list[Json]) -> Json:
    for tool in tools:
        if tool["function"]["name"] == call.name:
            return dict(tool["function"]["parameters"])
    raise Refusal(
        f'it calls "{call.name}", and llama-server reads only calls of the tools that it is given. '
        'Describe it in "tools"'
    )


def trigger_of(lead: str, all_json: bool) -> str:
    """Where calls start, from the text before a tool's name."""
    lead = lead.lstrip(SPACE)
    if all_json:
        lead = re.split(r"\[?\s*\{", lead)[0].rstrip(SPACE) or "{"
    marker = re.match(MARKER, lead)
    return marker[0] if marker else lead


def trim_once(text: str) -> str:
    """As llama-server trims a string between markers."""
    return re.sub(r"\A\s|\s\Z", "", text, flags=re.ASCII)


def leaves(value: Any) -> list[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, list) else [value]


class CallForm:
    """Arguments are a JSON object, or each has a key and a value between markers, or they are in
    brackets in a syntax of the template's own."""

    def __init__(self, one: str, two: str, rule: Rule, controls: set[str]) -> None:
        """From the template's text for the first of the probe's calls, and for both."""
        self.rule = rule
        lead = one.partition(NAMES[0])[0]
        self.all_json = bool(re.search(r'[{:]\s*"$', lead))
        self.json_arguments = bool(re.search(r'[{:]\s*"' + KEYS[0], one))

        words = (NAMES[0], KEYS[0], VALUES[0], KEYS[1], VALUES[1], "")
        gaps = re.search("(.*)".join(words), one, re.DOTALL)
        self.before_value = gaps[2] if gaps and gaps[2] == gaps[4] else ""
        closer = re.match(rf"\s*({MARKER}\s*)", gaps[5]) if gaps else None
        self.after_value = closer[1] if closer else ""
        self.ends_with_space = closer is not None and closer.start(1) > 0
        self.in_brackets = bool(rule.own_syntax and gaps and gaps[1] == "{")
        in_markers = gaps and self.before_value and closer and closer[1].strip(SPACE) in gaps[3]
        loose_id = CALLS[0].id in one and not self.all_json and not rule.call_id
        # A control token is left out of the output unless llama-server took it for a whole marker.
        lost = controls.intersection(re.findall(rf"(?<=\w){MARKER}", lead))
        self.readable = bool(
            (self.json_arguments or self.in_brackets or in_markers)
            and one.count(NAMES[0]) == 1
            and not (loose_id or lost)
            and re.search(rule.call_pattern, one)
        )
        # Of a form that it cannot read, llama-server may wait for any marker.
        triggers = [] if self.readable else re.findall(MARKER, lead)
        if one:
            triggers.append(trigger_of(lead, self.all_json))
        self.triggers = (*triggers, *rule.triggers)

        between, second, _ = two.partition(VALUES[1])[2].partition(NAMES[1])
        in_array = self.all_json and bool(re.search(r"\[\s*\{", lead))
        starts = [] if in_array else re.findall(MARKER, lead) or [lead]
        repeats_start = any(start and start in between for start in starts)
        self.several = bool(second) and (in_array or repeats_start or rule.own_syntax)
        self.allows_space_after = repeats_start and (self.all_json or not self.json_arguments)

    def variants(self, calls: tuple[Call, ...], tools: list[Json]) -> list[tuple[Call, ...]]:
        """The calls as they are, then in a way that leaves the template less to get wrong."""
        schemas = [parameters_of(call, tools) for call in calls]
        if not self.json_arguments and not self.in_brackets:
            return [calls, tuple(map(self.by_schema, calls, schemas))]
        kinds = (float,) if self.json_arguments else (float, bool, type(None))
        exact = (call._replace(arguments=spelled_out(call.arguments, kinds)) for call in calls)
        return [calls, tuple(exact)]

    def by_schema(self, call: Call, schema: Json) -> Call:
        """Required arguments come first, in the schema's order, and all but strings are JSON."""
        known, required = schema.get("properties", {}), schema.get("required", [])
        for key in [*call.arguments, *(key for key in known if key in required)]:
            if key not in known or key not in call.arguments:
                fault = "lacks the required" if key in known else "has the unknown"
                raise Refusal(
                    f'its call of "{call.name}" {fault} argument "{key}", so llama-server cannot '
                    'read it. Make the call and its entry in "tools" agree'
                )
        arguments = {}
        for key in [key for key in known if key in required] + list(call.arguments):
            value = call.arguments[key]
            if not is_string(known[key], schema):
                value = spelled_out(value, (object,))
            elif isinstance(value, str):
                value = self.padded(value)
            else:
                raise Refusal(
                    f'llama-server would read "{key}" in its call of "{call.name}" as a string. '
                    'Make the call and its entry in "tools" agree'
                )
            arguments[key] = value
        return call._replace(arguments=arguments)

    def padded(self, value: str) -> str:
        """So that `trim_once` gives it back."""
        ends = r"\A\s" if self.ends_with_space else r"\A\s|\s\Z"
        return re.sub(ends, lambda space: 2 * space[0], value, flags=re.ASCII)

    def holds(self, text: str, calls: tuple[Call, ...], tools: list[Json]) -> bool:
        at: int | None = 0
        for call in calls:
            if (at := text.find(call.name, at)) < 0:
                return False
            at += len(call.name)
            if self.json_arguments:
                value, end = json_at(text, text.find("{", at))
                at = end if value == call.arguments else None
            elif self.in_brackets:
                at = self.past_brackets(text, at, call.arguments)
            else:
                at = self.past_markers(text, at, call, tools)
            if at is None:
                return False
        return True

    def past_markers(self, text: str, at: int, call: Call, tools: list[Json]) -> int | None:
        for key, written in self.by_schema(call, parameters_of(call, tools)).arguments.items():
            is_json, lead = isinstance(written, Verbatim), self.before_value
            if is_json and self.rule.own_syntax:
                lead = lead.replace('"true"', '"false"')  # it says whether a string follows
            start = text.find(key + lead, at)
            at = text.find(self.after_value, start)
            if min(start, at) < 0:
                return None
            found = trim_once(text[start + len(key + lead) : at])
            if is_json and json_at(found, 0) != (call.arguments[key], len(found)):
                return None
            if not is_json and found != call.arguments[key]:
                return None
        return at

    def past_brackets(self, text: str, at: int, arguments: Json) -> int | None:
        """Each value must be there as JSON, or as a string in the template's quotes."""
        quote, end = self.before_value[1:], at
        for value in leaves(arguments):
            if isinstance(value, str) and quote in value:
                return None
            written = quote + value + quote if isinstance(value, str) else json.dumps(value)
            found = re.compile(rf"(?<=[:,\[ ]){re.escape(written)}(?=[,\]}}])").search(text, at)
            if not found:
                return None
            end = max(end, found.end())
        return end
