"""Samples laid end to end, without padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bq.data.objectives import IGNORE, Sample


@dataclass(frozen=True)
class Packed:
    ids: NDArray[np.int64]  # [tokens]
    positions: NDArray[np.int64]  # [tokens], counted within each sequence
    bounds: NDArray[np.int32]  # [sequences + 1], where each starts and the last ends
    longest: int  # no sequence is longer

    @classmethod
    def of(cls, sequences: Sequence[NDArray[np.integer]]) -> Self:
        lengths = [len(sequence) for sequence in sequences]
        bounds = np.cumsum([0, *lengths], dtype=np.int32)
        positions = np.arange(bounds[-1], dtype=np.int64) - np.repeat(bounds[:-1], lengths)
        return cls(np.concatenate(sequences, dtype=np.int64), positions, bounds, max(lengths))

    def part(self, sequences: slice) -> Self:
        return self.of(np.split(self.ids, self.bounds[1:-1])[sequences])

    @property
    def lengths(self) -> list[int]:
        return np.diff(self.bounds).tolist()


@dataclass(frozen=True)
class Batch:
    source: Packed
    target: Packed | None
    labelled: NDArray[np.int64]  # [labels], indices into the target, or into the source if there is none
    labels: NDArray[np.int64]  # [labels], or [labels, 2] with the samples' `words`
    weights: NDArray[np.float32]  # [labels], or [labels, objectives] to keep their losses apart


def pack(samples: Sequence[Sample], weights: ArrayLike) -> Batch:
    """`weights` has, for each sample, the weight of each of its labels in the summed loss."""
    inputs = [sample.decoder_input for sample in samples if sample.decoder_input is not None]
    labels = np.concatenate([sample.labels for sample in samples], dtype=np.int64)
    spread = np.repeat(np.array(weights, dtype=np.float32), [len(sample.labels) for sample in samples], 0)
    labelled = np.flatnonzero(labels != IGNORE)
    if not len(labelled):  # one weightless label, so that every rank has a gradient for every parameter
        labelled, labels, spread = np.array([0]), np.array([0]), 0 * spread[:1]
    if words := [sample.words for sample in samples if sample.words is not None]:
        labels = np.stack([labels, np.concatenate(words)], 1)
    source = Packed.of([sample.source for sample in samples])
    return Batch(source, Packed.of(inputs) if inputs else None, labelled, labels[labelled], spread[labelled])


def pad(batch: Batch) -> Batch:
    """Add weightless sequences and labels, so that batches of about one size have exactly the same shapes."""
    sequences = len(batch.source.bounds) - 1
    added = _round_up(sequences + 1, steps=2) - sequences
    source, target = _pad(batch.source, added, steps=16), batch.target and _pad(batch.target, added, steps=4)
    labels = len(target.ids) if target else _round_up(len(batch.labels), steps=4)
    room = 0, labels - len(batch.labels)
    arrays: list[NDArray[Any]] = [batch.labelled, batch.labels, batch.weights]
    arrays = [np.pad(own, [room, (0, 0)][: own.ndim]) for own in arrays]
    return Batch(source, target, *arrays)


def _pad(packed: Packed, sequences: int, steps: int) -> Packed:
    tokens = len(packed.ids)
    added = _round_up(tokens + sequences, steps) - tokens
    bounds = np.append(packed.bounds, tokens + np.arange(1, sequences + 1) * added // sequences).astype(np.int32)
    longest = _round_up(max(128, int(np.diff(bounds).max())), steps=1)
    return Packed(np.pad(packed.ids, (0, added)), np.pad(packed.positions, (0, added)), bounds, longest)


def _round_up(size: int, steps: int) -> int:
    """To one of `steps` sizes between a power of two and the next."""
    unit = max(1, 2 ** (size.bit_length() - 1) // steps)
    return -(-size // unit) * unit
