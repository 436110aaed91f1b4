"""Reads einloom's captures as NumPy arrays, and saves PyTorch's activations for `einloom diff`."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from einloom._capture import Capture, Node, RecordedTensor
from einloom._reader import CaptureError

if TYPE_CHECKING:
    import torch

__all__ = ["Capture", "CaptureError", "Node", "RecordedTensor", "record_activations"]


def record_activations(
    model: "torch.nn.Module", path: str | Path, modules: str = "*"
) -> AbstractContextManager[None]:
    """Saves what enters and leaves each module within the `with` block, as safetensors.

    `modules` chooses them by name, with `*` and `?` as wildcards. If the block raises, nothing is
    written. It needs PyTorch.
    """
    import einloom_activations

    return einloom_activations.record_activations(model, path, modules)
