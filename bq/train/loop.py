"""The training loop, for every objective, engine and number of workers. It runs with or without Ray."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch
import torch.distributed as distributed
from torch import Tensor

from bq.data.batches import BatchPlan
from bq.data.examples import Example
from bq.data.shards import Examples
from bq.data.vocabulary import Vocabulary
from bq.errors import BqError
from bq.model.hardware import Hardware
from bq.model.transformer import compile_blocks
from bq.model.weights import build
from bq.train.checkpoints import WEIGHTS, Validation
from bq.train.engine import MOMENTS, CpuEngine, Engine, TorchEngine, adamw, gather
from bq.train.graphed import GraphedEngine
from bq.train.placeholders import fit_placeholders
from bq.train.progress import Progress
from bq.train.task import Task

MICRO_BATCH_TOKENS = {"cpu": 4096, "cuda": 12288}
REPORT_EVERY = {"cpu": 1, "cuda": 20}  # reading the loss makes the host wait for a GPU
PLACEHOLDER_STEPS = 16  # whose rows a view's placeholders are fitted on
COMPILE_FROM_STEPS = 500  # fewer steps do not repay the compilation


class Trainer:
    """Set up from the task's latest checkpoint, or else from its starting weights."""

    def __init__(self, task: Task, hardware: Hardware) -> None:
        self.task, self.hardware, job = task, hardware, task.job
        self.rank, ranks = (
            (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)
        )
        self.examples = Examples(task.data, "train")
        self.held_out = Examples(task.data, "validation", task.config.validation_rows)[:]
        micro_batch_tokens = job.scale.micro_batch_tokens or MICRO_BATCH_TOKENS[hardware.device.type]
        vocabulary = Vocabulary.load(task.data)
        self.objectives = task.objectives(vocabulary)
        objectives = list(self.objectives.values())
        self.plan = BatchPlan(
            objectives,
            task.schedule.batch_size,
            task.seed,
            micro_batch_tokens,
            self.rank,
            ranks,
            job.scale.gradient_accumulation,
        )
        self.state = task.checkpoints.latest()
        self._saved_step, self._saved_at = self.step, time.monotonic()
        weights = task.checkpoints.read(self.step) if self.step else task.start.weights(task.architecture, job.seed)
        self.model = build(task.architecture, weights).to(hardware.device)
        self.model.recompute = job.scale.activation_checkpointing
        if task.start.kind == "plain" and not self.step:
            alone = replace(self.plan, rank=0, ranks=1)  # so that every rank finds the same rows
            steps = (alone.training_step(self.examples, step) for step in range(PLACEHOLDER_STEPS))
            fit_placeholders(self.model, (b for step in steps for b in step.batches), vocabulary.placeholders, hardware)
        self.engine = self._engine(ranks)
        if self.step:
            self._restore_optimizer()

    @property
    def step(self) -> int:
        return self.state.step

    def run(self, report: Callable[[Progress], bool | None] = lambda progress: None) -> None:
        """Train to the schedule's end, or save and return once `report` returns true on any rank."""
        self.validate(self.held_out[:2])  # whatever would fail in validation fails now
        steps, first_step, first_time = self.task.schedule.steps, self.step, time.monotonic()
        self._saved_at, stop = first_time, False
        while self.step < steps and not stop:
            losses, speed = self.take_steps()
            self.state.losses += losses.sum(1).tolist()
            validation = self._validate_and_save() if self._validation_is_due() else None
            seconds = time.monotonic() - first_time
            left = seconds * (steps - self.step) / (self.step - first_step)
            stop = bool(report(self._progress(losses, speed, seconds, left, validation)))
            overdue = time.monotonic() - self._saved_at >= 60 * self.task.job.scale.checkpoint_minutes
            stop, overdue = self._on_any_rank(stop, overdue)
            if (stop or overdue) and self._saved_step < self.step:
                self._save()

    @torch.no_grad()
    def validate(self, examples: Sequence[Example]) -> float:
        self.model.eval()
        # Too little work to repay compiling the blocks a second time. The switch itself loads the compiler.
        with torch.compiler.set_stance("force_eager") if self.hardware.flash else nullcontext():
            losses = [self.engine.loss(batch) for batch in self.plan.validation_batches(examples)]
        self.model.train()
        return float(self._over_ranks(losses).sum())

    def _progress(
        self, losses: Tensor, speed: float, seconds: float, left: float, validation: Validation | None
    ) -> Progress:
        task, step = self.task, self.step
        # Each objective has an equal share of the loss.
        own = dict(zip(self.objectives, (losses.mean(0) * len(self.objectives)).tolist(), strict=True))
        rate, norm = task.schedule.rate(step - 1, cross=False), float(self.engine.gradient_norm)
        return Progress(
            task.name, str(self.hardware), step, task.schedule.steps, own, rate, norm, speed, seconds, left, validation
        )

    def _engine(self, ranks: int) -> Engine:
        task, scale = self.task, self.task.job.scale
        stage = scale.stage(ranks)
        # ZeRO-3 gathers parameters in hooks, which break the compiled graphs.
        if self.hardware.compiles and stage < 3 and task.schedule.steps - self.step >= COMPILE_FROM_STEPS:
            compile_blocks(self.model)
        optimizer = adamw(self.model, task.config.weight_decay)
        if stage == 0 and ranks == 1:
            flash = self.hardware.flash and task.encoder.width // task.encoder.heads % 8 == 0
            # Recomputing restores the random generator's state, which a CUDA graph cannot record.
            eager = CpuEngine if self.hardware.device.type == "cpu" else TorchEngine
            return (GraphedEngine if flash and not self.model.recompute else eager)(
                self.model, optimizer, self.hardware
            )
        from bq.train.zero import ZeroEngine  # DeepSpeed takes seconds to import

        return ZeroEngine(self.model, optimizer, self.hardware, stage, scale.offload_optimizer)

    def _restore_optimizer(self) -> None:
        # Optimizers create their state in their first step. One at a learning rate of zero changes no weight.
        optimizer = self.engine.optimizer
        for group in optimizer.param_groups:
            group["lr"] = 0.0
        self.engine.step(self.plan.training_step(self.examples, 0).batches)
        for moment in MOMENTS:
            saved = self.task.checkpoints.read(self.step, moment)
            for name, parameter in self.model.named_parameters():
                self.engine.write_moment(parameter, moment, saved[name])
        for state in optimizer.state.values():
            state["step"].fill_(self.step)

    def take_steps(self) -> tuple[Tensor, float]:
        """Step until a report or a validation is due. Returns [steps, objectives] losses, and the tokens a second."""
        started, tokens = time.perf_counter(), 0
        losses: list[Tensor] = []
        while True:
            batches, count = self.plan.training_step(self.examples, self.step)
            for group in self.engine.optimizer.param_groups:
                group["lr"] = self.task.schedule.rate(self.step, group["cross"])
            # Dropout follows from the step too, so a resumed run equals an unbroken one.
            torch.manual_seed(np.random.SeedSequence([self.task.seed, self.step, self.rank]).generate_state(1)[0])
            losses.append(self.engine.step(batches))
            tokens += count
            self.state.step += 1
            if len(losses) == REPORT_EVERY[self.hardware.device.type] or self._validation_is_due():
                return self._over_ranks(losses), tokens / (time.perf_counter() - started)

    def _validation_is_due(self) -> bool:
        periods = self.plan.steps_per_epoch(self.examples), self.task.config.validate_every, self.task.schedule.steps
        return self.step in self.task.scored_steps or any(self.step % period == 0 for period in periods)

    def _validate_and_save(self) -> Validation:
        validation = Validation(
            step=self.step,
            epoch=round(self.step / self.plan.steps_per_epoch(self.examples), 3),
            train_loss=fmean(self.state.losses),
            validation_loss=self.validate(self.held_out),
            seconds=round(self.state.seconds + time.monotonic() - self._saved_at, 1),
        )
        self.state.history.append(validation)
        self.state.losses.clear()
        self._save()
        return validation

    def _save(self) -> None:
        writes, began = self.rank == 0, time.monotonic()
        self.state.seconds += began - self._saved_at
        tensors = ((moment or WEIGHTS, gather(self.engine, self.model, moment, writes)) for moment in (None, *MOMENTS))
        if writes:
            self.task.checkpoints.save(self.state, tensors)
        else:
            list(tensors)  # gathering needs every rank
        self._saved_step, self._saved_at = self.step, time.monotonic()
        self.state.seconds += self._saved_at - began

    def _on_any_rank(self, *flags: bool) -> list[bool]:
        if self.plan.ranks == 1:
            return list(flags)
        votes = torch.tensor(flags, dtype=torch.int32, device=self.hardware.device)
        distributed.all_reduce(votes)
        return votes.bool().tolist()

    def _over_ranks(self, losses: list[Tensor]) -> Tensor:
        summed = torch.stack(losses)
        if self.plan.ranks > 1:
            distributed.all_reduce(summed)
        values = summed.cpu().double()
        if not values.isfinite().all():
            kept = f"the checkpoint of step {self._saved_step} is kept" if self._saved_step else "nothing was saved"
            raise BqError(
                f"{self.task.name}: the loss is not finite at step {self.step}; {kept}. Lower the learning rate"
            )
        return values
