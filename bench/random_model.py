"""Writes a GGUF with the sizes of a real language model and random weights, for benchmarks.

Quantized blocks are random bits with fixed scales, so that 8B weights take seconds. With fewer
layers the vocabulary shrinks too, which keeps the output product's share of a step.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

Shape = tuple[int, ...]
USED_EXPERTS = 8
# Of Qwen3.5's gated delta rule, which takes three layers in four.
DELTA_HEADS, DELTA_HEAD_WIDTH, DELTA_TAPS, ATTENTION_INTERVAL = 16, 128, 4, 4


@dataclass(frozen=True)
class Model:
    architecture: str
    layers: int
    vocabulary: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    head_width: int
    experts: int = 0
    is_tied: bool = False
    is_quantized: bool = True

    def with_layers(self, layers: int) -> "Model":
        return replace(self, layers=layers, vocabulary=self.vocabulary * layers // self.layers)


MODELS = {
    "llama-1b": Model("llama", 16, 128256, 2048, 8192, 32, 8, 64, is_tied=True),
    "llama-8b": Model("llama", 32, 128256, 4096, 14336, 32, 8, 128),
    # Qwen3-30B-A3B, and a dense model with as many active weights.
    "experts": Model("qwen3moe", 48, 151936, 2048, 768, 32, 4, 128, experts=128),
    "dense": Model("qwen3", 48, 151936, 2048, 768 * USED_EXPERTS, 32, 4, 128),
    # Qwen3.5-0.8B
    "hybrid": Model("qwen35", 24, 248320, 1024, 3584, 8, 2, 256, is_tied=True, is_quantized=False),
    # For trying a script.
    "tiny": Model("llama", 2, 512, 256, 256, 4, 2, 64, is_tied=True),
}


def mixer_shapes(model: Model, layer: int) -> dict[str, Shape]:
    is_hybrid = model.architecture == "qwen35"
    if is_hybrid and (layer + 1) % ATTENTION_INTERVAL:
        inner = DELTA_HEADS * DELTA_HEAD_WIDTH
        return {
            "attn_qkv.weight": (3 * inner, model.width),
            "attn_gate.weight": (inner, model.width),
            "ssm_conv1d.weight": (3 * inner, DELTA_TAPS),
            "ssm_dt.bias": (DELTA_HEADS,),
            "ssm_a": (DELTA_HEADS,),
            "ssm_alpha.weight": (DELTA_HEADS, model.width),
            "ssm_beta.weight": (DELTA_HEADS, model.width),
            "ssm_norm.weight": (DELTA_HEAD_WIDTH,),
            "ssm_out.weight": (model.width, inner),
        }
    queries, keys = model.heads * model.head_width, model.kv_heads * model.head_width
    shapes: dict[str, Shape] = {
        "attn_q.weight": (2 * queries if is_hybrid else queries, model.width),  # with its gate
        "attn_k.weight": (keys, model.width),
        "attn_v.weight": (keys, model.width),
        "attn_output.weight": (model.width, queries),
    }
    if model.architecture != "llama":
        shapes |= {f"attn_{part}_norm.weight": (model.head_width,) for part in "qk"}
    return shapes


def tensors(model: Model) -> Iterator[tuple[str, Shape, Type]]:
    """With the types that llama-quantize gives for Q4_K_M."""

    def typed(name: str, shape: Shape, is_finer: bool = False) -> tuple[str, Shape, Type]:
        if not model.is_quantized or len(shape) == 1 or "gate_inp" in name:
            return name, shape, Type.F32
        return name, shape, Type.Q6_K if is_finer else Type.Q4_K

    yield typed("token_embd.weight", (model.vocabulary, model.width), model.is_tied)
    experts, suffix = ((model.experts,), "_exps") if model.experts else ((), "")
    second_norm = "post_attention_norm" if model.architecture == "qwen35" else "ffn_norm"
    eighth = model.layers // 8
    for layer in range(model.layers):
        shapes = mixer_shapes(model, layer) | {
            "attn_norm.weight": (model.width,),
            f"{second_norm}.weight": (model.width,),
            f"ffn_gate{suffix}.weight": (*experts, model.hidden, model.width),
            f"ffn_up{suffix}.weight": (*experts, model.hidden, model.width),
            f"ffn_down{suffix}.weight": (*experts, model.width, model.hidden),
        }
        if model.experts:
            shapes["ffn_gate_inp.weight"] = (model.experts, model.width)
        has_more_bits = not eighth <= layer < 7 * model.layers // 8 or (layer - eighth) % 3 == 2
        for name, shape in shapes.items():
            is_finer = has_more_bits and name.startswith(("attn_v", "ffn_down"))
            yield typed(f"blk.{layer}.{name}", shape, is_finer)
    yield typed("output_norm.weight", (model.width,))
    if not model.is_tied:
        yield typed("output.weight", (model.vocabulary, model.width), is_finer=True)


def half_bytes(*values: float) -> NDArray[np.uint8]:
    return np.array(values, np.float16).view(np.uint8)


def random_values(
    name: str, shape: Shape, kind: Type, generator: np.random.Generator
) -> NDArray[np.float32] | NDArray[np.uint8]:
    """Matrices have the mean 0, and keep their input's variance."""
    if len(shape) == 1:
        return np.full(shape, -1 if name.endswith("ssm_a") else 1, np.float32)
    deviation = 1 if name == "token_embd.weight" and kind == Type.Q4_K else shape[-1] ** -0.5
    if kind == Type.F32:
        floats = generator.standard_normal(shape, np.float32)
        floats *= deviation
        return floats
    values, size = gguf.GGML_QUANT_SIZES[kind]
    count = int(np.prod(shape)) // values
    words = generator.bit_generator.random_raw(count * size // 8 + 1)
    blocks = words.view(np.uint8)[: count * size].reshape(count, size)
    if kind == Type.Q4_K:
        step = deviation / np.arange(16).std()
        blocks[:, :4] = half_bytes(step / 63, 7.5 * step / 63)
        blocks[:, 4:16] = 255  # each scale and minimum is 63
    else:
        blocks[:, -18:-2] = np.array([64, -64] * 8, np.int8).view(np.uint8)
        blocks[:, -2:] = half_bytes(deviation / np.arange(64).std() / 64)
    return blocks.reshape(*shape[:-1], -1)


def add_keys(writer: gguf.GGUFWriter, model: Model) -> None:
    writer.add_context_length(32768)
    writer.add_block_count(model.layers)
    writer.add_embedding_length(model.width)
    writer.add_feed_forward_length(model.hidden)
    writer.add_head_count(model.heads)
    writer.add_head_count_kv(model.kv_heads)
    writer.add_key_length(model.head_width)
    writer.add_value_length(model.head_width)
    writer.add_layer_norm_rms_eps(1e-6)
    if model.experts:
        writer.add_expert_count(model.experts)
        writer.add_expert_used_count(USED_EXPERTS)
        writer.add_expert_feed_forward_length(model.hidden)
    if model.architecture == "qwen35":
        writer.add_rope_dimension_count(model.head_width // 4)
        writer.add_rope_dimension_sections([11, 11, 10, 0])
        writer.add_ssm_conv_kernel(DELTA_TAPS)
        writer.add_ssm_inner_size(DELTA_HEADS * DELTA_HEAD_WIDTH)
        writer.add_ssm_state_size(DELTA_HEAD_WIDTH)
        writer.add_ssm_time_step_rank(DELTA_HEADS)
        writer.add_ssm_group_count(DELTA_HEADS)
    # A text becomes its bytes, so that `finetune` takes the model too.
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    spare = range(len(tokens), model.vocabulary)
    kinds = [gguf.TokenType.CONTROL] * 3 + [gguf.TokenType.BYTE] * 256
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens + [f"<spare{token}>" for token in spare])
    writer.add_token_types(kinds + [gguf.TokenType.UNUSED] * len(spare))


def write_model(path: Path, model: Model) -> None:
    writer = gguf.GGUFWriter(path, model.architecture)
    add_keys(writer, model)
    for name, shape, kind in tensors(model):
        values, size = gguf.GGML_QUANT_SIZES[kind]
        total = int(np.prod(shape)) // values * size
        writer.add_tensor_info(name, shape, np.dtype(np.float32), total, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    generator = np.random.default_rng(1)
    for name, shape, kind in tensors(model):
        writer.write_tensor_data(random_values(name, shape, kind, generator))
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("output", type=Path)
    parser.add_argument("--layers", type=int, help="by default, as many as the real model has")
    options = parser.parse_args()
    model = MODELS[options.model]
    write_model(options.output, model.with_layers(options.layers or model.layers))


if __name__ == "__main__":
    main()
