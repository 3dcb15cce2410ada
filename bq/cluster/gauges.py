"""Training and sweep metrics. Ray exports them to Prometheus, with `ray_` before their names."""

from functools import cache

from ray.util.metrics import Gauge

from bq.train.progress import Progress


@cache
def _gauge(name: str, labels: tuple[str, ...]) -> Gauge:
    return Gauge(f"bq_{name}", name.replace("_", " "), labels)


def record(name: str, value: float, **labels: str) -> None:
    _gauge(name, tuple(labels)).set(value, labels)


def record_progress(run: str, progress: Progress) -> None:
    labels = {"run": run, "model": progress.name}
    for objective, loss in progress.losses.items():
        record("train_loss", loss, objective=objective, **labels)
    for name in ("learning_rate", "gradient_norm", "tokens_per_second"):
        record(f"train_{name}", getattr(progress, name), **labels)
    record("train_share_done", progress.step / progress.steps, **labels)
    if progress.validation:
        record("validation_loss", progress.validation["validation_loss"], **labels)
