"""Fine-tunes a llama on chats with TRL and PEFT, and writes the adapter as llama.cpp reads it.

Time the whole script against `einloom finetune`, and let llama-server judge both adapters.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import datasets
import gguf
import peft
import torch
import transformers
import trl
from compare_lora import gguf_name, in_gguf_order


def write_adapter(path: Path, model: Any, alpha: float) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, alpha)
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            values = in_gguf_order(gguf_name(name), weight, model.config.head_dim)
            writer.add_tensor(gguf_name(name), values.view(weight.shape).numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a hub name or a folder")
    parser.add_argument("chats", type=Path, help="JSON Lines; each last message is learned")
    parser.add_argument("output", type=Path)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--rate", type=float, default=2e-3)
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chats = [json.loads(line)["messages"] for line in options.chats.read_text().splitlines()]
    rows = [{"prompt": chat[:-1], "completion": chat[-1:]} for chat in chats]
    torch.manual_seed(options.seed)
    with tempfile.TemporaryDirectory() as folder:
        # TRL's own defaults, bf16 and gradient checkpointing, are slower on most processors.
        settings = trl.SFTConfig(
            folder,
            max_steps=options.steps,
            per_device_train_batch_size=options.batch,
            learning_rate=options.rate,
            lr_scheduler_type="constant",
            optim="adamw_torch_fused",
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            save_strategy="no",
            seed=options.seed,
        )
        alpha = 2 * options.rank
        trainer = trl.SFTTrainer(
            transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32),
            settings,
            train_dataset=datasets.Dataset.from_list(rows),
            peft_config=peft.LoraConfig(
                r=options.rank, lora_alpha=alpha, target_modules="all-linear"
            ),
        )
        trainer.train()
    write_adapter(options.output, trainer.model, alpha)


if __name__ == "__main__":
    main()
