"""The originals of the models in examples/ports/: the classes of timm and transformers.

Each `Port` takes the same arrays as its C++ counterpart.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch_hashed import hashed, uniform


@dataclass
class Port:
    module: Any
    loss: Callable[[Tensor, Tensor], Tensor]
    predict: Callable[..., Tensor]

    def trained(self) -> list[Tensor]:
        return [weight for weight in self.module.parameters() if weight.requires_grad]

    def with_hashed_weights(self) -> "Port":
        """As `hash_by_name` in hashed_arrays.h."""
        for name, tensor in [*self.module.named_parameters(), *self.module.named_buffers()]:
            if not tensor.is_floating_point():
                continue
            seed = 0
            for letter in name.encode():
                seed = int(hashed((letter + 1,), seed)[letter])
            values = uniform(tuple(tensor.shape), seed)
            if tensor.ndim > 1:
                values *= math.prod(tensor.shape[1:]) ** -0.5
            else:
                values = values / 4 + name.endswith(("weight", "running_var"))
            tensor.data.copy_(values)
        return self


def resnet(features: int = 512, classes: int = 1000) -> Port:
    from timm import create_model  # each import takes seconds, and a run needs only one

    channels = tuple(features >> shift for shift in (3, 2, 1, 0))
    model = create_model("resnet18", channels=channels, num_classes=classes)
    return Port(model, lambda x, labels: functional.cross_entropy(model(x), labels), model)


def minilm(**config: Any) -> Port:
    """Without dropout, whose random numbers einloom cannot share."""
    from transformers import BertConfig, BertModel

    config = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6} | config
    config |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    model = BertModel(BertConfig(**config), add_pooling_layer=False)

    def embed(tokens: Tensor) -> Tensor:
        is_word = tokens != 0
        states = model(tokens, attention_mask=is_word).last_hidden_state
        mean = (states * is_word[..., None]).sum(1) / is_word.sum(1, keepdim=True)
        return functional.normalize(mean)

    def loss(anchors: Tensor, positives: Tensor) -> Tensor:
        scores = 20 * embed(anchors) @ embed(positives).T
        return functional.cross_entropy(scores, torch.arange(len(scores), device=scores.device))

    return Port(model, loss, embed)


def whisper(**config: Any) -> Port:
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    config = {"decoder_start_token_id": 50258} | config  # the other defaults are whisper-tiny's
    model = WhisperForConditionalGeneration(WhisperConfig(**config))
    return Port(
        model,
        lambda features, labels: model(features, labels=labels, use_cache=False).loss,
        lambda features, tokens: model(features, decoder_input_ids=tokens).logits,
    )
