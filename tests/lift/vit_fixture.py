"""Writes tests/data/vit.json: PyTorch's loss and gradients, in float64, for vit_test.cpp.

Run it from tests/ as `python -m lift.vit_fixture`, with a Python that has torch. Both sides draw
each tensor with its place in the order of creation as the key.
"""

import json
from pathlib import Path

import torch
from ops.pytorch_fixture import Sample, attention, layer_norm, reals, scales, stored, weights
from torch import Tensor
from torch.nn import functional

BATCH, WIDTH, HEADS, HIDDEN, CLASSES = 2, 8, 2, 12, 5

drawn: list[Tensor] = []


def draw(sample: Sample) -> Tensor:
    drawn.append(sample.draw(len(drawn)))
    return drawn[-1]


def linear(x: Tensor, outputs: int) -> Tensor:
    return functional.linear(x, draw(weights(outputs, x.shape[-1])), draw(weights(outputs)))


def norm(x: Tensor) -> Tensor:
    return layer_norm(x, draw(scales(WIDTH)), draw(weights(WIDTH)))


def block(x: Tensor) -> Tensor:
    q, k, v = linear(norm(x), 3 * WIDTH).unflatten(-1, (3, HEADS, -1)).unbind(2)
    x = x + linear(attention(q, k, v).flatten(2), WIDTH)
    return x + linear(functional.gelu(linear(norm(x), HIDDEN), approximate="tanh"), WIDTH)


def vit(images: Tensor) -> Tensor:
    x = functional.conv2d(images, draw(weights(WIDTH, 3, 2, 2)), draw(weights(WIDTH)), stride=2)
    x = torch.cat([draw(weights(WIDTH)).expand(BATCH, 1, -1), x.flatten(2).transpose(1, 2)], 1)
    x = x + draw(weights(x.shape[1], WIDTH))
    return linear(norm(block(block(x))[:, 0]), CLASSES)


def main() -> None:
    loss = functional.cross_entropy(vit(draw(reals(BATCH, 3, 4, 6))), torch.tensor([3, 1]))
    gradients = [stored(each)["values"] for each in torch.autograd.grad(loss, drawn[1:])]
    text = json.dumps({"loss": loss.item(), "gradients": gradients}, separators=(",", ":"))
    (Path(__file__).parent.parent / "data" / "vit.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
