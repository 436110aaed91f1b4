#!/usr/bin/env python3
# /// script
# dependencies = ["gguf", "numpy"]
# ///
"""Write a small llama with random weights and a vocabulary of bytes, as GGUF.

The default widths are multiples of 256, so that llama-quantize can use its K-quants.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

SPECIAL_TOKENS = ["<unk>", "<s>", "</s>"]
VOCABULARY = 264  # the special tokens and the bytes, rounded up: the CPU repacks rows by eights


@dataclass(frozen=True)
class Sizes:
    width: int
    hidden: int
    layers: int
    heads: int
    kv_heads: int
    experts: int
    context: int


def random_weights(sizes: Sizes, seed: int) -> Iterator[tuple[str, NDArray[np.float64]]]:
    generator = np.random.default_rng(seed)

    def matrix(*shape: int) -> NDArray[np.float64]:
        return generator.normal(0, shape[-1] ** -0.5, shape)

    def norm() -> NDArray[np.float64]:
        return generator.normal(1, 0.1, sizes.width)

    shared_width = sizes.width // sizes.heads * sizes.kv_heads
    experts, suffix = ((sizes.experts,), "_exps") if sizes.experts else ((), "")
    yield "token_embd", generator.standard_normal((VOCABULARY, sizes.width))
    for layer in range(sizes.layers):
        block = f"blk.{layer}"
        yield f"{block}.attn_norm", norm()
        yield f"{block}.attn_q", matrix(sizes.width, sizes.width)
        yield f"{block}.attn_k", matrix(shared_width, sizes.width)
        yield f"{block}.attn_v", matrix(shared_width, sizes.width)
        yield f"{block}.attn_output", matrix(sizes.width, sizes.width)
        yield f"{block}.ffn_norm", norm()
        if sizes.experts:
            yield f"{block}.ffn_gate_inp", matrix(sizes.experts, sizes.width)
        yield f"{block}.ffn_gate{suffix}", matrix(*experts, sizes.hidden, sizes.width)
        yield f"{block}.ffn_up{suffix}", matrix(*experts, sizes.hidden, sizes.width)
        yield f"{block}.ffn_down{suffix}", matrix(*experts, sizes.width, sizes.hidden)
    yield "output_norm", norm()

    # Favour a to z, so that greedy output is printable and never ends early.
    loudness = np.full((VOCABULARY, 1), 0.05)
    loudness[len(SPECIAL_TOKENS) + ord("a") : len(SPECIAL_TOKENS) + ord("z") + 1] = 1
    yield "output", loudness * matrix(VOCABULARY, sizes.width)


def add_sizes(writer: gguf.GGUFWriter, sizes: Sizes) -> None:
    writer.add_context_length(sizes.context)
    writer.add_embedding_length(sizes.width)
    writer.add_feed_forward_length(sizes.hidden)
    writer.add_block_count(sizes.layers)
    writer.add_head_count(sizes.heads)
    writer.add_head_count_kv(sizes.kv_heads)
    writer.add_rope_dimension_count(sizes.width // sizes.heads)
    writer.add_layer_norm_rms_eps(1e-5)
    if sizes.experts:
        writer.add_expert_count(sizes.experts)
        writer.add_expert_used_count(2)


def add_vocabulary(writer: gguf.GGUFWriter) -> None:
    kind = gguf.TokenType
    tokens = SPECIAL_TOKENS + [f"<0x{byte:02X}>" for byte in range(256)]
    spare = range(len(tokens), VOCABULARY)
    writer.add_vocab_size(VOCABULARY)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens + [f"<pad{token}>" for token in spare])
    writer.add_token_scores([0.0] * VOCABULARY)
    writer.add_token_types(
        [kind.UNKNOWN, kind.CONTROL, kind.CONTROL] + [kind.BYTE] * 256 + [kind.UNUSED] * len(spare)
    )
    writer.add_unk_token_id(0)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_add_space_prefix(False)


def write_model(path: Path, sizes: Sizes, half: bool, seed: int) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name("tiny-random-llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16 if half else gguf.LlamaFileType.ALL_F32)
    add_sizes(writer, sizes)
    add_vocabulary(writer)
    for name, values in random_weights(sizes, seed):
        narrow = half and not name.endswith(("norm", "ffn_gate_inp"))
        writer.add_tensor(f"{name}.weight", values.astype(np.float16 if narrow else np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--type", choices=["f32", "f16"], default="f32")
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--hidden", type=int, default=512, help="width of the feed-forward layers")
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--heads", type=int, default=4)
    parser.add_argument("--kv-heads", type=int, default=2)
    parser.add_argument("--experts", type=int, default=0, help="0 for a dense model, or from 2")
    parser.add_argument("--context", type=int, default=512)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    sizes = Sizes(**{name: getattr(options, name) for name in Sizes.__annotations__})
    if min(sizes.width, sizes.hidden, sizes.layers, sizes.heads, sizes.kv_heads, sizes.context) < 1:
        parser.error("every size must be positive")
    if sizes.width % (2 * sizes.heads) or sizes.heads % sizes.kv_heads:
        parser.error("--width must be a multiple of twice --heads, and --heads of --kv-heads")
    if sizes.experts < 0 or sizes.experts == 1:
        parser.error("each token uses 2 experts, so --experts must be 0 or at least 2")
    write_model(options.output, sizes, options.type == "f16", options.seed)


if __name__ == "__main__":
    main()
