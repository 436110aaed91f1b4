#!/usr/bin/env python3
# /// script
# dependencies = ["huggingface_hub", "ml_dtypes", "numpy", "safetensors"]
# ///
"""Convert Whisper from Hugging Face's format to whisper.cpp's, in f16."""

import argparse
import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np
from checkpoint import Checkpoint
from numpy.typing import NDArray

MAGIC = 0x67676D6C
F32, F16 = 0, 1

# In the order of the file's header.
SIZES = [
    "vocab_size",
    "max_source_positions",
    "d_model",
    "encoder_attention_heads",
    "encoder_layers",
    "max_target_positions",
    "d_model",
    "decoder_attention_heads",
    "decoder_layers",
    "num_mel_bins",
]

# Applied in this order, each to the result of those before.
RENAMES = {
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
    ".layers.": ".blocks.",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "final_layer_norm": "mlp_ln",
    "_layer_norm": "_ln",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
}


def write_integers(file: BinaryIO, *integers: int) -> None:
    file.write(struct.pack(f"<{len(integers)}i", *integers))


def bytes_by_character() -> dict[str, int]:
    """Byte-level BPE spells printable bytes as themselves, and the rest from U+0100 on."""
    printable = [byte for byte in range(33, 256) if not 127 <= byte <= 160 and byte != 173]
    others = [byte for byte in range(256) if byte not in printable]
    return {chr(byte): byte for byte in printable} | {
        chr(256 + place): byte for place, byte in enumerate(others)
    }


def write_filters(file: BinaryIO, checkpoint: Checkpoint) -> None:
    filters = checkpoint.json("preprocessor_config.json").get("mel_filters")
    if filters is None:
        raise SystemExit(f"{checkpoint.model} has no mel_filters in its preprocessor_config.json")
    matrix = np.array(filters, "<f4")
    write_integers(file, *matrix.shape)
    file.write(matrix.tobytes())


def write_vocabulary(file: BinaryIO, checkpoint: Checkpoint) -> None:
    ids: dict[str, int] = checkpoint.json("vocab.json")
    byte_of = bytes_by_character()
    write_integers(file, len(ids))
    for token in sorted(ids, key=ids.__getitem__):
        write_integers(file, len(token))
        file.write(bytes(byte_of[character] for character in token))


def write_tensor(file: BinaryIO, name: str, values: NDArray[np.float32]) -> None:
    for old, new in RENAMES.items():
        name = name.replace(old, new)
    half = values.ndim > 1 and "positional_embedding" not in name
    if ".conv" in name and name.endswith(".bias"):
        values = values.reshape(-1, 1)
    write_integers(file, values.ndim, len(name), F16 if half else F32, *reversed(values.shape))
    file.write(name.encode())
    file.write(values.astype("<f2" if half else "<f4").tobytes())


def convert(checkpoint: Checkpoint, file: BinaryIO) -> None:
    write_integers(file, MAGIC, *(checkpoint.config[size] for size in SIZES), F16)
    write_filters(file, checkpoint)
    write_vocabulary(file, checkpoint)
    for name, values in checkpoint.weights():
        if name != "proj_out.weight":  # a copy of the token embedding
            write_tensor(file, name, values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--model", default="openai/whisper-tiny", help="a hub name or a folder")
    options = parser.parse_args()
    checkpoint = Checkpoint(options.model, "whisper")
    unfinished = options.output.with_name(options.output.name + ".partial")
    try:
        with unfinished.open("wb") as file:
            convert(checkpoint, file)
        unfinished.replace(options.output)
    finally:
        unfinished.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
