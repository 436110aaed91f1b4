"""Writes what timm's and transformers' classes compute at the small sizes of small_models.h.

PYTHONPATH=bench .deps-bench/bin/python tests/ports/pytorch_fixture.py > tests/data/ports.json
"""

import json

import torch
import torch_ports
from torch import Tensor
from torch_hashed import uniform
from transformers import WhisperFeatureExtractor


def listed(tensor: Tensor) -> list[float]:
    return [float(f"{value:.7g}") for value in tensor.flatten().tolist()]


def trained(port: torch_ports.Port, batch: list[Tensor], inputs: list[Tensor]) -> dict[str, object]:
    """The results before and after three steps of SGD. Adam would magnify rounding errors."""
    port.with_hashed_weights().module.eval()
    before = port.predict(*inputs)
    port.module.train()
    optimizer = torch.optim.SGD(port.trained(), lr=1e-3)
    losses = []
    for _ in range(3):
        optimizer.zero_grad()
        losses.append(port.loss(*batch))
        losses[-1].backward()
        optimizer.step()
    port.module.eval()
    after = port.predict(*inputs)
    return {"before": listed(before), "losses": listed(torch.stack(losses)), "after": listed(after)}


images = uniform((3, 3, 40, 48), 1)
resnet = trained(torch_ports.resnet(32, 5), [images, torch.tensor([4, 0, 2])], [images])

anchors = torch.tensor([[5, 17, 30, 2, 9], [8, 3, 21, 0, 0], [39, 0, 0, 0, 0]])
positives = torch.tensor([[7, 7, 12, 0], [1, 33, 4, 26], [14, 6, 0, 0]])
bert = torch_ports.minilm(
    vocab_size=40,
    max_position_embeddings=16,
    hidden_size=32,
    num_attention_heads=2,
    intermediate_size=64,
    num_hidden_layers=2,
)
minilm = trained(bert, [anchors, positives], [anchors])

# The second recording falls silent, so that the features reach their floor.
samples = uniform((2, 3840), 2)
samples[1, 1000:] = 0
features = WhisperFeatureExtractor(feature_size=16)(
    list(samples.numpy()), sampling_rate=16000, max_length=3840, return_tensors="pt"
).input_features
tokens = torch.tensor([[17, 3, 9, 14, 1], [17, 8, 8, 0, 5]])
labels = torch.tensor([[3, 9, 14, 1, 16], [8, 8, 16, -100, -100]])
both_sides = {
    f"{side}_{size}": value
    for side in ("encoder", "decoder")
    for size, value in {"layers": 2, "attention_heads": 2, "ffn_dim": 64}.items()
}
speech = torch_ports.whisper(
    vocab_size=24,
    decoder_start_token_id=17,
    num_mel_bins=16,
    max_source_positions=12,
    max_target_positions=10,
    d_model=32,
    pad_token_id=16,
    bos_token_id=16,
    eos_token_id=16,
    **both_sides,
)
whisper = trained(speech, [features, labels], [features, tokens])

print(json.dumps({"resnet": resnet, "minilm": minilm, "whisper": whisper}, separators=(",", ":")))
