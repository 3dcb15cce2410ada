"""Run training tasks as concurrent Ray Train runs, which restart when a worker is lost and save when stopped."""

import os
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from multiprocessing.pool import AsyncResult, ThreadPool
from pathlib import Path

import ray.train
from ray.exceptions import RayError
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2.api.config import FailureConfig, RunConfig

from bq.cluster.channel import Channel
from bq.cluster.curve import Curve, Sampled
from bq.cluster.nodes import announce_wait, beside_driver
from bq.cluster.resources import Placement
from bq.cluster.worker import Assignment, WorkersJoinThemselves
from bq.console import say
from bq.errors import BqError
from bq.storage import Location
from bq.train.memory import KEEP_FREED_MEMORY
from bq.train.progress import Progress, ProgressBars
from bq.train.task import Task

RESTARTS = 3  # in a row, without a new checkpoint between them


class Training:
    """A run that fails does not stop the others, whose checkpoints a rerun then reuses."""

    def __init__(self, place: Callable[[], Placement], curve: Curve | None, logs: Location) -> None:
        """`place` is asked again after a loss, since the cluster may have shrunk."""
        self.place, self.curve, self.logs = place, curve, logs
        self.channel = Channel(beside_driver())
        self._stopping = False

    def run(self, tasks: Sequence[Task], monitor: Callable[[Progress | Sampled], None]) -> None:
        os.environ.setdefault("RAY_TRAIN_ENABLE_STATE_TRACKING", "1")  # or Ray's dashboard does not list the runs
        placement = self.place()
        announce_wait(placement)
        # This pool's threads, unlike an executor's, do not keep the process alive after a second Ctrl-C.
        with closing(self.channel), ThreadPool(placement.concurrent) as pool, ProgressBars() as bars:
            runs = {task.name: pool.apply_async(self._finish, (task, placement)) for task in tasks}
            try:
                pending = True
                while pending:
                    time.sleep(0.25)
                    pending = not all(run.ready() for run in runs.values())
                    self._deliver(bars, monitor)
            except BaseException:  # Ctrl-C, SIGTERM, or the end of a sweep's trial
                with suppress(RayError):
                    self._stop(runs, bars, monitor)
                raise
        for run in runs.values():
            run.get()

    def _deliver(self, bars: ProgressBars, monitor: Callable[[Progress | Sampled], None]) -> None:
        for news in self.channel.take(self._stopping):
            if isinstance(news, str):
                say(news)
                continue
            if isinstance(news, Progress):
                bars.show(news)
            monitor(news)

    def _stop(
        self, runs: dict[str, AsyncResult[None]], bars: ProgressBars, monitor: Callable[[Progress | Sampled], None]
    ) -> None:
        """A run that still waits for nodes ends at Ray Train's next time-out, within a minute."""
        say(f"{', '.join(runs)}: saving a checkpoint before stopping; Ctrl-C stops at once")
        self._stopping = pending = True
        while pending:
            time.sleep(0.25)
            pending = not all(run.ready() for run in runs.values())
            with suppress(Exception):  # `monitor` may raise again what began the stop
                self._deliver(bars, monitor)

    def _finish(self, task: Task, placement: Placement) -> None:
        failures, step = 0, task.checkpoints.latest().step
        while not self._stopping:
            if step:
                say(f"{task.name}: resuming from step {step:,}")
            # A node can count as alive for a while after its loss, and a plan that needs it would wait for ever.
            while (
                isinstance(cause := self._fit(task, placement), WorkerGroupStartupTimeoutError) and not self._stopping
            ):
                placement = self.place()
                say(f"{task.name}: still waiting for {placement.workers} worker(s)")
            if not cause or self._stopping:
                return
            if isinstance(cause, BqError):
                raise cause
            before, step = step, task.checkpoints.latest().step
            failures = 1 if step > before else failures + 1
            reason = f"{type(cause).__name__}: {' '.join(str(cause).split())}"
            if failures > RESTARTS:
                raise BqError(f"{task.name} failed with {reason[:500]} (logs: {self.logs}; a rerun resumes)") from cause
            say(f"{task.name}: restarting after {reason[:160]}")
            placement = self.place()

    def _fit(self, task: Task, placement: Placement) -> BaseException | None:
        """The cause of the failure, if there is one."""
        scaling = ray.train.ScalingConfig(
            num_workers=placement.workers,
            use_gpu=bool(placement.gpus),
            resources_per_worker={"CPU": placement.cpus} | ({"GPU": placement.gpus} if placement.gpus else {}),
        )
        # The loop resumes from its own checkpoints. Ray Train would resume any run whose folder it has seen before.
        with tempfile.TemporaryDirectory(prefix="bq-train-", ignore_cleanup_errors=True) as state:
            rendezvous = Path(state) / "rendezvous" if placement.one_node else None
            trainer = TorchTrainer(
                lambda config: config["assignment"].work(),
                train_loop_config={
                    "assignment": Assignment(task, self.curve, self.channel, placement.threads, rendezvous)
                },
                torch_config=WorkersJoinThemselves() if rendezvous else TorchConfig(),
                scaling_config=scaling,
                run_config=RunConfig(  # type: ignore[arg-type]  # mypy sees Ray Train's first version
                    name=f"{task.job.name}-{task.name}",
                    storage_path=state,
                    worker_runtime_env=None if placement.gpus else {"env_vars": KEEP_FREED_MEMORY},
                    failure_config=FailureConfig(max_preemption_failures=0, controller_failure_limit=0),
                ),
            )
            try:
                trainer.fit()
            except (ray.train.TrainingFailedError, RayError) as error:
                causes = list(getattr(error, "worker_failures", {}).values()) or [
                    getattr(error, "controller_failure", error)
                ]
                return next((cause for cause in causes if isinstance(cause, BqError)), causes[0])
        return None
