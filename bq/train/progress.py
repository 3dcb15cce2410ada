"""Show training as it goes: bars on a terminal, and a line now and then in a log."""

import time
from statistics import fmean
from types import TracebackType
from typing import NamedTuple, Self

from rich import progress as rich

from bq.console import SECONDS_BETWEEN_LINES, duration, err, say
from bq.train.checkpoints import Validation


class Progress(NamedTuple):
    name: str
    hardware: str
    step: int
    steps: int
    losses: dict[str, float]  # for each objective
    learning_rate: float
    gradient_norm: float
    tokens_per_second: float
    seconds: float  # since this worker began its steps
    seconds_left: float
    validation: Validation | None  # set when this step was validated and saved


class ProgressBars:
    def __init__(self) -> None:
        self._bars = rich.Progress(
            rich.TextColumn("{task.description}"),
            rich.BarColumn(),
            rich.MofNCompleteColumn(),
            rich.TextColumn("{task.fields[status]}"),
            console=err,
            disable=not err.is_terminal,
            refresh_per_second=4,
        )
        self._tasks: dict[str, rich.TaskID] = {}
        self._last_line: dict[str, float] = {}

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if err.is_terminal:
            self._bars.stop()

    def show(self, progress: Progress) -> None:
        name, now = progress.name, time.monotonic()
        if name not in self._tasks:
            say(f"{name}: {progress.hardware}")
            self._tasks[name] = self._bars.add_task(name, total=progress.steps, status="")
            self._last_line[name] = now
        left = duration(progress.seconds_left)
        status = f"loss {fmean(progress.losses.values()):.3f}  {progress.tokens_per_second:,.0f} tokens/s  {left} left"
        self._bars.update(self._tasks[name], completed=progress.step, status=status)
        position = f"{name}: step {progress.step:,}/{progress.steps:,}"
        if validation := progress.validation:
            say(f"{position}  epoch {validation['epoch']:g}  validation loss {validation['validation_loss']:.3f}")
        elif not err.is_terminal and now - self._last_line[name] >= SECONDS_BETWEEN_LINES:
            say(f"{position}  {status}")
            self._last_line[name] = now
