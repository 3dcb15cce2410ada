"""A job's stages, in order. Each is skipped if the run folder already holds its result."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

from bq.config import Job, changes, load_job
from bq.console import say
from bq.data.selection import Selection, select
from bq.storage import RunFolder, fingerprint, write_text

Stage = Literal["prepare", "pretrain", "finetune", "report"]


def run(
    job: str | Path | Mapping[str, Any] | Job, overrides: Iterable[str] = (), until: Stage = "report"
) -> dict[str, Any]:
    """Run a job, and return its report. If it stops at an earlier stage, return the prepared data's figures."""
    job = load_job(job, overrides)
    folder = RunFolder.at(job.storage, job.name)
    selection = select(job.data)
    selection.require_splits()
    return _run_stages(job, folder, selection, until)


def _run_stages(job: Job, folder: RunFolder, selection: Selection, until: Stage) -> dict[str, Any]:
    # Imported here, so that a mistake in the job or the corpus is reported before torch and Ray have loaded.
    from bq.cluster.context import Context
    from bq.cluster.evaluation import evaluate
    from bq.cluster.models import Models
    from bq.cluster.prepare import prepare
    from bq.data.tagger import find_tagger
    from bq.model.start import Start, named_vocabulary

    vocabulary = named_vocabulary(job)
    tagger = find_tagger(job.data.tagger)
    with ExitStack() as cleanup:
        systems = [system for merges in job.systems().values() for system in merges]
        cleanup.enter_context(folder.claim(fingerprint(job.model_dump()), {"systems": systems}))
        _save_job(job, folder.root / "job.yaml")
        context = Context(job, folder, cleanup)
        start = None if until == "prepare" else Start.of(job.model)
        data = prepare(context, selection, vocabulary, tagger)
        if start is None:
            return data
        models = Models(context, data)
        start = models.pretrain(start)
        if until == "pretrain":
            return data
        trained = models.finetune(start)
        return data if until == "finetune" else evaluate(context, data, trained)


def _save_job(job: Job, path: Path) -> None:
    if path.is_file() and (changed := changes(path, job)):
        say(f"the job has changed ({'; '.join(changed)}); stages that this does not affect are reused")
    write_text(path, job.to_yaml())
