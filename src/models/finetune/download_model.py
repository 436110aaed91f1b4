"""Download a GGUF model from Hugging Face. hub.cpp embeds and runs this file.

Standard input has "OWNER/REPO", with an optional ":QUANT" or ":FILE.gguf", as a JSON string. Each
line of standard output is a note, the progress, or last the path of the model's first part.
"""

import json
import re
import sys
from pathlib import PurePosixPath
from typing import Any

import httpx
from huggingface_hub import hf_hub_download, list_repo_files, scan_cache_dir
from huggingface_hub.errors import CacheNotFound, OfflineModeIsEnabled, RepositoryNotFoundError
from huggingface_hub.utils.tqdm import tqdm

PART = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")
NO_MODEL = re.compile(r"mmproj|imatrix|mtp-")
USUAL_QUANTS = ["Q4_K_M", "Q8_0"]  # llama.cpp's choice, so that `-hf` serves the same base


def tell(kind: str, text: str) -> None:
    print(json.dumps({"kind": kind, "text": text}), flush=True)


class Progress(tqdm):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        options |= {"disable": False, "ncols": 79, "ascii": True}
        super().__init__(*arguments, **options)  # type: ignore[no-untyped-call]

    def display(self, *_: Any, **__: Any) -> None:
        tell("progress", str(self))


def cached_files(repo: str) -> dict[str, str]:
    """The paths in the cache, by the names in the repository."""
    try:
        revisions = [r.refs.get("main") for r in scan_cache_dir().repos if r.repo_id == repo]
    except CacheNotFound:
        return {}
    return {
        str(file.file_path.relative_to(revision.snapshot_path)): str(file.file_path)
        for revision in filter(None, revisions)
        for file in revision.files
    }


def parts_of(name: str) -> list[str]:
    part = PART.search(name)
    if not part:
        return [name]
    count = part[2]
    return [f"{name[: part.start()]}-{i + 1:05}-of-{count}.gguf" for i in range(int(count))]


def with_quant(models: list[str], quant: str) -> list[str]:
    """As a whole word: F16 is not BF16, and Q4_K is not Q4_K_M."""
    word = re.compile(rf"(?<![a-z0-9]){re.escape(quant)}[.-]", re.IGNORECASE)
    return [name for name in models if word.search(name)]


def choose(files: list[str], wanted: str) -> str:
    models = sorted(
        name
        for name in files
        if name.endswith(".gguf")
        and not NO_MODEL.search(PurePosixPath(name).name)
        and name == parts_of(name)[0]
    )
    if wanted.endswith(".gguf"):
        found = [wanted] if wanted in files else []
    elif wanted:
        found = with_quant(models, wanted)
    else:
        found = [name for quant in USUAL_QUANTS for name in with_quant(models, quant)] + models
    if found:
        return found[0]
    if not models:
        sys.exit("it holds no GGUF model. Name a repository that does: most end in -GGUF")
    sys.exit(f"it has no {wanted}. Its models are {', '.join(models)}")


def download(request: str) -> str:
    repo, _, wanted = request.partition(":")
    if repo.count("/") != 1:
        sys.exit("write hf:OWNER/REPO, hf:OWNER/REPO:QUANT or hf:OWNER/REPO:FILE.gguf")
    try:
        files = list_repo_files(repo)
    except RepositoryNotFoundError:
        sys.exit("there is no such repository, or it needs a token: see `hf auth login`")
    except (httpx.TransportError, OfflineModeIsEnabled) as error:
        cached = cached_files(repo)
        if not cached:
            sys.exit(f"it is not in the cache, and the Hub cannot be reached: {error}")
        name = choose(list(cached), wanted)
        tell("note", f"model       {name} of {repo}, from the cache: the Hub cannot be reached")
        return cached[name]
    name = choose(files, wanted)
    tell("note", f"model       {name} of {repo}")
    return [hf_hub_download(repo, part, tqdm_class=Progress) for part in parts_of(name)][0]


def main() -> None:
    try:
        tell("path", download(json.loads(sys.stdin.readline())))
    except Exception as error:
        sys.exit(" ".join(str(error).split()))


if __name__ == "__main__":
    main()
