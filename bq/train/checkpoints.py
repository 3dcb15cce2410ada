"""Checkpoints hold whole tensors, so they open with any engine, ZeRO stage and number of workers."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from safetensors.torch import load_file, save_file

from bq.model.weights import Weights
from bq.storage import commit, read_manifest
from bq.train.engine import MOMENTS

WEIGHTS = "weights"


class Validation(TypedDict):
    step: int
    epoch: float
    train_loss: float
    validation_loss: float
    seconds: float  # of training so far, over all resumptions


def best_of(history: list[Validation]) -> Validation:
    return min(history, key=lambda validation: validation["validation_loss"])


@dataclass(frozen=True)
class Checkpoints:
    """The best and the latest checkpoint of one training run."""

    folder: Path
    fingerprint: str

    def file(self, step: int, name: str = WEIGHTS) -> Path:
        return self.folder / f"step-{step:09d}" / f"{name}.safetensors"

    def read(self, step: int, name: str = WEIGHTS) -> Weights:
        return load_file(self.file(step, name))

    def history(self) -> list[Validation]:
        """The validations up to the latest whole checkpoint, which is the last of them."""
        for folder in sorted(self.folder.glob("step-*"), reverse=True):
            manifest = read_manifest(folder)
            if manifest and self._is_whole(manifest["history"], manifest["sizes"]):
                return manifest["history"]
        return []

    def save(self, history: list[Validation], tensors: Iterable[tuple[str, Weights]]) -> None:
        step = history[-1]["step"]
        folder = self.file(step).parent
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        sizes = {}
        for name, weights in tensors:
            save_file(weights, self.file(step, name))
            sizes[name] = self.file(step, name).stat().st_size
        commit(folder, "checkpoint", self.fingerprint, {"history": history, "sizes": sizes})
        for other in set(self.folder.glob("step-*")) - {folder, self.file(best_of(history)["step"]).parent}:
            shutil.rmtree(other)

    def _is_whole(self, history: list[Validation], sizes: dict[str, int]) -> bool:
        files = {self.file(history[-1]["step"], name): sizes[name] for name in (WEIGHTS, *MOMENTS)}
        files[self.file(best_of(history)["step"])] = sizes[WEIGHTS]
        return all(file.is_file() and file.stat().st_size == size for file, size in files.items())
