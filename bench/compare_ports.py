"""Checks the programs of examples/ports/ against PyTorch, with the published weights.

For each model it compares the results, the first losses of fine-tuning, and the exports in f16 and
Q8_0, which it builds against ggml alone and runs at two sizes. It downloads 290 MB, and needs
espeak-ng to make speech. The exit status is 1 if anything is further from PyTorch than allowed.
"""

import argparse
import json
import subprocess
import sys
import wave
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch_ports
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional
from torch_hashed import uniform
from transformers import AutoTokenizer, GenerationConfig, WhisperProcessor, logging

ROOT = Path(__file__).resolve().parent.parent
# The norm of the difference over that of PyTorch's values. A loss is compared by its difference.
ALLOWED = {"f32": 1e-4, "loss": 1e-3, "f16": 0.02, "q8_0": 0.1, "text": 0}
PAIRS = [
    ("How do I reset my password?", "Choose a new one on the account page."),
    ("The train was late again.", "We waited for an hour on the platform."),
    ("Where is my parcel?", "It left the depot this morning and should be there by noon."),
    ("My card was charged twice.", "The second payment will be refunded."),
]
SPEECH = [
    "The weather is nice today, and we are going for a walk in the park.",
    "Please close the door when you leave.",
]


def call(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True)


def distance(actual: Tensor, expected: Tensor) -> float:
    assert actual.shape == expected.shape, (actual.shape, expected.shape)
    return float((actual - expected).norm() / expected.norm())


def centred(logits: Tensor) -> Tensor:
    """Whisper's logits share an offset, which changes no probability but can dwarf their spread."""
    return logits - logits.mean(-1, keepdim=True)


@dataclass
class Export:
    kind: str
    device: str
    ggml: Path
    folder: Path
    command: list[object]

    def __str__(self) -> str:
        return f"{self.kind} on {self.device} of {self.ggml.name}"


class Check:
    """One model's files, and the comparisons that all models share."""

    def __init__(self, name: str, repository: str, options: argparse.Namespace) -> None:
        self.name, self.options, self.agrees = name, options, True
        self.program = ROOT / "build/bin" / name
        self.work: Path = options.folder.resolve() / name
        self.published = self.work / "published"
        patterns = ["*.json", "*.txt", "model.safetensors"]
        snapshot_download(repository, local_dir=self.published, allow_patterns=patterns)

    def load(self, port: torch_ports.Port) -> torch_ports.Port:
        weights = load_file(self.published / "model.safetensors")
        missing = port.module.load_state_dict(weights, strict=False).missing_keys
        assert set(missing) <= {"proj_out.weight"}, missing  # which is Whisper's table of tokens
        port.module.eval()
        return port

    def file(self, name: str, tensor: Tensor) -> Path:
        np.save(self.work / f"{name}.npy", tensor.numpy())
        return self.work / f"{name}.npy"

    def result(self, *command: object) -> Tensor:
        """Runs a command whose last argument is the file to write."""
        path = self.work / "result.npy"
        path.unlink(missing_ok=True)
        call(*command, path)
        return torch.from_numpy(np.load(path))

    def report(self, what: str, kind: str, gap: float) -> None:
        is_close = gap <= ALLOWED[kind]
        self.agrees &= is_close
        print(f"| {self.name} | {what} | {gap:.1e}{'' if is_close else ' WRONG'} |", flush=True)

    def results(self, files: list[Path], expected: Tensor) -> None:
        actual = self.result(self.program, "run", self.published, *files, "-o")
        self.report("results", "f32", distance(actual, expected))

    def training(
        self, port: torch_ports.Port, batch: list[Tensor], rate: float, arguments: list[object]
    ) -> None:
        """Each step takes all the examples, so their order does not matter."""
        if self.options.steps == 0:
            return
        tuned = self.work / "tuned.safetensors"
        flags = ["--epochs", self.options.steps, "--rate", rate, "-o", tuned]
        lines = call(self.program, "train", *arguments, *flags).splitlines()
        port.module.train()
        optimizer = torch.optim.AdamW(port.trained(), lr=rate, fused=True)
        losses = []
        for _ in range(self.options.steps):
            optimizer.zero_grad()
            with torch.enable_grad():
                loss = port.loss(*batch)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        gap = max(abs(float(a.split()[-1]) - b) for a, b in zip(lines, losses, strict=True))
        self.report(f"losses, from {losses[0]:.3f} to {losses[-1]:.3f}", "loss", gap)

    def build(self, source: Path, ggml: Path, *definitions: str) -> Path:
        cmake, build = ROOT / ".deps/bin/cmake", self.work / f"build-{source.name}-{ggml.name}"
        ninja = ["-GNinja", f"-DCMAKE_MAKE_PROGRAM={ROOT}/.deps/bin/ninja"]
        prefixes = f"-DCMAKE_PREFIX_PATH={ggml};{ROOT}/.deps"  # .deps has the audio libraries
        call(cmake, "-S", source, "-B", build, *ninja, prefixes, *definitions)
        call(cmake, "--build", build)
        return build

    def exports(self, example: Path) -> Iterator[Export]:
        for kind in self.options.types:
            folder = self.work / kind
            flags = ["--type", kind, "--ggml", self.options.on[0][1], "-o", folder]
            call(self.program, "export", self.published, example, *flags)
            for device, ggml in self.options.on:
                runner = self.build(folder, ggml) / f"{self.name}-run"
                assert "libeinloom" not in call("ldd", runner)
                command = [runner, "--model", folder / f"{self.name}.gguf", "--device", device]
                yield Export(kind, device, ggml, folder, command)

    def exports_of(self, function: str, port: torch_ports.Port, inputs: list[Tensor]) -> None:
        cases = [
            (x.shape, self.file(f"input-{i}", x), port.predict(x)) for i, x in enumerate(inputs)
        ]
        for export in self.exports(cases[0][1]):
            for shape, path, expected in cases:
                gap = distance(self.result(*export.command, function, path), expected)
                self.report(f"{export}, {list(shape)}", export.kind, gap)


def resnet(check: Check) -> None:
    port = check.load(torch_ports.resnet())
    # Blotches with some grain are more like photographs than white noise is.
    blotches = functional.interpolate(uniform((4, 3, 12, 12), 1), 224, mode="bicubic")
    images, labels = 2 * blotches + uniform((4, 3, 224, 224), 2) / 4, torch.tensor([3, 1, 4, 9])
    files = [check.file("images", images), check.file("labels", labels)]
    check.results(files[:1], port.predict(images))
    check.exports_of("classify", port, [images[:1], images[1:, :, :64, :96].contiguous()])

    port.module.reset_classifier(10)
    for weight in port.module.fc.parameters():
        weight.zero_()
    check.training(port, [images, labels], 1e-4, [check.published, *files, "--new-head", 10])


def minilm(check: Check) -> None:
    port = check.load(torch_ports.minilm())
    tokenizer = AutoTokenizer.from_pretrained(check.published)
    anchors, positives = (
        tokenizer(list(side), padding=True, return_tensors="pt").input_ids
        for side in zip(*PAIRS, strict=True)
    )
    check.results([check.file("positives", positives)], port.predict(positives))
    check.exports_of("embed", port, [positives.int(), anchors[:1].int()])

    steady = check.work / "without-dropout"
    steady.mkdir(exist_ok=True)
    (steady / "config.json").write_text(json.dumps(port.module.config.to_dict()))
    positives = positives.roll(1, 0)  # the model knows the right pairs already
    files = [check.file("anchors", anchors), check.file("positives", positives)]
    check.training(port, [anchors, positives], 2e-5, [steady, *files, "--weights", check.published])


def speak(text: str, path: Path) -> Any:
    """Writes a WAV file at espeak's own rate, and returns its samples at 16 kHz."""
    call("espeak-ng", "-v", "en-us", "-s", 140, "-w", path, text)
    with wave.open(str(path)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
        count = len(samples) * 16000 // file.getframerate()
    return (np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)).astype(np.float32)


def whisper(check: Check) -> None:
    port = check.load(torch_ports.whisper())
    port.module.generation_config = GenerationConfig.from_pretrained(check.published)
    processor = WhisperProcessor.from_pretrained(check.published, language="en", task="transcribe")
    recordings = [check.work / f"speech-{i}.wav" for i in range(len(SPEECH))]
    waves = [speak(text, path) for text, path in zip(SPEECH, recordings, strict=True)]
    samples = torch.from_numpy(np.stack([np.pad(x, (0, 480000 - len(x))) for x in waves]))
    features = processor(waves, sampling_rate=16000, return_tensors="pt").input_features
    padded = processor.tokenizer(SPEECH, padding=True, return_tensors="pt")
    tokens = padded.input_ids[:1]
    logits = port.predict(features[:1], tokens)
    first = check.file("samples", samples[:1])
    check.results([first, check.file("tokens", tokens)], logits)

    generated = processor.batch_decode(port.module.generate(features), skip_special_tokens=True)
    texts = [text.strip() for text in generated]
    heard = call(check.program, "transcribe", check.published, *recordings).splitlines()
    check.report(f"transcripts: {' '.join(heard)}", "text", heard != texts)

    wanted = centred(logits)
    for export in check.exports(recordings[0]):
        mel, early = check.work / "mel.npy", check.work / "early.npy"
        calls: list[object] = [
            "log_mel",
            first,
            mel,
            "encode",
            check.file("features", features[:1]),
        ]
        for start, stop in ((0, 4), (4, 5)):
            calls += ["decode", check.file(f"tokens-{start}", tokens[:, start:stop].int())]
            calls += [check.file(f"start-{start}", torch.tensor(start).int()), early]
        late = check.result(*export.command, *calls[:-1])
        for what, actual, expected in (
            ("features", torch.from_numpy(np.load(mel)), features[:1]),
            ("a prompt of 4 tokens", centred(torch.from_numpy(np.load(early))), wanted[:, 3]),
            ("1 more token", centred(late), wanted[:, 4]),
        ):
            check.report(f"{export}, {what}", export.kind, distance(actual, expected))
        source, model = ROOT / "examples/ports/transcribe", export.folder / "whisper.gguf"
        program = check.build(source, export.ggml, f"-DWHISPER={export.folder}") / "transcribe"
        text = call(program, model, check.published, recordings[1], export.device).strip()
        check.report(f"{export}, transcript: {text}", "text", text != texts[1])

    labels = padded.input_ids.masked_fill(padded.attention_mask == 0, -100)[:, 1:].contiguous()
    files = [check.file("samples", samples), check.file("labels", labels)]
    check.training(port, [features, labels], 1e-5, [check.published, *files])


MODELS: dict[str, tuple[str, Callable[[Check], None]]] = {
    "resnet": ("timm/resnet18.a1_in1k", resnet),
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", minilm),
    "whisper": ("openai/whisper-tiny", whisper),
}


def backend(text: str) -> tuple[str, Path]:
    device, _, prefix = text.partition("=")
    return device, Path(prefix or ROOT / ".deps").resolve()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--folder", type=Path, default=ROOT / "build/ports", help="to work in")
    parser.add_argument("--steps", type=int, default=4, help="of fine-tuning")
    parser.add_argument("--types", nargs="*", default=["f16", "q8_0"], help="of the exports")
    parser.add_argument(
        "--on",
        nargs="+",
        type=backend,
        default=[backend("CPU")],
        metavar="DEVICE[=PREFIX]",
        help="where the exports run: ggml's devices, each with an installed ggml or else .deps",
    )
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    logging.set_verbosity_error()
    print("| Model | Compared with PyTorch | Difference |\n|---|---|--:|", flush=True)
    agrees = True
    for name in options.models:
        repository, compare = MODELS[name]
        check = Check(name, repository, options)
        compare(check)
        agrees &= check.agrees
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
