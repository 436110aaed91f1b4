#!/usr/bin/env python3
# /// script
# dependencies = ["gguf", "huggingface_hub", "ml_dtypes", "numpy", "safetensors"]
# ///
"""Convert SmolLM2 from Hugging Face's format to an f16 GGUF for llama.cpp."""

import argparse
from pathlib import Path

import gguf
import numpy as np
from checkpoint import Checkpoint
from numpy.typing import NDArray

NAMES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


def gguf_name(name: str) -> str:
    stem = name.removesuffix(".weight")
    if not stem.startswith("layers."):
        return f"{NAMES[stem]}.weight"
    _, layer, part = stem.split(".", 2)
    return f"blk.{layer}.{NAMES[part]}.weight"


def with_neighbouring_pairs(weight: NDArray[np.float32], head: int) -> NDArray[np.float32]:
    """Hugging Face rotates the two halves of a head; llama.cpp rotates neighbouring channels."""
    return weight.reshape(-1, 2, head // 2, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def add_sizes(writer: gguf.GGUFWriter, checkpoint: Checkpoint, head: int) -> None:
    config = checkpoint.config
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(head)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def add_tokenizer(writer: gguf.GGUFWriter, checkpoint: Checkpoint) -> None:
    tokenizer = checkpoint.json("tokenizer.json")
    ids: dict[str, int] = tokenizer["model"]["vocab"]
    if len(ids) != checkpoint.config["vocab_size"]:
        raise SystemExit(f"{checkpoint.model} does not have SmolLM2's tokenizer")
    tokens = sorted(ids, key=ids.__getitem__)
    special = {added["content"] for added in tokenizer["added_tokens"] if added["special"]}
    kind = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kind.CONTROL if token in special else kind.NORMAL for token in tokens])
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(checkpoint.config["bos_token_id"])
    writer.add_eos_token_id(checkpoint.config["eos_token_id"])
    writer.add_add_bos_token(False)
    if template := checkpoint.json("tokenizer_config.json").get("chat_template"):
        writer.add_chat_template(template)


def convert(checkpoint: Checkpoint, output: Path) -> None:
    if checkpoint.config.get("rope_scaling"):
        raise SystemExit(f"{checkpoint.model} scales its rotary embedding, which SmolLM2 does not")
    head = checkpoint.config["hidden_size"] // checkpoint.config["num_attention_heads"]
    writer = gguf.GGUFWriter(output, "llama")
    writer.add_name(Path(checkpoint.model).name)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    add_sizes(writer, checkpoint, head)
    add_tokenizer(writer, checkpoint)
    for name, values in checkpoint.weights():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            values = with_neighbouring_pairs(values, head)
        writer.add_tensor(gguf_name(name), values if values.ndim == 1 else values.astype("f2"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder"
    )
    options = parser.parse_args()
    convert(Checkpoint(options.model, "llama"), options.output)


if __name__ == "__main__":
    main()
