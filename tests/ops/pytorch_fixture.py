"""Writes tests/data/pytorch.json: what PyTorch computes, in float64, for pytorch_test.cpp.

Run it with a Python that has torch and torchaudio, after changing a case. Inputs are stored as
distributions; both sides draw them with the hash of src/base/random.h.
"""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
import torchaudio
from torch import Tensor
from torch.nn import functional

GOLDEN = 0x9E3779B97F4A7C15
WORD = 2**64


def scramble(x: int) -> int:
    x = (x + GOLDEN) % WORD
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % WORD
    x = (x ^ x >> 27) * 0x94D049BB133111EB % WORD
    return x ^ x >> 31


def random_bits(key: int, index: int) -> int:
    return scramble(scramble(key) + index * GOLDEN)


@dataclass
class Sample:
    """As in tests/support/samples.h. Floats are differentiated, and integers include `high`."""

    shape: Sequence[int]
    low: float
    high: float
    whole: bool = False

    def draw(self, key: int) -> Tensor:
        bits = [random_bits(key, i) >> 40 for i in range(math.prod(self.shape))]
        share = torch.tensor(bits, dtype=torch.float64).reshape(self.shape) / 2**24
        if self.whole:
            return (self.low + share * (self.high + 1 - self.low)).floor().long()
        return (self.low + share * (self.high - self.low)).float().double().requires_grad_()


def reals(*shape: int, bound: float = 2) -> Sample:
    return Sample(shape, -bound, bound)


def weights(*shape: int) -> Sample:
    return reals(*shape, bound=0.5)


def scales(size: int) -> Sample:
    return Sample([size], 0.5, 1.5)


def integers(*shape: int, below: int) -> Sample:
    return Sample(shape, 0, below - 1, whole=True)


def rope(x: Tensor, positions: Tensor, base: float = 10000, interleaved: bool = False) -> Tensor:
    """Turns x[b t h d] by complex multiplication."""
    pairs = x.shape[-1] // 2
    frequencies = base ** (-torch.arange(pairs, dtype=torch.float64) / pairs)
    turns = torch.exp(1j * positions[..., None, None] * frequencies)
    if interleaved:
        return torch.view_as_real(torch.complex(x[..., ::2], x[..., 1::2]) * turns).flatten(-2)
    turned = torch.complex(x[..., :pairs], x[..., pairs:]) * turns
    return torch.cat([turned.real, turned.imag], -1)


def attention(q: Tensor, k: Tensor, v: Tensor, **options: object) -> Tensor:
    heads_first = (x.transpose(1, 2) for x in (q, k, v))
    out = functional.scaled_dot_product_attention(*heads_first, enable_gqa=True, **options)
    return out.transpose(1, 2)


def rms_norm(x: Tensor, scale: Tensor) -> Tensor:
    return functional.rms_norm(x, scale.shape, scale, eps=1e-5)


def layer_norm(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x, scale.shape, scale, bias)


def activations(x: Tensor) -> list[Tensor]:
    f = functional
    plain = (f.relu, f.leaky_relu, f.elu, f.sigmoid, f.silu, f.softplus, f.gelu)
    return [g(x) for g in plain] + [f.gelu(x, approximate="tanh"), x * f.sigmoid(1.702 * x)]


def reductions(x: Tensor) -> list[Tensor]:
    spread = [x.var((0, 2), correction=0), x.std(1, correction=0, keepdim=True)]
    extremes = [x.amax((0, 1)), x.amin(2), x.argmax(), x.argmin(1)]
    return [x.sum(0), x.prod(2), x.mean(), x.logsumexp((1, 2)), *spread, *extremes]


def scatter_reduce(x: Tensor, at: Tensor, updates: Tensor) -> list[Tensor]:
    return [
        x.scatter_reduce(1, at, updates, reduce, include_self=old)
        for reduce in ("sum", "prod", "mean", "amin", "amax")
        for old in (True, False)
    ]


def slices(x: Tensor) -> list[Tensor]:
    def columns(chosen: slice) -> Tensor:  # PyTorch has no negative steps, but Python has
        return x[:, list(range(x.shape[1]))[chosen]]

    backward = [slice(None, None, -2), slice(5, 1, -3), slice(99, -99, -1), slice(-2, -1, -1)]
    return [x[1:, -5:99:2], x[-1, :-2], x[:, -99:3], x[0, 3], *map(columns, backward)]


def masked_cross_entropy(logits: Tensor, labels: Tensor) -> list[Tensor]:
    rows = logits.transpose(1, 2)
    return [
        functional.cross_entropy(rows, labels, reduction="none"),
        functional.cross_entropy(rows, labels - 1, reduction="none", ignore_index=-1),
    ]


def interpolations(x: Tensor, size: tuple[int, ...], *modes: str) -> list[Tensor]:
    nearest = [functional.interpolate(x, size, mode=mode) for mode in ("nearest", "nearest-exact")]
    return nearest + [
        functional.interpolate(x, size, mode=mode, align_corners=corners)
        for mode in modes
        for corners in (False, True)
    ]


def uneven_pools(x: Tensor) -> list[Tensor]:
    f = functional
    windows = [((3, 2), 2, (1, 0)), (2, 2, 1), ((4, 6), 3, 0)]
    pooled = [f.max_pool2d(x, *window, ceil_mode=True) for window in windows]
    for counted in (True, False):
        pooled += [f.avg_pool2d(x, *w, ceil_mode=True, count_include_pad=counted) for w in windows]
    for size in (1, (4, 7)):
        pooled += [f.adaptive_max_pool2d(x, size), f.adaptive_avg_pool2d(x, size)]
    return pooled


def bidirectional(kind: type[torch.nn.RNNBase], x: Tensor, *rest: Tensor) -> list[Tensor]:
    """Two examples, of 10 and 7 steps. `rest` has the initial states, then eight weights."""
    states, parameters = rest[:-8], rest[-8:]
    layer = kind(x.shape[2], states[0].shape[2], batch_first=True, bidirectional=True).double()
    named = dict(zip(dict(layer.named_parameters()), parameters, strict=True))
    packed = torch.nn.utils.rnn.pack_padded_sequence(x, [10, 7], batch_first=True)
    y, last = torch.func.functional_call(
        layer, named, (packed, states if states[1:] else states[0])
    )
    outputs = torch.nn.utils.rnn.pad_packed_sequence(y, batch_first=True)[0]
    return [outputs, *last] if states[1:] else [outputs, last]


def hann(length: int) -> Tensor:
    return torch.hann_window(length, dtype=torch.float64)


def spectrograms(x: Tensor, window: Tensor) -> list[Tensor]:
    spectrum = torch.stft(x, 12, 5, 7, window, return_complex=True)
    of = torchaudio.transforms.Spectrogram
    return [
        spectrum.real,
        spectrum.imag,
        of(n_fft=8, window_fn=hann)(x),
        of(n_fft=9, win_length=6, power=1, normalized=True, center=False, window_fn=hann)(x),
    ]


def mel_spectrograms(x: Tensor) -> list[Tensor]:
    torch.set_default_dtype(torch.float64)  # for the filters
    of = torchaudio.transforms.MelSpectrogram
    htk = of(n_fft=32, n_mels=4, sample_rate=22050, f_min=50, f_max=9000, power=1)(x)
    slaney = of(n_fft=32, hop_length=20, n_mels=5, mel_scale="slaney", norm="slaney")(x)
    torch.set_default_dtype(torch.float32)
    return [htk, slaney, torchaudio.transforms.AmplitudeToDB(top_db=8)(slaney[:, None])[:, 0]]


def batch_norm_run(x: Tensor) -> list[Tensor]:
    """Two steps of two micro-batches, each of which passes through the norm twice."""
    norm = torch.nn.BatchNorm1d(3).double()
    optimizer = torch.optim.SGD(norm.parameters(), lr=0.5)

    def loss(batch: Tensor) -> Tensor:
        return norm(norm(batch.double()).sin() * 3 + 1).sin().mean()

    for _ in range(2):
        optimizer.zero_grad()
        for half in x.chunk(2):
            (loss(half) / 2).backward()
        optimizer.step()
    norm.eval()
    return [norm.weight, norm.bias, norm.running_mean, norm.running_var, loss(x)]


def mlp(x: Tensor, labels: Tensor, *w: Tensor) -> Tensor:
    hidden = functional.gelu(functional.linear(x, w[0], w[1]))
    hidden = functional.relu(functional.linear(hidden, w[2], w[3]))
    return functional.cross_entropy(functional.linear(hidden, w[4], w[5]), labels)


def cnn(x: Tensor, labels: Tensor, *w: Tensor) -> Tensor:
    x = functional.max_pool2d(functional.conv2d(x, w[0], w[1], padding=1).relu(), 2)
    x = functional.silu(functional.group_norm(functional.conv2d(x, w[2], padding=1), 2, w[3], w[4]))
    x = functional.avg_pool2d(x, 2).flatten(1)
    return functional.cross_entropy(functional.linear(x, w[5]), labels)


def llama(tokens: Tensor, table: Tensor, last_scale: Tensor, *w: Tensor) -> Tensor:
    x = table[tokens[:, :-1]]
    positions = torch.arange(x.shape[1])
    for scale, query, key, value, out, mlp_scale, gate, up, down in (w[:9], w[9:]):
        h = rms_norm(x, scale)
        q, k, v = ((h @ m.T).unflatten(2, (-1, 4)) for m in (query, key, value))
        mixed = attention(rope(q, positions), rope(k, positions), v, is_causal=True)
        x = x + mixed.flatten(2) @ out.T
        h = rms_norm(x, mlp_scale)
        x = x + (functional.silu(h @ gate.T) * (h @ up.T)) @ down.T
    logits = rms_norm(x, last_scale) @ table.T
    return functional.cross_entropy(logits.transpose(1, 2), tokens[:, 1:])


def vit(images: Tensor, labels: Tensor, *w: Tensor) -> Tensor:
    patches = functional.conv2d(images, w[0], stride=3).flatten(2).transpose(1, 2)
    x = torch.cat([w[1].expand(len(images), 1, -1), patches], 1) + w[2]
    q, k, v = (layer_norm(x, w[3], w[4]) @ w[5].T).unflatten(2, (3, 2, 4)).unbind(2)
    x = x + attention(q, k, v).flatten(2) @ w[6].T
    x = x + functional.gelu(layer_norm(x, w[7], w[8]) @ w[9].T, approximate="tanh") @ w[10].T
    return functional.cross_entropy(x[:, 0] @ w[11].T, labels)


def autoencoder(x: Tensor, *w: Tensor) -> Tensor:
    code = functional.elu(functional.conv1d(x, w[0], w[1], stride=2, padding=1))
    y = functional.conv_transpose1d(code, w[2], w[3], stride=2, padding=1, output_padding=1)
    return functional.mse_loss(y.tanh(), x)


def matrices(*shapes: tuple[int, ...]) -> list[Sample]:
    return [weights(*shape) for shape in shapes]


def rnn_weights(rows: int) -> list[Sample]:
    return matrices((rows, 2), (rows, 3), (rows,), (rows,)) * 2


HEADS = [reals(2, 3, 4, 2), reals(2, 5, 2, 2), reals(2, 5, 2, 3)]
LLAMA_BLOCK = [scales(8), *matrices((16, 8), (8, 8), (8, 8), (8, 16))]
LLAMA_BLOCK += [scales(8), *matrices((10, 8), (10, 8), (8, 10))]

CASES: dict[str, tuple[list[Sample], Callable[..., Tensor | Sequence[Tensor]]]] = {
    "activations": ([reals(12, bound=5)], activations),
    "functions": (
        [Sample([8], 0.25, 3)],
        lambda x: [
            getattr(x, name)()
            for name in (
                "exp",
                "expm1",
                "log",
                "log1p",
                "sqrt",
                "rsqrt",
                "sin",
                "cos",
                "tanh",
                "erf",
            )
        ],
    ),
    "binary functions": (
        [reals(3, 4), reals(4)],
        lambda a, b: [
            a.abs() ** b,
            a.logaddexp(b),
            a.maximum(b),
            a.clamp(b, b + 1),
            a.detach() // b.detach(),
        ],
    ),
    "reductions": ([reals(2, 3, 4)], reductions),
    "softmax": ([reals(2, 3, 4)], lambda x: [x.softmax(1), x.log_softmax(-1)]),
    "slices": ([reals(3, 7)], slices),
    "roll and pad": (
        [reals(3, 5)],
        lambda x: [x.roll(2, 1), x.roll(-4, 0), functional.pad(x, (0, 2, 1, 0), value=0.5)],
    ),
    "gather": (
        [reals(2, 4, 3), integers(2, 5, 3, below=4)],
        lambda x, at: [x.gather(1, at), x[:, at[0]]],
    ),
    "scatter": (
        [reals(3, 5), integers(3, 1, below=4), reals(3, 2)],
        lambda x, at, updates: x.scatter(1, torch.cat([at, at + 1], 1), updates),
    ),
    "scatter_reduce": ([reals(2, 5), integers(2, 6, below=5), reals(2, 6)], scatter_reduce),
    "sort": ([reals(5, 4)], lambda x: [*x.sort(0), *x.sort(1, descending=True), *x.topk(2, 0)]),
    "stable sort": (
        [integers(2, 20, below=3)],
        lambda x: [x.argsort(stable=True), x.argsort(stable=True, descending=True)],
    ),
    "linear": ([reals(2, 3, 5), reals(4, 5), reals(4)], functional.linear),
    "embedding": ([integers(2, 4, below=5), reals(5, 3)], functional.embedding),
    "layer_norm": ([reals(3, 7), reals(7), reals(7)], layer_norm),
    "rms_norm": ([reals(3, 7, bound=0.01), reals(7)], rms_norm),
    "group_norm": (
        [reals(2, 6, 2, 3), reals(6), reals(6)],
        lambda x, scale, bias: functional.group_norm(x, 2, scale, bias, eps=0.1),
    ),
    "rope": ([reals(1, 4, 2, 6)], lambda x: rope(x, torch.arange(4))),
    "rope interleaved": (
        [reals(2, 3, 2, 6), integers(2, 3, below=20)],
        lambda x, at: torch.cat([rope(x[..., :4], at, 100, interleaved=True), x[..., 4:]], -1),
    ),
    "attention causal": (
        HEADS,
        lambda q, k, v: attention(q, k, v, attn_mask=torch.ones(3, 5).tril(2).bool()),
    ),
    "attention with a mask": (
        [*HEADS, integers(2, 1, 3, 5, below=4)],
        lambda q, k, v, mask: attention(q, k, v, attn_mask=mask == 0),
    ),
    "attention with a bias": (
        [*HEADS, reals(4, 1, 5)],
        lambda q, k, v, bias: attention(q, k, v, attn_mask=bias, scale=0.3),
    ),
    "cross_entropy": ([reals(2, 4, 3), integers(2, 4, below=3)], masked_cross_entropy),
    "convolution 1d": (
        [reals(2, 4, 11), reals(6, 2, 3), reals(6)],
        lambda *x: functional.conv1d(*x, stride=3, padding=2, dilation=2, groups=2),
    ),
    "convolution 2d": (
        [reals(1, 2, 6, 5), reals(3, 2, 3, 2)],
        lambda *x: functional.conv2d(*x, stride=(2, 1), padding=(1, 0), dilation=(1, 2)),
    ),
    "convolution 3d": (
        [reals(1, 2, 3, 3, 4), reals(4, 1, 2, 3, 2)],
        lambda *x: functional.conv3d(*x, stride=(1, 2, 2), padding=(0, 1, 0), groups=2),
    ),
    "transposed_convolution": (
        [reals(1, 4, 2, 3), reals(4, 2, 3, 2), reals(4)],
        lambda *x: functional.conv_transpose2d(
            *x, stride=(3, 1), padding=1, output_padding=(2, 0), groups=2, dilation=(1, 2)
        ),
    ),
    "pooling": (
        [reals(1, 2, 7, 6)],
        lambda x: [
            pool(x, *window)
            for pool in (functional.max_pool2d, functional.avg_pool2d)
            for window in ([2], [(3, 2), 2, 1])
        ],
    ),
    "rounding, remainder and atan2": (
        [reals(3, 4, bound=9), reals(4)],
        lambda a, b: [a.floor(), a.ceil(), a.round(), a.remainder(b), a.atan2(b)],
    ),
    "cumsum and stack": (
        [reals(3, 5), reals(3, 5)],
        lambda a, b: [a.cumsum(0), b.cumsum(-1), (a > 0).cumsum(1), torch.stack([a, b], -2)],
    ),
    "pad modes": (
        [reals(1, 3, 4)],
        lambda x: [
            functional.pad(x, (3, 1, 0, 2), mode) for mode in ("reflect", "replicate", "circular")
        ],
    ),
    "interpolate 1d": ([reals(1, 1, 9)], lambda x: interpolations(x, (20,), "linear")),
    "interpolate 2d": (
        [reals(1, 1, 3, 7)],
        lambda x: interpolations(x, (8, 4), "bilinear", "bicubic"),
    ),
    "interpolate 3d": ([reals(1, 1, 2, 3, 2)], lambda x: interpolations(x, (4, 1, 3), "trilinear")),
    "ceil-mode and adaptive pooling": ([reals(1, 2, 6, 5)], uneven_pools),
    "batch_norm": (
        [reals(3, 4, 2), reals(4), reals(4), integers(4, below=3)],
        lambda x, scale, bias, n: [
            functional.batch_norm(x, None, None, scale, bias, training=True),
            functional.batch_norm(x, n.double(), n.double() + 1, scale, bias, eps=0.1),
        ],
    ),
    "a run with a batch_norm": ([integers(8, 3, 2, below=9)], batch_norm_run),
    "lstm": (
        [reals(2, 10, 2), reals(2, 2, 3), reals(2, 2, 3), *rnn_weights(12)],
        lambda *x: bidirectional(torch.nn.LSTM, *x),
    ),
    "gru": (
        [reals(2, 10, 2), reals(2, 2, 3), *rnn_weights(9)],
        lambda *x: bidirectional(torch.nn.GRU, *x),
    ),
    "spectrograms": ([reals(1, 23), scales(7)], spectrograms),
    "mel spectrograms": ([reals(2, 70)], mel_spectrograms),
    "mlp": (
        [
            reals(5, 12),
            integers(5, below=4),
            *matrices((17, 12), (17,), (9, 17), (9,), (4, 9), (4,)),
        ],
        mlp,
    ),
    "cnn": (
        [reals(2, 1, 9, 8), integers(2, below=3), *matrices((4, 1, 3, 3), (4,), (6, 4, 3, 3))]
        + [scales(6), weights(6), weights(3, 24)],
        cnn,
    ),
    "llama": (
        [integers(2, 8, below=11), reals(11, 8, bound=1), scales(8), *LLAMA_BLOCK * 2],
        llama,
    ),
    "vit": (
        [reals(2, 2, 6, 6), integers(2, below=3), *matrices((8, 2, 3, 3), (8,), (5, 8))]
        + [scales(8), *matrices((8,), (24, 8), (8, 8))]
        + [scales(8), *matrices((8,), (12, 8), (8, 12), (3, 8))],
        vit,
    ),
    "autoencoder": ([reals(2, 2, 12), *matrices((5, 2, 3), (5,), (5, 2, 3), (2,))], autoencoder),
}


def results_of(name: str) -> list[Tensor]:
    """The outputs, then the gradients of the sum that tests/ops/cases.cpp differentiates."""
    samples, function = CASES[name]
    key = 0
    for letter in name.encode():
        key = random_bits(key, letter)
    inputs = [sample.draw(random_bits(key, i)) for i, sample in enumerate(samples)]
    returned = function(*inputs)
    outputs = [returned] if isinstance(returned, Tensor) else list(returned)
    sources = [x for x in inputs if x.requires_grad]
    terms = [(y * Sample(y.shape, -1, 1).draw(i)).sum() for i, y in enumerate(outputs)]
    return [*outputs, *(torch.autograd.grad(sum(terms), sources) if sources else [])]


def stored(result: Tensor) -> dict[str, object]:
    values = [float(f"{value:.8g}") for value in result.flatten().tolist()]
    return {"shape": result.shape, "whole": not result.is_floating_point(), "values": values}


def main() -> None:
    lines = []
    for name, (samples, _) in CASES.items():
        case = {"inputs": [*map(asdict, samples)], "results": [*map(stored, results_of(name))]}
        lines.append(f'"{name}":{json.dumps(case, separators=(",", ":"), allow_nan=False)}')
    path = Path(__file__).parent.parent / "data" / "pytorch.json"
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
