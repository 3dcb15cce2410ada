"""Train, compare and serve abstractive summarizers on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bq.errors import BqError

if TYPE_CHECKING:
    from bq.cluster.pipeline import run
    from bq.cluster.sweep import run_sweep
    from bq.config import Job, load_job
    from bq.decode.summarizer import Summarizer
    from bq.decode.summary import Summary
    from bq.evaluate.rouge import score

__all__ = ["BqError", "Job", "Summarizer", "Summary", "load_job", "run", "run_sweep", "score"]

# Imported on first use, so that `import bq` loads neither torch nor Ray.
_MODULES = {
    "Job": "bq.config",
    "load_job": "bq.config",
    "run": "bq.cluster.pipeline",
    "run_sweep": "bq.cluster.sweep",
    "score": "bq.evaluate.rouge",
    "Summarizer": "bq.decode.summarizer",
    "Summary": "bq.decode.summary",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'bq' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
