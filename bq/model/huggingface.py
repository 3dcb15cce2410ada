"""The files of a Hugging Face checkpoint, from a folder or from the hub."""

import json
import pickle
from contextlib import suppress
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, models, pre_tokenizers

from bq.data.vocabulary import CONTROL_TOKENS, Vocabulary
from bq.errors import BqError
from bq.model.weights import Weights, read_weights
from bq.storage import Location, S3Path, local, locate


def fetch(model: str, *files: str) -> Location:
    """The first of these files that the model has. One from the hub is downloaded once."""
    for file in files[:-1]:
        with suppress(BqError):
            return _fetch(model, file, file)
    return _fetch(model, files[-1], " or ".join(files))


def _fetch(model: str, file: str, wanted: str) -> Location:
    folder = locate(model)
    if isinstance(folder, S3Path) or folder.is_dir():
        if not (folder / file).is_file():
            raise BqError(f"the model folder {model} has no {wanted}")
        return folder.resolve() / file
    try:
        return locate(hf_hub_download(model, file))
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise BqError(f"{model} is not a folder, and Hugging Face did not give its {wanted}: {cause}") from None


def import_vocabulary(model: str) -> Vocabulary:
    file = fetch(model, "tokenizer.json", "vocab.json")
    if file.name == "tokenizer.json":
        return Vocabulary(Tokenizer.from_str(file.read_bytes().decode()))
    with local(file) as ids, local(fetch(model, "merges.txt")) as merges:
        tokenizer = Tokenizer(models.BPE.from_file(str(ids), str(merges)))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens(
        [token for token in (*CONTROL_TOKENS, "<unk>") if tokenizer.token_to_id(token) is not None]
    )
    return Vocabulary(tokenizer)


def import_config(model: str, file: str = "config.json") -> dict[str, Any]:
    path = fetch(model, file)
    try:
        return {key: value for key, value in json.loads(path.read_bytes()).items() if value is not None}
    except ValueError, AttributeError:
        raise BqError(f"{path} is damaged: it is not a JSON object") from None


def weights_file(model: str) -> Location:
    return fetch(model, "model.safetensors", "pytorch_model.bin")


def read_checkpoint(file: Location) -> Weights:
    if file.suffix != ".bin":
        return read_weights(file)
    try:
        with local(file) as path:
            return torch.load(path, "cpu", weights_only=True)  # which runs no code from the file
    except RuntimeError, EOFError, pickle.UnpicklingError:
        raise BqError(f"{file} is damaged, or holds more than weights") from None
