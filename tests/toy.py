"""A job small enough to train in seconds, and its stages without Ray."""

import subprocess
import sys

import numpy as np
import torch

from bq.config import DecodeConfig, load_job
from bq.data import shards
from bq.data.examples import ExampleEncoder
from bq.data.objectives import parts
from bq.data.selection import select
from bq.data.vocabulary import Vocabulary
from bq.model.hardware import Hardware
from bq.model.saved import ModelCard, SavedModel
from bq.model.start import Start, encoder_architecture, train_vocabulary
from bq.model.transformer import Architecture
from bq.model.weights import build, skeleton
from bq.storage import commit, read_manifest
from bq.train.checkpoints import Checkpoints, best_of
from bq.train.loop import Trainer
from bq.train.task import Schedule, Task

CPU = Hardware.choose("fp32", "cpu")
JOB = {
    "name": "toy",
    "data": {"path": "synthetic:400"},
    "model": {"init": "scratch", "layers": 1, "width": 32, "heads": 2, "vocabulary_size": 1200, "dropout": 0},
    "pretrain": {"max_steps": 6, "batch_size": 8, "learning_rate": 1e-3},
    "finetune": {"max_steps": 6, "batch_size": 8, "learning_rate": 1e-3},
    "scale": {"precision": "fp32"},
}


def prepare(job, folder, tagger):
    selection = select(job.data)
    vocabulary = train_vocabulary(job.model, selection)
    vocabulary.save(folder)
    encode = ExampleEncoder(vocabulary, tagger, job.model.max_source_tokens, job.model.max_target_tokens)
    for name in shards.write_text_shards(selection, folder):
        shards.encode_shard(folder, name, encode)
    commit(folder, "data", "toy", selection.counts() | {"tokens": {"train": shards.statistics(folder, "train")}})
    return folder


def task(data, checkpoints, *overrides, method="plain", part="model", init=None, start=None):
    job = load_job(JOB | ({"model": {"init": str(init), "dropout": 0}} if init else {}), overrides)
    schedule = Schedule.of(job.finetune if method else job.pretrain, read_manifest(data), scratch=True)
    schedule = schedule.of_view(job.finetune.view_steps) if start else schedule
    encoder = encoder_architecture(job.model, Vocabulary.load(data))
    return Task(
        job, method, part, encoder, start or Start.of(job.model), schedule, data, Checkpoints(checkpoints, "toy")
    )


def train_system(data, root, method, init=None, steps=200):
    settings, start = (f"finetune.max_steps={steps}", "finetune.learning_rate=0.01"), None
    if method == "dadu":
        plain = SavedModel.open(train_system(data, root, "plain", init, steps))
        start = Start("plain", plain.card.fingerprint, plain.weights_file("model"), plain.card.conventions)
    tasks = [
        task(data, root / f"{method}-{part}", *settings, method=method, part=part, init=init, start=start)
        for part in parts(method or "plain")
    ]
    system = method or "pretrained"
    for each in tasks:
        Trainer(each, CPU).run()
    card = ModelCard(
        fingerprint=f"toy-{method}",
        system=system,
        method=method,
        architecture=tasks[0].architecture,
        max_source_tokens=512,
        decode=DecodeConfig(min_tokens=5, max_tokens=24, merge="positional" if method == "dadu-thesis" else None),
        training={},
        conventions=tasks[0].start.conventions,
    )
    weights = {each.part: each.checkpoints.file(best_of(each.checkpoints.history())["step"]) for each in tasks}
    SavedModel(root / system, card).write(Vocabulary.load(data), weights)
    return root / system


def random_model(**sizes):
    """Every weight is random, norms and biases too, and large enough that a mistake shows in the logits."""
    defaults = {"vocabulary": 50, "positions": 40, "width": 16, "heads": 2, "layers": 2, "feed_forward": 24}
    architecture = Architecture(**defaults | {"dropout": 0.0, "decoder": True} | sizes)
    generator = torch.Generator().manual_seed(0)
    weights = {
        name: 0.3 * torch.randn(parameter.shape, generator=generator) + name.endswith("norm.weight")
        for name, parameter in skeleton(architecture).named_parameters()
    }
    return build(architecture, weights).eval()


def sequences(lengths, vocabulary=50, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.integers(4, vocabulary, length, dtype=np.int32) for length in lengths]


def bq(*arguments, prefix=(), **options):
    """Run the command line in a new process."""
    command = [*prefix, sys.executable, "-m", "bq", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=900, check=False, **options)
