"""The time of an AdamW step in PyTorch, as one JSON line.

Weights and data come from the same integer hash as in workloads.cpp, so the two programs' losses
can be compared. A step is: zero_grad, forward, backward, fused AdamW, and reading the loss.
The batches are on the device already.
"""

import argparse
import json
import math
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
import torch_ports
from torch import Tensor
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode
from torch_hashed import integers, uniform

BATCHES = 16
WARM_UP_STEPS = 5
SLOW_STEP_MS = 2000


class Parameters(list[Tensor]):
    """Weights whose seeds are their places in the order of creation."""

    def add(self, values: Tensor) -> Tensor:
        self.append(torch.nn.Parameter(values))
        return self[-1]

    def random(self, *shape: int, fan_in: int | None = None) -> Tensor:
        return self.add(uniform(shape, len(self) + 1) * (fan_in or math.prod(shape[1:])) ** -0.5)

    def layer(self, *shape: int) -> tuple[Tensor, Tensor]:
        return self.random(*shape), self.random(shape[0], fan_in=math.prod(shape[1:]))

    def norm(self, size: int) -> tuple[Tensor, Tensor]:
        return self.add(torch.ones(size)), self.random(size, fan_in=size)


@dataclass
class Workload:
    model: Callable[[Tensor], Tensor]
    batches: list[tuple[Tensor, Tensor]]
    loss: Callable[[Tensor, Tensor], Tensor] = functional.cross_entropy
    rate: float = 1e-3


def ten_classes(*shape: int) -> list[tuple[Tensor, Tensor]]:
    return [(uniform(shape, 1000 + i), integers(shape[:1], 2000 + i, 10)) for i in range(BATCHES)]


def mlp(parameters: Parameters, batch: int, widths: list[int]) -> Workload:
    layers = [parameters.layer(widths[i], widths[i - 1]) for i in range(1, len(widths))]

    def logits(x: Tensor) -> Tensor:
        for layer in layers[:-1]:
            x = functional.relu(functional.linear(x, *layer))
        return functional.linear(x, *layers[-1])

    return Workload(logits, ten_classes(batch, widths[0]))


def cnn(parameters: Parameters, channels_last: bool) -> Workload:
    stages = [parameters.layer(16, 1, 3, 3), parameters.layer(32, 16, 3, 3)]
    dense = parameters.layer(10, 32 * 7 * 7)

    def logits(x: Tensor) -> Tensor:
        if channels_last:
            # With one channel the memory is the same, and only the strides tell the layouts apart.
            x = x.as_strided(x.shape, (28 * 28, 1, 28, 1))
        for stage in stages:
            x = functional.max_pool2d(functional.relu(functional.conv2d(x, *stage, padding=1)), 2)
        return functional.linear(x.flatten(1), *dense)

    return Workload(logits, ten_classes(128, 1, 28, 28))


def gpt(
    parameters: Parameters, layers: int, width: int, heads: int, length: int, hidden: int
) -> Workload:
    batch, vocabulary = 8, 256
    head_width = width // heads
    embedding = parameters.random(vocabulary, width, fan_in=1)
    blocks = [
        (
            parameters.add(torch.ones(width)),
            *(parameters.random(width, width) for _ in "qkvo"),
            parameters.add(torch.ones(width)),
            *(parameters.random(hidden, width) for _ in ("gate", "up")),
            parameters.random(width, hidden),
        )
        for _ in range(layers)
    ]
    final_norm, head = parameters.add(torch.ones(width)), parameters.random(vocabulary, width)
    frequencies = 10000.0 ** (-torch.arange(0, head_width, 2) / head_width)
    angles = torch.arange(length)[:, None, None] * frequencies
    cos, sin = angles.cos(), angles.sin()

    def rope(x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return torch.cat((first * cos - second * sin, first * sin + second * cos), -1).to(x.dtype)

    def logits(tokens: Tensor) -> Tensor:
        linear = functional.linear
        x = functional.embedding(tokens, embedding)
        for norm1, *qkv, out, norm2, gate, up, down in blocks:
            y = functional.rms_norm(x, (width,), norm1, 1e-5)
            q, k, v = (linear(y, weight).view(batch, length, heads, head_width) for weight in qkv)
            y = functional.scaled_dot_product_attention(
                rope(q).transpose(1, 2), rope(k).transpose(1, 2), v.transpose(1, 2), is_causal=True
            )
            x = x + linear(y.transpose(1, 2).reshape(batch, length, width), out)
            y = functional.rms_norm(x, (width,), norm2, 1e-5)
            x = x + linear(functional.silu(linear(y, gate)) * linear(y, up), down)
        return linear(functional.rms_norm(x, (width,), final_norm, 1e-5), head).flatten(0, 1)

    def tokens(seed: int) -> Tensor:
        return integers((batch, length), seed, vocabulary)

    return Workload(logits, [(tokens(1000 + i), tokens(2000 + i).ravel()) for i in range(BATCHES)])


def vit(parameters: Parameters) -> Workload:
    batch, layers, side, patch, width, heads, hidden = 19, 3, 35, 5, 150, 5, 413
    grid = side // patch
    embedding = parameters.layer(width, 3 * patch * patch)
    token = parameters.random(1, 1, width)
    positions = parameters.random(grid * grid + 1, width)
    blocks = [
        (
            parameters.norm(width),
            *(parameters.layer(width, width) for _ in "qkvo"),
            parameters.norm(width),
            parameters.layer(hidden, width),
            parameters.layer(width, hidden),
        )
        for _ in range(layers)
    ]
    final_norm, head = parameters.norm(width), parameters.layer(10, width)

    def logits(images: Tensor) -> Tensor:
        linear, norm = functional.linear, functional.layer_norm
        x = images.view(batch, 3, grid, patch, grid, patch).permute(0, 2, 4, 1, 3, 5)
        x = linear(x.reshape(batch, grid * grid, -1), *embedding)
        x = torch.cat((token.expand(batch, 1, width), x), 1) + positions
        for norm1, *qkv, out, norm2, up, down in blocks:
            y = norm(x, (width,), *norm1)
            q, k, v = (linear(y, *layer).unflatten(2, (heads, -1)).transpose(1, 2) for layer in qkv)
            y = functional.scaled_dot_product_attention(q, k, v)
            x = x + linear(y.transpose(1, 2).flatten(2), *out)
            x = x + linear(functional.gelu(linear(norm(x, (width,), *norm2), *up)), *down)
        return linear(norm(x[:, 0], (width,), *final_norm), *head)

    return Workload(logits, ten_classes(batch, 3, side, side))


def autoencoder(parameters: Parameters, channels_last: bool) -> Workload:
    batch, code, smallest = 37, 67, (43, 12, 12)
    encoder = [parameters.layer(21, 3, 3, 3), parameters.layer(43, 21, 3, 3)]
    to_code = parameters.layer(code, math.prod(smallest))
    from_code = parameters.layer(math.prod(smallest), code)
    decoder = [
        (parameters.random(wide, narrow, 3, 3, fan_in=wide), parameters.random(narrow, fan_in=wide))
        for wide, narrow in ((43, 21), (21, 3))
    ]
    layout = torch.channels_last if channels_last else torch.contiguous_format

    def restored(x: Tensor) -> Tensor:
        for stage in encoder:
            x = functional.relu(functional.conv2d(x, *stage, stride=2, padding=1))
        x = functional.linear(functional.linear(x.flatten(1), *to_code).tanh(), *from_code)
        x = x.unflatten(1, smallest).contiguous(memory_format=layout)
        for stage in decoder:
            x = functional.conv_transpose2d(functional.relu(x), *stage, stride=2, padding=1)
        return x.tanh()

    images = [
        uniform((batch, 3, 45, 45), 1000 + i).contiguous(memory_format=layout)
        for i in range(BATCHES)
    ]
    return Workload(restored, [(x, x) for x in images], functional.mse_loss)


def fine_tuning(
    parameters: Parameters, port: torch_ports.Port, batch: Callable[[int], tuple[Tensor, Tensor]]
) -> Workload:
    parameters.extend(port.with_hashed_weights().trained())
    return Workload(lambda x: x, [batch(i) for i in range(BATCHES)], port.loss, rate=2e-5)


def resnet18(parameters: Parameters, channels_last: bool) -> Workload:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    port = torch_ports.resnet()
    port.module.to(memory_format=layout)

    def batch(i: int) -> tuple[Tensor, Tensor]:
        images = uniform((8, 3, 224, 224), 1000 + i).contiguous(memory_format=layout)
        return images, integers((8,), 2000 + i, 1000)

    return fine_tuning(parameters, port, batch)


def minilm(parameters: Parameters) -> Workload:
    def sentences(seed: int) -> Tensor:
        return integers((8, 32), seed, 30522) * (torch.arange(32) < 32 - torch.arange(8)[:, None])

    return fine_tuning(
        parameters, torch_ports.minilm(), lambda i: (sentences(1000 + i), sentences(2000 + i))
    )


def whisper_tiny(parameters: Parameters) -> Workload:
    return fine_tuning(
        parameters,
        torch_ports.whisper(),
        lambda i: (uniform((1, 80, 3000), 1000 + i), integers((1, 64), 2000 + i, 51865)),
    )


WORKLOADS: dict[str, Callable[[Parameters, argparse.Namespace], Workload]] = {
    "mlp-tiny": lambda parameters, _: mlp(parameters, 32, [64, 64, 10]),
    "mlp": lambda parameters, _: mlp(parameters, 128, [784, 512, 512, 10]),
    "cnn": lambda parameters, options: cnn(parameters, options.channels_last),
    "gpt": lambda parameters, _: gpt(parameters, 4, 256, 4, 128, 704),
    "vit": lambda parameters, _: vit(parameters),
    "autoencoder": lambda parameters, options: autoencoder(parameters, options.channels_last),
    "gpt-85m": lambda parameters, _: gpt(parameters, 12, 768, 12, 512, 2048),
    "resnet18": lambda parameters, options: resnet18(parameters, options.channels_last),
    "minilm": lambda parameters, _: minilm(parameters),
    "whisper-tiny": lambda parameters, _: whisper_tiny(parameters),
}


def peak_memory_mb() -> float:
    words = Path("/proc/self/status").read_text().split()
    return int(words[words.index("VmHWM:") + 1]) / 1024


def loss_of(workload: Workload, options: argparse.Namespace) -> Callable[[Tensor, Tensor], Tensor]:
    device, in_bf16 = options.device, options.precision == "bf16"

    def loss(inputs: Tensor, labels: Tensor) -> Tensor:
        return workload.loss(workload.model(inputs), labels)

    def mixed_loss(inputs: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(device, torch.bfloat16):
            return loss(inputs, labels)

    chosen: Callable[[Tensor, Tensor], Tensor] = mixed_loss if in_bf16 else loss
    if options.compile:
        mode = "reduce-overhead" if device == "cuda" else None  # which means CUDA graphs
        chosen = torch.compile(chosen, fullgraph=True, dynamic=False, mode=mode)
    return chosen


def turns() -> Iterator[int]:
    """One, and then one for each line of the standard input, as compare.py writes them."""
    yield 0
    for turn, _ in enumerate(sys.stdin, 1):
        yield turn


def count_flop(step: Callable[[], object]) -> int:
    """Of matmuls and convolutions."""
    with FlopCounterMode(display=False) as counter:
        step()
    return int(counter.get_total_flops())


def floor_ms(flop: int) -> float:
    """At the speed of a large f32 matmul."""
    size = 2048
    matrix, result = torch.ones(size, size), torch.zeros(size, size)
    seconds = min(timeit.repeat(lambda: torch.mm(matrix, matrix, out=result), number=1, repeat=2))
    return 1000 * seconds * flop / (2 * size**3)


def time_steps(
    workload: Workload,
    parameters: Parameters,
    compute_loss: Callable[[Tensor, Tensor], Tensor],
    options: argparse.Namespace,
) -> dict[str, object]:
    optimizer = torch.optim.AdamW(parameters, lr=workload.rate, weight_decay=0.01, fused=True)
    times: list[float] = []
    losses: list[float] = []

    def step() -> None:
        inputs, labels = workload.batches[len(times) % BATCHES]
        start = time.perf_counter()
        optimizer.zero_grad(set_to_none=True)
        loss = compute_loss(inputs, labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        times.append((time.perf_counter() - start) * 1e3)

    def is_slow() -> bool:
        """As bf16 is on a processor without instructions for it. Its losses are not compared."""
        return options.precision == "bf16" and len(times) >= 2 and times[-1] >= SLOW_STEP_MS

    while len(times) < WARM_UP_STEPS and not is_slow():
        step()
    warm_up_steps = len(times)
    fewest = warm_up_steps + 1 if is_slow() else 15
    end = time.perf_counter() + options.seconds
    while len(times) < fewest or time.perf_counter() < end:
        step()

    measured = sorted(times[warm_up_steps:])
    line: dict[str, object] = {
        "workload": options.workload,
        "impl": "torch-compile" if options.compile else "torch-eager",
        "version": torch.__version__,
        "device": options.device,
        "precision": options.precision,
        "threads": options.threads,
        "params": sum(parameter.numel() for parameter in parameters),
        "steps": len(measured),
        "median_ms": round(measured[len(measured) // 2], 4),
        "p10_ms": round(measured[len(measured) // 10], 4),
        "p90_ms": round(measured[len(measured) * 9 // 10], 4),
        "first_step_ms": round(times[0], 1),
        "peak_rss_mb": round(peak_memory_mb(), 1),
        "loss": [round(loss, 6) for loss in losses[:10]],
    }
    if options.channels_last:
        line["channels_last"] = True
    if options.device == "cuda":
        line["gpu"] = torch.cuda.get_device_name()
        line["peak_gpu_mb"] = round(torch.cuda.max_memory_allocated() / 2**20, 1)
    return line


def measure(options: argparse.Namespace) -> Iterator[dict[str, object]]:
    torch.set_num_threads(options.threads)
    torch.backends.cuda.matmul.allow_tf32 = options.precision != "f32"
    torch.backends.cudnn.allow_tf32 = options.precision != "f32"
    parameters = Parameters()
    with torch.device(options.device):
        workload = WORKLOADS[options.workload](parameters, options)
    compute_loss = loss_of(workload, options)
    first = time_steps(workload, parameters, compute_loss, options)
    if not options.turns:
        yield first
        return

    # Only now, so that the first line has the memory of the steps alone.
    initial = Parameters()
    WORKLOADS[options.workload](initial, options)
    inputs, labels = workload.batches[0]
    flop = 0
    if options.precision == "f32":
        flop = count_flop(lambda: workload.loss(workload.model(inputs), labels).backward())
    for turn in turns():
        for parameter, values in zip(parameters, initial, strict=True):
            parameter.data.copy_(values.data)
        line = time_steps(workload, parameters, compute_loss, options) if turn else first
        yield line | {"peak_rss_mb": first["peak_rss_mb"], "flop": flop, "floor_ms": floor_ms(flop)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=["f32", "tf32", "bf16"], default="f32")
    parser.add_argument("--compile", action="store_true", help="the forward and backward pass")
    parser.add_argument("--channels-last", action="store_true", help="for convolutions")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--turns", action="store_true", help="run again for each line of input")
    for result in measure(parser.parse_args()):
        print(json.dumps(result), flush=True)
