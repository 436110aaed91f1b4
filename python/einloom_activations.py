"""Saves a PyTorch model's activations for `einloom diff`. Copy this file, or import it.

    with record_activations(model, "torch.safetensors"):
        model(tokens)

It needs PyTorch and the safetensors package.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save_file


@contextmanager
def record_activations(
    model: torch.nn.Module, path: str | Path, modules: str = "*"
) -> Iterator[None]:
    """Writes what enters and leaves each module within the block, in order of execution.

    `modules` chooses them by name, with `*` and `?` as wildcards. The copies stay in host memory
    until the block ends. If it raises, nothing is written.
    """
    saved: dict[str, torch.Tensor] = {}
    by_sum: dict[tuple[torch.dtype, float], list[torch.Tensor]] = {}

    def save(name: str, value: object) -> None:
        for label, tensor in _tensors_in(name, value):
            copy = tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
            # Most inputs repeat an earlier output, and a dropout at rest changes nothing.
            alike = by_sum.setdefault((copy.dtype, copy.float().sum().item()), [])
            if not any(map(copy.equal, alike)):
                saved[f"{len(saved):04}:{label}"] = copy
                alike.append(copy)

    def before(name: str, _module: object, args: object, kwargs: object) -> None:
        save(f"{name}.input", args)
        save(f"{name}.input", kwargs)

    def after(name: str, _module: object, _args: object, output: object) -> None:
        save(name, output)

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if not fnmatchcase(name, modules):
                continue
            if module.training and isinstance(module, torch.nn.Dropout) and module.p > 0:
                raise ValueError(f"{name} would drop random values: call model.eval() first")
            label = name or "model"
            hooks.enter_context(
                module.register_forward_pre_hook(partial(before, label), with_kwargs=True)
            )
            hooks.enter_context(module.register_forward_hook(partial(after, label)))
        yield
    if not saved:
        raise ValueError(f"no module named {modules!r} ran: call the model inside the block")
    save_file(saved, path)


def _tensors_in(name: str, value: object) -> Iterator[tuple[str, torch.Tensor]]:
    """The real, dense activations in nested tuples, lists and dicts, each with its name."""
    if isinstance(value, torch.Tensor):
        is_plain = value.layout == torch.strided and not (value.is_complex() or value.is_quantized)
        if is_plain and value.numel() > 0 and not isinstance(value, torch.nn.Parameter):
            yield name, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _tensors_in(f"{name}.{key}", item)
    elif isinstance(value, tuple | list):
        for index, item in enumerate(value):
            yield from _tensors_in(f"{name}.{index}" if index > 0 else name, item)
