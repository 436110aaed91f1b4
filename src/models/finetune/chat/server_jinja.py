"""Jinja2, made to write what llama.cpp's own Jinja writes, in a sandbox."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment
from jinja2.visitor import NodeTransformer

SPACE = " \t\n\r\v\f"  # Python's has U+00A0 and U+3000 too
TEXT_MARK = "\ufdd0"  # as in tokenizer.cpp
KEPT_FILTERS = "abs capitalize default first float indent int join last list replace title"
NOTHING = (type(None), jinja2.Undefined)


class Raised(Exception):
    """The template's own objection to a chat."""


class NotAList(TypeError):
    """The template loops over a text."""


@dataclass(frozen=True)
class Verbatim:
    """A value that is written as this JSON, however the template prints it."""

    text: str


class Unjoinable(dict[str, Any]):
    """An object that shows only if the template treats it as one, and not as a text."""


def quote(text: str, ensure_ascii: bool) -> str:
    if not ensure_ascii:
        return json.dumps(text, ensure_ascii=False)
    return '"' + TEXT_MARK.join(json.dumps(part)[1:-1] for part in text.split(TEXT_MARK)) + '"'


def to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    if sort_keys:
        raise TypeError("llama.cpp's tojson cannot sort keys")
    comma, colon = separators or (", " if indent is None else ",", ": ")
    step = " " * (indent or 0)

    def write(value: Any, margin: str) -> str:
        if isinstance(value, str):
            return quote(value, ensure_ascii)
        inner = margin + step
        if isinstance(value, dict):
            ends = "{}"
            items = [write(str(k), "") + colon + write(v, inner) for k, v in value.items()]
        elif isinstance(value, list | tuple):
            ends, items = "[]", [write(item, inner) for item in value]
        elif isinstance(value, float):
            return f"{value:g}"
        elif isinstance(value, Verbatim):
            return value.text
        else:
            return json.dumps(value) if isinstance(value, int) else "null"
        return ends[0] + inner + (comma + inner).join(items) + margin + ends[1] if items else ends

    return write(value, "" if indent is None else "\n")


def as_item(value: Any) -> str:
    if not isinstance(value, str):
        return as_text(value)
    return to_json(value) if "'" in value else f"'{value}'"


def as_text(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_item(k)}: {as_item(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_item, value)) + "]"
    if isinstance(value, float):
        digits = f"{value:f}".rstrip("0")
        return digits + "0" * digits.endswith(".")
    return value.text if isinstance(value, Verbatim) else str(value)


def as_string(value: Any) -> str:
    return to_json(value) if isinstance(value, float) else as_text(value)


def printed(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple):
        return "".join(map(printed, value))
    return as_text(value) if isinstance(value, int | float | Verbatim) else ""


def joined(*values: Any) -> str:
    return "".join(as_text(v) for v in values if not isinstance(v, (*NOTHING, Unjoinable)))


def looped(value: Any) -> Any:
    if isinstance(value, str):
        raise NotAList("it loops over a text")
    return value


def is_in(value: Any, others: Any) -> bool:
    if isinstance(others, jinja2.Undefined):
        return False
    if isinstance(value, NOTHING):
        raise TypeError("it looks for a value that is missing")
    return value in others


def listing(function: Callable[..., Any]) -> Callable[..., Any]:
    """Jinja2's filter makes a generator, which has no length and is always true."""

    @jinja2.pass_context
    def apply(context: Context, value: Any, *arguments: Any, **options: Any) -> list[Any]:
        return list(function(context, looped(value), *arguments, **options))

    return apply


TEXT_METHODS: dict[str, Callable[..., Any]] = {
    "strip": lambda text, chars=SPACE: text.strip(chars),
    "lstrip": lambda text, chars=SPACE: text.lstrip(chars),
    "rstrip": lambda text, chars=SPACE: text.rstrip(chars),
    "split": lambda text, at=" ", most=-1: text.split(at, most),
    "rsplit": lambda text, at=" ", most=-1: text.rsplit(at, most),
    "upper": lambda text: text.encode().upper().decode(),
    "lower": lambda text: text.encode().lower().decode(),
    **{n: getattr(str, n) for n in ("startswith", "endswith", "replace", "title", "capitalize")},
}
OBJECT_METHODS: dict[str, Callable[..., Any]] = {
    "get": lambda value, *arguments: value.get(*arguments),
    "keys": list,
    "values": lambda value: list(value.values()),
    "items": lambda value: list(value.items()),
}
FILTERS: dict[str, Callable[..., Any]] = {
    "tojson": to_json,
    "string": as_string,
    "safe": as_string,
    "trim": lambda value, chars=SPACE: as_text(value).strip(chars),
    "strip": lambda value, chars=SPACE: as_text(value).strip(chars),
    "upper": lambda value: TEXT_METHODS["upper"](as_text(value)),
    "lower": lambda value: TEXT_METHODS["lower"](as_text(value)),
    "length": lambda value: len(value.encode() if isinstance(value, str) else value),
    "items": lambda value: [] if isinstance(value, NOTHING) else list(value.items()),
    "dictsort": lambda value, **options: jinja2.filters.do_dictsort(
        value, **options | {"case_sensitive": True}
    ),
    "reverse": lambda value: list(value)[::-1],
    "joined": joined,
    "looped": looped,
    "is_in": is_in,
}


class GenerationTag(Extension):
    """Templates from Hugging Face may mark replies with this tag, which prints its body."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class Rewriter(NodeTransformer):
    """For what an environment has no hook."""

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        self.generic_visit(node)
        return nodes.Filter(node.nodes[0], "joined", node.nodes[1:], [], None, None)

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        self.generic_visit(node)
        operand = node.ops[0]
        if len(node.ops) > 1 or operand.op not in ("in", "notin"):
            return node
        test = nodes.Filter(node.expr, "is_in", [operand.expr], [], None, None)
        return test if operand.op == "in" else nodes.Not(test)

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = nodes.Filter(node.iter, "looped", [], [], None, None)
        return node


class Dialect(SandboxedEnvironment):
    intercepted_binops = frozenset("+")

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True,
            lstrip_blocks=True,
            undefined=jinja2.ChainableUndefined,
            finalize=printed,
            extensions=["jinja2.ext.loopcontrols", GenerationTag],
        )
        theirs = self.filters
        self.filters = FILTERS | {name: theirs[name] for name in (*KEPT_FILTERS.split(), "sort")}
        for name in ("map", "select", "reject", "selectattr", "rejectattr"):
            self.filters[name] = listing(theirs[name])
        for name in ("iterable", "sequence"):
            self.tests[name] = lambda v: isinstance(v, list | tuple | str | jinja2.Undefined)
        self.tests["number"] = lambda value: type(value) in (int, float)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        return (
            left + right if isinstance(left, str) == isinstance(right, str) else joined(left, right)
        )

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, dict):
            methods = OBJECT_METHODS
        elif isinstance(obj, str):
            methods = TEXT_METHODS
        elif isinstance(obj, FunctionType) and not attribute.startswith("_"):
            raise TypeError(f"it asks a method for its {attribute}")
        else:
            return super().getattr(obj, attribute)
        if method := methods.get(attribute):
            return lambda *arguments, **options: method(obj, *arguments, **options)
        if methods is OBJECT_METHODS and attribute in obj:
            return obj[attribute]
        return self.undefined(obj=obj, name=attribute)

    def unsafe_undefined(self, obj: Any, attribute: str) -> NoReturn:
        raise SecurityError(f"its use of {attribute} is unsafe")


def raise_exception(cause: str) -> NoReturn:
    raise Raised(cause)


def compile_template(source: str, variables: dict[str, Any]) -> jinja2.Template:
    dialect = Dialect()
    tree = Rewriter().visit(dialect.parse(source))
    tree.set_environment(dialect)
    return dialect.from_string(tree, variables | {"raise_exception": raise_exception})
