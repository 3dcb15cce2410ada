"""Samples laid end to end, without padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from bq.data.objectives import IGNORE, Sample
from bq.data.vocabulary import Ids


@dataclass(frozen=True)
class Packed:
    ids: NDArray[np.int64]  # [tokens]
    positions: NDArray[np.int64]  # [tokens], counted within each sequence
    lengths: list[int]

    @classmethod
    def of(cls, sequences: Sequence[Ids]) -> Self:
        lengths = [len(sequence) for sequence in sequences]
        starts = np.repeat(np.cumsum([0, *lengths[:-1]]), lengths)
        return cls(np.concatenate(sequences, dtype=np.int64), np.arange(len(starts)) - starts, lengths)


@dataclass(frozen=True)
class Batch:
    source: Packed
    target: Packed | None
    labelled: NDArray[np.int64]  # [labels], indices into the target, or into the source if there is none
    labels: NDArray[np.int64]  # [labels]
    weights: NDArray[np.float32]  # [labels]


def pack(samples: Sequence[Sample], weights: Sequence[float]) -> Batch:
    """`weights` has, for each sample, the weight of each of its labels in the summed loss."""
    inputs = [sample.decoder_input for sample in samples if sample.decoder_input is not None]
    labels = np.concatenate([sample.labels for sample in samples], dtype=np.int64)
    spread = np.repeat(np.array(weights, dtype=np.float32), [len(sample.labels) for sample in samples])
    labelled = np.flatnonzero(labels != IGNORE)
    if not len(labelled):  # one weightless label, so that every rank has a gradient for every parameter
        labelled, labels, spread = np.array([0]), np.array([0]), np.zeros(1, dtype=np.float32)
    source = Packed.of([sample.source for sample in samples])
    return Batch(source, Packed.of(inputs) if inputs else None, labelled, labels[labelled], spread[labelled])
