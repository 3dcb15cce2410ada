"""One training run, described completely and without weights, and the defaults that follow from the data."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Self

from bq.config import FinetuneConfig, Job, Method, PretrainConfig, TrainingConfig
from bq.data import objectives
from bq.data.vocabulary import Vocabulary
from bq.model.start import Start
from bq.model.transformer import Architecture
from bq.storage import Location, Manifest
from bq.train.checkpoints import Checkpoints

TOKENS_PER_STEP = 8192
PRETRAINED_RATE, FRESH_RATE = 5e-5, 3e-4
VIEW_STEPS, VIEW_RATE = 1 / 8, 1 / 2  # a `dadu` view's, as shares of those of the plain model that it continues


@dataclass(frozen=True)
class Schedule:
    batch_size: int
    steps: int
    warmup_steps: int
    learning_rate: float
    cross_attention_learning_rate: float

    @classmethod
    def of(cls, config: TrainingConfig, data: Manifest, scratch: bool) -> Self:
        rows = data["splits"]["train"]
        # About TOKENS_PER_STEP, unless that leaves a small corpus with under 50 steps an epoch.
        fitting = round(TOKENS_PER_STEP / data["tokens"]["train"]["source"]["mean"])
        batch_size = config.batch_size or max(1, min(fitting, 64, max(4, rows // 50)))
        steps = config.epochs * ceil(rows / batch_size)
        steps = min(steps, config.max_steps or steps)
        warmup_steps = min(300, steps // 10) if config.warmup_steps is None else config.warmup_steps
        rate = config.learning_rate or (FRESH_RATE if scratch else PRETRAINED_RATE)
        cross = config.cross_attention_learning_rate if isinstance(config, FinetuneConfig) else None
        return cls(batch_size, steps, warmup_steps, rate, cross or max(rate, FRESH_RATE))

    def of_view(self, steps: int | None) -> Self:
        steps = steps or ceil(VIEW_STEPS * self.steps)
        rates = VIEW_RATE * self.learning_rate, VIEW_RATE * self.cross_attention_learning_rate
        return type(self)(self.batch_size, steps, min(self.warmup_steps, steps // 10), *rates)

    def rate(self, step: int, cross: bool) -> float:
        """Linear warm-up, then linear decay. `step` counts from 0."""
        peak = self.cross_attention_learning_rate if cross else self.learning_rate
        if step < self.warmup_steps:
            return peak * (step + 1) / self.warmup_steps
        return peak * (self.steps - step) / (self.steps - self.warmup_steps)


@dataclass(frozen=True)
class Task:
    job: Job
    method: Method | None  # None: pretraining
    part: str
    encoder: Architecture
    start: Start
    schedule: Schedule
    data: Location
    checkpoints: Checkpoints
    scored_steps: tuple[int, ...] = ()  # these have a validation and a checkpoint too

    @property
    def name(self) -> str:
        return task_name(self.method, self.part)

    @property
    def seed(self) -> int:
        """Each `dadu` view takes the rows in an order of its own, since it sees only some of them."""
        view = objectives.parts("dadu").index(self.part) + 1 if self.method == "dadu" else 0
        return self.job.seed + 2**32 * view

    @property
    def config(self) -> PretrainConfig | FinetuneConfig:
        return self.job.finetune if self.method else self.job.pretrain

    @property
    def architecture(self) -> Architecture:
        return replace(self.encoder, decoder=self.method is not None)

    def objectives(self, vocabulary: Vocabulary) -> dict[str, objectives.Objective]:
        if self.method:
            prefix = self.start.conventions.prefix if self.start.conventions else ()
            return {"seq2seq": objectives.finetuning(self.method, self.part, vocabulary, prefix)}
        return objectives.pretraining(self.job.pretrain, vocabulary, self.encoder.positions)

    def is_finished(self) -> bool:
        return self.checkpoints.latest().step == self.schedule.steps


def task_name(method: Method | None, part: str) -> str:
    return f"{method or 'pretrain'}-{part}".removesuffix("-model")
