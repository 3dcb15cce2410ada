"""From prepared data to the run folder's models/: pretraining and fine-tuning."""

from contextlib import closing
from dataclasses import asdict, replace
from math import ceil
from typing import Any

from bq.cluster.context import Context
from bq.cluster.curve import Curve, quarter_steps
from bq.cluster.monitor import Monitor
from bq.cluster.policy import settled
from bq.cluster.prepare import Prepared
from bq.cluster.resources import Placement, place, worker_memory
from bq.cluster.training import Training
from bq.config import DecodeConfig, Merge, Method
from bq.console import say
from bq.data.objectives import parts
from bq.data.shards import read_documents
from bq.data.vocabulary import FILE as TOKENIZER
from bq.data.vocabulary import Vocabulary
from bq.model.saved import ModelCard, SavedModel
from bq.model.start import Start, encoder_architecture
from bq.storage import Location, file_digest, fingerprint, finished, read_manifest
from bq.train.checkpoints import Checkpoints, best_of
from bq.train.task import Schedule, Task, task_name

PRETRAINED = "pretrained"


class Models:
    def __init__(self, context: Context, prepared: Prepared) -> None:
        self.context, self.job, self.folder, self.prepared = context, context.job, context.folder, prepared
        self.vocabulary = Vocabulary.load(self.folder.data)
        self.encoder = encoder_architecture(self.job.model, self.vocabulary)

    def pretrain(self, start: Start) -> Start:
        if self.job.pretrain.objective == "none":
            return start
        if start.conventions:
            say(
                f"pretrain: skipped, since {self.job.model.init} has a decoder, and pretraining is for an encoder alone"
            )
            return start
        if not self.job.pretrains:
            say(
                f"pretrain: skipped, since {self.job.model.init} is pretrained; set pretrain.objective to go on with it"
            )
            return start
        saved = self._obtain(None, start, {PRETRAINED: DecodeConfig()})[PRETRAINED]
        return Start("pretrained", saved.card.fingerprint, saved.weights_file("model"))

    def finetune(self, start: Start) -> dict[str, SavedModel]:
        """`dadu` continues the plain model, so that is trained and stored even if the job does not compare it."""
        wanted, systems = self.job.systems(), {}
        if wanted.keys() & {"plain", "dadu"}:
            systems = self._finetune("plain", start, {"plain": None})
        if "dadu" in wanted:
            plain = systems["plain"]
            trained = Start("plain", plain.card.fingerprint, plain.weights_file("model"), start.conventions)
            systems |= self._finetune("dadu", trained, wanted["dadu"], name_penalty=plain.card.decode.name_penalty)
        if "dadu-thesis" in wanted:
            systems |= self._finetune("dadu-thesis", start, wanted["dadu-thesis"])
        return {name: systems[name] for name in self.job.system_names()}

    def _finetune(
        self, method: Method, start: Start, merges: dict[str, Merge | None], **settings: Any
    ) -> dict[str, SavedModel]:
        decode = {
            name: self._decoding().model_copy(update={"merge": merge, **settings}) for name, merge in merges.items()
        }
        return self._obtain(method, start, decode)

    def _decoding(self) -> DecodeConfig:
        """The job's settings, with lengths from the training summaries where it gives none."""
        lengths = self.prepared.finetuning.manifest["tokens"]["train"]["target"]  # they count the end token
        longest = min(ceil(1.25 * lengths["p99"]), self.encoder.positions)
        return DecodeConfig(min_tokens=lengths["p5"] - 1, max_tokens=longest).overridden(self.job.decode)

    def _obtain(self, method: Method | None, start: Start, systems: dict[str, DecodeConfig]) -> dict[str, SavedModel]:
        """The method's model folders, which differ in their decoding settings only."""
        tasks = [self.task(method, part, start) for part in parts(method or "plain")]
        system, decode = next(iter(systems.items()))
        card = ModelCard(
            fingerprint=fingerprint([task.checkpoints.fingerprint for task in tasks]),
            system=system,
            method=method,
            architecture=tasks[0].architecture,
            max_source_tokens=self.job.model.max_source_tokens,
            decode=decode,
            training={},
            conventions=start.conventions,
        )
        stored = next((folder for folder in self.folder.known_models() if finished(folder, card.fingerprint)), None)
        if stored:
            say(f"{method or 'pretrain'}: already done")
            saved = SavedModel.open(stored)
            card, weights = saved.card, {task.part: saved.weights_file(task.part) for task in tasks}
        else:
            with self.folder.family_lock(card.fingerprint):
                card = self._train(tasks, card)
            weights = {task.part: task.checkpoints.file(card.training[task.part]["best_step"]) for task in tasks}
        cards = (
            card.model_copy(update={"system": name, "decode": decode, "long_documents": {}, "name_penalty": {}})
            for name, decode in systems.items()
        )
        return {card.system: self._store(card, weights) for card in cards}

    def task(self, method: Method | None, part: str, start: Start) -> Task:
        config = self.job.finetune if method else self.job.pretrain
        folder, manifest = self.prepared.finetuning if method else self.prepared.pretraining
        schedule = Schedule.of(config, manifest, self.job.model.scratch)
        scored = quarter_steps(schedule.steps) if method else ()
        if method == "dadu":
            schedule = schedule.of_view(self.job.finetune.view_steps)
            scored = (schedule.steps,)  # scoring so short a run four times would take about as long as the run
        encoder = self.encoder if method else replace(self.encoder, share_weights=True)  # there is no decoder yet
        data = manifest["fingerprint"], file_digest(folder / TOKENIZER)
        settings = (
            config.model_dump(exclude={"methods", "data", "view_steps"}),
            asdict(schedule),
            asdict(encoder),
            self.job.seed,
        )
        key = fingerprint(data, start.fingerprint, method, part, settings)
        checkpoints = Checkpoints(self.folder.checkpoints(task_name(method, part), key), key)
        return Task(self.job, method, part, encoder, start, schedule, folder, checkpoints, scored)

    def _train(self, tasks: list[Task], card: ModelCard) -> ModelCard:
        """Finish the tasks, and return the card with their records."""
        rows, curve = self.job.evaluate.curve_rows, None
        if card.method and rows:
            folder = self.folder.checkpoints(f"{card.method}-rouge", card.fingerprint)
            curve = Curve(folder, card, read_documents(self.folder.data, "validation", rows))
        if left := [task for task in tasks if not task.is_finished()]:
            memory, schedule = worker_memory(card.architecture, self.job.scale), left[0].schedule

            def placement() -> Placement:
                return place(self.job.scale, self.context.cluster(), len(left), memory, schedule.batch_size)

            size = f"{schedule.steps:,} steps of {schedule.batch_size} documents"
            say(f"{card.method or 'pretrain'}: {size}; {placement()}")
            left = [replace(task, start=task.start.shared(self.folder)) for task in left]
            with closing(Monitor(self.context, tasks, curve)) as monitor:
                Training(placement, curve, self.folder.logs).run(left, monitor)
        training = {task.part: self._record(task) for task in tasks}
        return card.model_copy(update={"training": training, "curve": curve.finish() if curve else []})

    def _record(self, task: Task) -> dict[str, Any]:
        history = task.checkpoints.history()
        return {
            "schedule": asdict(task.schedule),
            "best_step": best_of(history)["step"],
            "seconds": history[-1]["seconds"],
            "history": history,
            "job": self.job.model_dump(),
        }

    def _store(self, card: ModelCard, weights: dict[str, Location]) -> SavedModel:
        saved = SavedModel(self.folder.model(card.system), card)
        if not finished(saved.folder, card.fingerprint):
            if read_manifest(saved.folder):
                say(f"{card.system}: the earlier model is kept in {self.folder.set_aside(card.system)}")
            saved.write(self.vocabulary, weights)
        saved = settled(self.context, saved)
        saved.write_card()
        return saved
