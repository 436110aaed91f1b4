"""A Hugging Face model's files, from a folder or from the hub."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches numpy the bfloat16 that many checkpoints hold)
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file


class Checkpoint:
    def __init__(self, model: str, model_type: str) -> None:
        self.model = model
        self.config = self.json("config.json")
        if (found := self.config.get("model_type")) != model_type:
            raise SystemExit(f"{model} is a {found} model; this script converts {model_type}")

    def path(self, name: str) -> Path:
        if not Path(self.model).is_dir():
            return Path(hf_hub_download(self.model, name))
        path = Path(self.model, name)
        if not path.is_file():
            raise SystemExit(f"{self.model} has no {name}")
        return path

    def json(self, name: str) -> Any:
        return json.loads(self.path(name).read_bytes())

    def weights(self) -> Iterator[tuple[str, NDArray[np.float32]]]:
        for name, values in sorted(load_file(self.path("model.safetensors")).items()):
            yield name.removeprefix("model."), values.astype(np.float32)
