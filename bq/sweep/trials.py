"""From a job's `sweep` section to its trials, and each trial's stored outcome."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from bq.config import Job, Range, flatten, with_values
from bq.errors import BqError
from bq.storage import RunFolder, commit, fingerprint, finished

MAX_TRIALS = 1000


class Outcome(BaseModel):
    status: Literal["finished", "stopped", "failed"]
    error: str | None = None
    curve: dict[int, float] = {}  # the first system's metric after each quarter of its training
    scores: dict[str, dict[str, float]] = {}  # each system's F1 on the validation split
    each: list[float] = []  # the first system's metric for each validation document
    documents: str = ""  # a fingerprint of those documents


@dataclass
class Trial:
    label: str  # trials that differ only in their seed share it
    settings: dict[str, Any]
    folder: RunFolder
    job: Job | None  # None if the settings are invalid
    outcome: Outcome | None = None
    key: str = ""  # a fingerprint of all that the outcome depends on

    @property
    def name(self) -> str:
        return self.folder.root.name

    def recall(self, key: str) -> None:
        """Take the outcome from an earlier run of the sweep, if nothing has changed since. Failures are tried again."""
        self.key = key
        if stored := finished(self.folder.outcome, key):
            self.outcome = Outcome.model_validate(stored)

    def conclude(self, outcome: Outcome) -> None:
        self.outcome = outcome
        if outcome.status != "failed":
            commit(self.folder.outcome, "trial", self.key, outcome.model_dump())


def swept_keys(job: Job) -> list[str]:
    return list(dict.fromkeys([*(key for case in job.sweep.cases.values() for key in flatten(case)), *job.sweep.space]))


def check_overrides(job: Job, overrides: Iterable[str]) -> None:
    """A trial's own value would silently win."""
    for key in (override.partition("=")[0].strip() for override in overrides):
        if key in job.sweep.space:
            raise BqError(f"the sweep varies {key}; set sweep.space.{key}=[...] instead")
        if cases := [name for name, case in job.sweep.cases.items() if key in flatten(case)]:
            raise BqError(
                f"the sweep's cases set {key}; set {', '.join(f'sweep.cases.{n}.{key}' for n in cases)} instead"
            )


def expand(job: Job) -> list[Trial]:
    """The same trials in the same order every time, which is what lets a sweep resume."""
    if not (job.sweep.space or job.sweep.cases):
        raise BqError("the job has nothing to sweep; add a key such as `sweep.space.finetune.epochs=[1,3]`")
    # Random search draws the other keys, and tries each draw with every seed.
    space, seeds = {k: v for k, v in job.sweep.space.items() if k != "seed"}, job.sweep.space.get("seed", [job.seed])
    if isinstance(seeds, Range):
        raise BqError("sweep.space.seed must be a list")
    cases = job.sweep.cases or {"": {}}
    draws = _draws(space, job.sweep.samples, job.seed, MAX_TRIALS // (len(cases) * len(seeds)))
    trials = [
        _trial(job, _label(name, draw), flatten(case) | draw | ({"seed": seed} if "seed" in job.sweep.space else {}))
        for (name, case), draw, seed in product(cases.items(), draws, seeds)
    ]
    if not any(trial.job for trial in trials):
        raise BqError(f"sweep: {trials[0].outcome and trials[0].outcome.error}")
    return list({trial.name: trial for trial in trials}.values())


def _draws(space: dict[str, list[Any] | Range], samples: int | None, seed: int, room: int) -> list[dict[str, Any]]:
    lists = [values for values in space.values() if isinstance(values, list)]
    if not samples and len(lists) < len(space):
        raise BqError("sweep.space has a range, which needs a random search: set sweep.samples")
    if (samples or math.prod(map(len, lists))) > room:
        raise BqError(f"the sweep has over {MAX_TRIALS:,} trials, which is the limit; set or lower sweep.samples")
    if not samples:
        return [dict(zip(space, values, strict=True)) for values in product(*lists)]
    # One draw after another, so that raising `samples` keeps the earlier trials. A draw that repeats does not count.
    rng, draws = np.random.default_rng(seed), {}
    for _ in range(100 * samples):
        draw = {key: _draw(values, rng) for key, values in space.items()}
        draws[json.dumps(draw)] = draw
        if len(draws) == samples:
            break
    return list(draws.values())


def _draw(values: list[Any] | Range, rng: np.random.Generator) -> Any:
    if isinstance(values, list):
        return values[rng.integers(len(values))]
    low, high = values.low, values.high
    if isinstance(low, int) and isinstance(high, int) and not values.log:
        return int(rng.integers(low, high, endpoint=True))
    drawn = math.exp(rng.uniform(math.log(low), math.log(high))) if values.log else rng.uniform(low, high)
    rounded = round(drawn) if isinstance(low, int) and isinstance(high, int) else float(f"{drawn:.3g}")
    return min(max(rounded, low), high)


def _label(case: str, draw: dict[str, Any]) -> str:
    ends = Counter(key.rpartition(".")[2] for key in draw)
    names = {key: end if ends[end := key.rpartition(".")[2]] == 1 else key for key in draw}
    texts = {key: ",".join(map(str, value)) if isinstance(value, list) else value for key, value in draw.items()}
    return " ".join(filter(None, [case, *(f"{names[key]}={text}" for key, text in texts.items())]))


def _trial(job: Job, label: str, settings: dict[str, Any]) -> Trial:
    # The name follows from the trial's whole job, but for the keys that change no result.
    identity = fingerprint(job.model_dump(exclude={"name", "storage", "sweep", "scale"}), settings)[:6]
    seed = f" seed={settings['seed']}" if "seed" in settings else ""
    words = re.sub(r"[^\w.+]+", "-", (label + seed).replace("=", "-"), flags=re.ASCII).strip("-.+")[:80]
    folder = RunFolder.at(job.storage, job.name).trial(f"{words or 'trial'}-{identity}")
    place = {"name": folder.root.name, "storage": str(folder.root.parent), "sweep": {}}
    try:
        return Trial(label or job.name, settings, folder, with_values(job, settings | place))
    except BqError as error:
        return Trial(label or job.name, settings, folder, None, Outcome(status="failed", error=str(error)))
