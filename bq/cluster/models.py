"""From prepared data to the run folder's models/: pretraining and fine-tuning."""

from dataclasses import asdict, replace
from math import ceil
from typing import Any

from bq.cluster.context import Context
from bq.cluster.resources import place, worker_memory
from bq.cluster.training import train
from bq.config import DecodeConfig, Method
from bq.console import say
from bq.data.objectives import parts
from bq.data.vocabulary import FILE as TOKENIZER
from bq.data.vocabulary import Vocabulary
from bq.model.saved import ModelCard, SavedModel
from bq.model.start import Start, encoder_architecture
from bq.storage import Manifest, file_digest, fingerprint, finished, read_manifest
from bq.train.checkpoints import Checkpoints, best_of
from bq.train.task import Schedule, Task, task_name

PRETRAINED = "pretrained"


class Models:
    def __init__(self, context: Context, data: Manifest) -> None:
        self.context, self.job, self.folder, self.data = context, context.job, context.folder, data
        self.vocabulary = Vocabulary.load(self.folder.data)
        self.encoder = encoder_architecture(self.job.model, self.vocabulary)

    def pretrain(self, start: Start) -> Start:
        if self.job.pretrain.objective == "none":
            return start
        saved = self._obtain(None, start, {PRETRAINED: DecodeConfig()})[PRETRAINED]
        return Start("bq", saved.card.fingerprint, saved.weights_file("model"))

    def finetune(self, start: Start) -> dict[str, SavedModel]:
        systems: dict[str, SavedModel] = {}
        for method, merges in self.job.systems().items():
            decode = {name: self._decoding().model_copy(update={"merge": merge}) for name, merge in merges.items()}
            systems |= self._obtain(method, start, decode)
        return systems

    def _decoding(self) -> DecodeConfig:
        """The job's settings, with lengths from the training summaries where it gives none."""
        lengths = self.data["tokens"]["train"]["target"]  # they count the end token
        longest = min(ceil(1.25 * lengths["p99"]), self.encoder.positions)
        return DecodeConfig(min_tokens=lengths["p5"] - 1, max_tokens=longest).overridden(self.job.decode)

    def _obtain(self, method: Method | None, start: Start, systems: dict[str, DecodeConfig]) -> dict[str, SavedModel]:
        """The method's model folders, which differ in their decoding settings only."""
        tasks = [self._task(method, part, start) for part in parts(method or "plain")]
        key = fingerprint([task.checkpoints.fingerprint for task in tasks])
        stored = [manifest for system in systems if (manifest := finished(self.folder.model(system), key))]
        if len(stored) == len(systems):
            say(f"{method or 'pretrain'}: already done")
            training = stored[0]["training"]
        else:
            self._train([task for task in tasks if not task.is_finished()], method or "pretrain")
            training = {task.part: self._record(task) for task in tasks}
        models = {}
        for system, decode in systems.items():
            card = ModelCard(
                fingerprint=key,
                system=system,
                method=method,
                architecture=tasks[0].architecture,
                max_source_tokens=self.job.model.max_source_tokens,
                decode=decode,
                training=training,
            )
            models[system] = self._store(card, tasks)
        return models

    def _task(self, method: Method | None, part: str, start: Start) -> Task:
        config = self.job.finetune if method else self.job.pretrain
        schedule = Schedule.of(config, self.data, self.job.model.scratch)
        encoder = self.encoder if method else replace(self.encoder, share_weights=True)  # there is no decoder yet
        data = self.data["fingerprint"], file_digest(self.folder.data / TOKENIZER)
        settings = config.model_dump(exclude={"methods"}), asdict(schedule), asdict(encoder), self.job.seed
        key = fingerprint(data, start.fingerprint, method, part, settings)
        checkpoints = Checkpoints(self.folder.checkpoints(task_name(method, part), key), key)
        return Task(self.job, method, part, encoder, start, schedule, self.folder.data, checkpoints)

    def _train(self, tasks: list[Task], stage: str) -> None:
        if not tasks:
            return
        memory = worker_memory(tasks[0].architecture, self.job.scale)
        placement = place(self.job.scale, self.context.cluster(), len(tasks), memory)
        say(f"{stage}: {tasks[0].schedule.steps:,} steps of {tasks[0].schedule.batch_size} documents; {placement}")
        for task in tasks:
            if history := task.checkpoints.history():
                say(f"{task.name}: resuming from step {history[-1]['step']:,}")
        train(tasks, placement, self.folder.logs)

    def _record(self, task: Task) -> dict[str, Any]:
        history = task.checkpoints.history()
        return {
            "schedule": asdict(task.schedule),
            "best_step": best_of(history)["step"],
            "seconds": history[-1]["seconds"],
            "history": history,
            "job": self.job.model_dump(),
        }

    def _store(self, card: ModelCard, tasks: list[Task]) -> SavedModel:
        saved = SavedModel(self.folder.model(card.system), card)
        if finished(saved.folder, card.fingerprint):
            saved.write_card()
            return saved
        if read_manifest(saved.folder):
            say(f"{card.system}: the earlier model is kept in {self.folder.set_aside(card.system)}")
        saved.write(self.vocabulary, {t.part: t.checkpoints.file(card.training[t.part]["best_step"]) for t in tasks})
        return saved
