"""Seeded bootstrap intervals, paired comparisons, and spread over seeds."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import bootstrap

MIN_DOCUMENTS = 20  # with fewer, a percentile interval is too narrow to trust


def intervals(values: NDArray[np.float64]) -> list[list[float]]:
    """[documents, columns] -> the 95% interval of each column's mean."""
    if len(values) == 1:
        return [[value, value] for value in values[0].tolist()]
    result = bootstrap(
        (values,), np.mean, n_resamples=1000, batch=50, method="percentile", rng=np.random.default_rng(0)
    )
    return np.stack(result.confidence_interval, 1).tolist()


def paired_comparison(ours: NDArray[np.float64], theirs: NDArray[np.float64]) -> list[dict[str, Any]]:
    """Both are [documents, metrics]. Resampling the differences resamples the same documents for both systems."""
    differences = ours - theirs
    return [
        {"difference": mean, "interval": [low, high], "verdict": _verdict(low, high, len(differences))}
        for mean, (low, high) in zip(differences.mean(0).tolist(), intervals(differences), strict=True)
    ]


def _verdict(low: float, high: float, documents: int) -> str:
    if documents < MIN_DOCUMENTS:
        return "too few documents"
    return "better" if low > 0 else "worse" if high < 0 else "no clear difference"


def in_words(system: str, baseline: str, metric: str, comparison: dict[str, Any]) -> str:
    low, high = comparison["interval"]
    figures = f"{comparison['difference']:+.2f} {metric}, 95% interval {low:+.2f} to {high:+.2f}"
    if comparison["verdict"] in ("better", "worse"):
        return f"{system} is {comparison['verdict']} than {baseline}, by more than chance explains ({figures})."
    if comparison["verdict"] == "too few documents":
        return f"There are too few documents to compare {system} with {baseline} ({figures})."
    return f"{system} and {baseline} differ by no more than chance explains ({figures})."


def spread(values: Sequence[float]) -> dict[str, float | None]:
    return {"mean": fmean(values), "sd": stdev(values) if len(values) > 1 else None}
