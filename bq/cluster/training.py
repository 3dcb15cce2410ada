"""Run training tasks as concurrent Ray Train runs, each of whose workers wraps the ordinary loop."""

import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import ray.train
import torch
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.util.queue import Queue

from bq.cluster.curve import Curve, Sampled
from bq.cluster.resources import Placement
from bq.errors import BqError
from bq.model.hardware import Hardware
from bq.train.loop import Trainer
from bq.train.progress import Progress, ProgressBars
from bq.train.task import Task


class WorkersJoinThemselves(TorchConfig):
    """Ray's rendezvous is torch's TCP store, which listens on every interface and asks DNS for its peers' names."""

    @property
    def backend_cls(self) -> type[Backend]:
        return Backend


def train(
    tasks: Sequence[Task],
    placement: Placement,
    logs: Path,
    curve: Curve | None,
    monitor: Callable[[Progress | Sampled], None],
) -> None:
    """A run that fails does not stop the others, whose checkpoints a rerun then reuses."""
    os.environ.setdefault("RAY_TRAIN_ENABLE_STATE_TRACKING", "1")  # or Ray's dashboard does not list the runs
    logs.mkdir(parents=True, exist_ok=True)
    queue = Queue(actor_options={"num_cpus": 0})
    with ThreadPoolExecutor(placement.concurrent) as pool, ProgressBars() as bars:
        try:
            runs = [pool.submit(_fit, task, placement, queue, logs, curve) for task in tasks]
            pending = True
            while pending:
                pending = bool(wait(runs, timeout=0.25).not_done)
                for news in queue.get_nowait_batch(queue.size()):
                    if isinstance(news, Progress):
                        bars.show(news)
                    monitor(news)
        finally:
            # After Ctrl-C or an error in `monitor`, this ends the runs too: each fails at its next report.
            pool.shutdown(wait=False, cancel_futures=True)
            queue.shutdown(force=True)
    for run in runs:
        run.result()


def _fit(task: Task, placement: Placement, queue: Queue, logs: Path, curve: Curve | None) -> None:
    scaling = ray.train.ScalingConfig(
        num_workers=placement.workers,
        use_gpu=bool(placement.gpus),
        resources_per_worker={"CPU": placement.cpus} | ({"GPU": placement.gpus} if placement.gpus else {}),
    )
    # The loop resumes from its own checkpoints. Ray Train would resume any run whose folder it has seen before.
    with tempfile.TemporaryDirectory(dir=logs, prefix=".train-", ignore_cleanup_errors=True) as state:
        trainer = TorchTrainer(
            _work,
            train_loop_config={
                "task": task,
                "threads": placement.threads,
                "queue": queue,
                "state": Path(state),
                "curve": curve,
            },
            torch_config=WorkersJoinThemselves(),
            scaling_config=scaling,
            run_config=ray.train.RunConfig(name=f"{task.job.name}-{task.name}", storage_path=state),
        )
        try:
            trainer.fit()
        except ray.train.TrainingFailedError as error:
            cause = next(iter(getattr(error, "worker_failures", {}).values()), error)
            raise _explained(task, cause, logs) from error


def _explained(task: Task, cause: BaseException, logs: Path) -> BqError:
    if isinstance(cause, BqError):
        return cause
    reason = " ".join(str(cause).split())[:500]
    return BqError(f"{task.name} failed with {type(cause).__name__}: {reason} (logs: {logs}; a rerun resumes)")


def _work(config: dict[str, Any]) -> None:
    task, curve = config["task"], config["curve"]
    torch.set_num_threads(config["threads"])
    context, hardware = ray.train.get_context(), Hardware.choose(task.job.scale.precision, get_device())
    rank, ranks = context.get_world_rank(), context.get_world_size()
    store = torch.distributed.FileStore(str(config["state"] / "rendezvous"), ranks)  # type: ignore[attr-defined]
    backend = "nccl" if hardware.device.type == "cuda" else "gloo"
    torch.distributed.init_process_group(backend, store=store, rank=rank, world_size=ranks)
    trainer = Trainer(task, hardware)

    def report(progress: Progress) -> None:
        if rank == 0:
            config["queue"].put(progress)
            if (
                curve
                and progress.step in task.scored_steps
                and (sampled := curve.contribute(task, progress.step, hardware))
            ):
                config["queue"].put(sampled)
        if progress.validation:
            ray.train.report(dict(progress.validation))

    trainer.run(report)
    torch.distributed.destroy_process_group()
