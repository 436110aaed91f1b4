"""The graphs of a capture, and their values."""

import operator
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from einloom._reader import Reader

if TYPE_CHECKING:
    from numpy.typing import NDArray

StrPath = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class RecordedTensor:
    """A tensor at one moment: a node's result, or a source just before the node read it."""

    name: str
    """ggml's name for it, which need not be unique."""
    type: str
    """As ggml names it, such as "f32" or "q4_K"."""
    shape: tuple[int, ...]
    """In NumPy's order: ggml's `ne` reversed, without leading ones."""
    has_value: bool = field(repr=False)
    """False if it was not recorded, as after a crash or outside `--layers`."""
    _reader: Reader = field(repr=False)
    _request: str = field(repr=False)

    def numpy(self) -> "NDArray[Any]":
        """Reads the value into a new contiguous array. Quantized types and bf16 become float32."""
        import numpy as np  # here, so that the wheel's command starts without it

        reply, data = self._reader.ask(self._request)
        kind, bits = reply["type"][0], int(reply["type"][1:])
        return np.frombuffer(data, f"{kind}{bits // 8}").reshape(self.shape)


@dataclass(frozen=True, eq=False)
class Node(RecordedTensor):
    """One op of a graph, with its result."""

    index: int
    """Its number in the graph, as the commands print it."""
    op: str
    """Such as "MUL_MAT" or "SILU"."""
    sources: tuple[RecordedTensor | None, ...] = field(repr=False)
    """ggml's `src`, with None for an optional one that is absent."""
    parameters: Mapping[str, str] = field(repr=False)
    """As `einloom info --nodes` prints them."""
    device: str = field(repr=False)
    group: str = field(repr=False)
    site: str = field(repr=False)
    """Where the program made it, such as "model.cpp:41". It may be empty."""
    note: str = field(repr=False)
    """Why a value is absent or may be stale. It is usually empty."""


class Capture:
    """A file of `einloom record`. Values are read on demand, until it is closed.

    `models` are the GGUF files that `record --model` was given. `ggml` is a folder of ggml's
    libraries, for types that einloom's ggml lacks. Errors are `CaptureError`.
    """

    graphs: tuple[int, ...]
    """The numbers of the recorded graphs, ascending."""

    def __init__(
        self,
        path: StrPath,
        *,
        models: StrPath | Sequence[StrPath] = (),
        ggml: StrPath | None = None,
    ) -> None:
        options = []
        for model in [models] if isinstance(models, str | os.PathLike) else models:
            options += ["--model", os.path.abspath(model)]
        if ggml is not None:
            options += ["--ggml", os.fspath(ggml)]
        self._reader = Reader([*options, os.path.abspath(path)])
        self.graphs = tuple(self._reader.ask("graphs")[0]["graphs"])

    def nodes(self, graph: int) -> list[Node]:
        """The nodes of the graph with that number, in the order in which they ran."""
        number = operator.index(graph)
        return [
            self._node(number, node) for node in self._reader.ask(f"nodes {number}")[0]["nodes"]
        ]

    def close(self) -> None:
        """Ends the process that reads the file. Arrays that were read stay valid."""
        self._reader.close()

    def __enter__(self) -> "Capture":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _node(self, graph: int, node: dict[str, Any]) -> Node:
        def tensor(described: dict[str, Any], request: str) -> dict[str, Any]:
            fields = {key: described[key] for key in ("name", "type", "has_value")}
            shape = tuple(described["shape"])
            return fields | {"shape": shape, "_reader": self._reader, "_request": request}

        place = f"{graph} {node['node']}"
        return Node(
            **tensor(node, f"result {place}"),
            **{key: node[key] for key in ("op", "parameters", "device", "group", "site", "note")},
            index=node["node"],
            sources=tuple(
                source and RecordedTensor(**tensor(source, f"source {place} {position}"))
                for position, source in enumerate(node["sources"])
            ),
        )
