"""Run a sweep's trials under Ray Tune."""

import io
import tempfile
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from queue import SimpleQueue
from types import SimpleNamespace
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from bq.cluster import gauges
from bq.cluster.context import Context
from bq.cluster.evaluation import validate
from bq.cluster.models import Models
from bq.cluster.prepare import Prepared
from bq.config import QUARTERS, Job
from bq.console import say
from bq.errors import BqError
from bq.model.start import Start
from bq.sweep.trials import Outcome, Trial


@dataclass(frozen=True)
class Work:
    """What a trial's process needs. Its data is prepared already, since Ray Data would compete with training."""

    context: Context
    prepared: Prepared
    start: Start


class StoppedError(Exception):
    pass


class TrialRunner(tune.Trainable):
    """Drives one trial's Ray Train runs from a thread. Each of Tune's steps waits for that thread's next news."""

    def setup(self, config: dict[str, Any], work: Mapping[str, Work], metric: str) -> None:  # type: ignore[override]
        self._news: SimpleQueue[dict[str, Any]] = SimpleQueue()
        self._stop, self._metric = threading.Event(), metric
        self._thread = threading.Thread(target=self._run, args=(work[config["trial"]],), daemon=True)
        self._thread.start()

    def step(self) -> dict[str, Any]:
        return self._news.get()

    def cleanup(self) -> None:
        """A Train run whose driver is killed keeps its workers' resources, so it is given time to end by itself."""
        self._stop.set()
        self._thread.join()

    def __repr__(self) -> str:
        return self.trial_name  # its name in Ray's dashboard

    def _run(self, work: Work) -> None:
        first = work.context.job.system_names()[0]
        judged = "plain" if first == "dadu" else first  # most of dadu's training is that of its start

        def on_progress() -> None:
            if self._stop.is_set():
                raise StoppedError

        def on_score(system: str, point: Mapping[str, float]) -> None:
            if system == judged:
                self._news.put({"quarter": point["quarter"], "score": point[self._metric]})

        try:
            context = replace(work.context, on_progress=on_progress, on_score=on_score)
            models = Models(context, work.prepared)
            outcome = validate(context, models.finetune(models.pretrain(work.start)), self._metric)
        except Exception as error:
            message = str(error) if isinstance(error, BqError) else f"{type(error).__name__}: {error}"
            outcome = Outcome(status="failed", error=" ".join(message.split())[:500])
        self._news.put({"done": True, "outcome": outcome.model_dump_json(), "score": None})  # ASHA demands the key


class Recorder(tune.Callback):
    """Stores each outcome as it comes, and tells the terminal and Prometheus."""

    def __init__(self, job: Job, trials: Sequence[Trial]) -> None:
        self.job, self.trials = job, {trial.name: trial for trial in trials}
        self.curves: dict[str, dict[int, float]] = {}

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.curves[str(trial.config["trial"])] = {}
        say(f"{trial.config['trial']}: started")
        self._count()

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any) -> None:
        if "quarter" in result:
            name = trial.config["trial"]
            self.curves[name][result["quarter"]] = result["score"]
            gauges.record("sweep_trial_score", result["score"], sweep=self.job.name, trial=name)

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        stored = trial.last_result.get("outcome")
        self._conclude(trial, Outcome.model_validate_json(stored) if stored else Outcome(status="stopped"))

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        cause = " ".join(str(trial.get_error()).split())[-300:]
        self._conclude(trial, Outcome(status="failed", error=f"its process died: {cause}"))

    def _conclude(self, running: Any, outcome: Outcome) -> None:
        trial, metric = self.trials[running.config["trial"]], self.job.sweep.metric
        outcome.curve = self.curves.pop(trial.name, {})
        trial.conclude(outcome)
        if outcome.status == "finished":
            score = next(iter(outcome.scores.values()))[metric]
            gauges.record("sweep_trial_score", score, sweep=self.job.name, trial=trial.name)
            say(f"{trial.name}: finished, validation {metric} {score:.2f}")
        else:
            say(f"{trial.name}: {outcome.status}" + (f": {outcome.error}" if outcome.error else " by ASHA"))
        self._count()

    def _count(self) -> None:
        counts = Counter(
            trial.outcome.status if trial.outcome else "running" if name in self.curves else "waiting"
            for name, trial in self.trials.items()
        )
        for status in ("waiting", "running", "finished", "stopped", "failed"):
            gauges.record("sweep_trials", counts[status], sweep=self.job.name, status=status)


def run_trials(job: Job, trials: Sequence[Trial], work: Mapping[str, Work], concurrent: int) -> None:
    """Give an outcome to each trial that has `work`. Tune's own state is thrown away: the outcomes are the record."""
    # No CPU for a trial's driver, which only waits. Drivers that held them all would leave none to train.
    # It stays on this node, so that it outlives the loss of a worker's.
    bundle = {"CPU": 0, f"node:{ray.util.get_node_ip_address()}": 0.001}
    runner = tune.with_resources(TrialRunner, tune.PlacementGroupFactory([bundle]))
    runner = tune.with_parameters(runner, work=work, metric=job.sweep.metric)
    runner.__qualname__ = TrialRunner.__name__  # its class in Ray's dashboard
    with (
        tempfile.TemporaryDirectory(prefix="bq-tune-", ignore_cleanup_errors=True) as state,
        redirect_stdout(io.StringIO()),
    ):  # Tune's banner
        tune.Tuner(
            runner,
            param_space={"trial": tune.grid_search(list(work))},
            tune_config=tune.TuneConfig(
                scheduler=_asha(trials) if job.sweep.asha else None,
                max_concurrent_trials=concurrent,
                trial_name_creator=lambda trial: trial.config["trial"],
                trial_dirname_creator=lambda trial: trial.config["trial"],
            ),
            run_config=tune.RunConfig(
                name=job.name,
                storage_path=state,
                verbose=0,
                callbacks=[Recorder(job, trials)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


def _asha(trials: Sequence[Trial]) -> ASHAScheduler:
    """The worse half stops after one quarter of its fine-tuning, and again after two."""
    scheduler: Any = ASHAScheduler("quarter", "score", "max", QUARTERS - 1, 1, 2, stop_last_trials=False)
    for trial in trials:  # a resumed sweep's new trials compete with the earlier ones
        earlier = SimpleNamespace(trial_id=trial.name)
        scheduler.on_trial_add(None, earlier)
        for quarter, score in sorted(trial.outcome.curve.items() if trial.outcome else ()):
            scheduler.on_trial_result(None, earlier, {"quarter": quarter, "score": score})
    return scheduler
