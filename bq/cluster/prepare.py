"""From the corpus to the run folder's data/."""

import shutil
from pathlib import Path
from typing import Any, NamedTuple

import ray.data

from bq.cluster.context import Context
from bq.console import say
from bq.data import shards
from bq.data.corpus import SPLITS
from bq.data.examples import ExampleEncoder
from bq.data.selection import Corpora, Selection
from bq.data.vocabulary import Vocabulary
from bq.evaluate.predictions import write_records
from bq.model.start import train_vocabulary
from bq.storage import MANIFEST, Manifest, commit, file_digest, fingerprint, finished, link_folder


class Data(NamedTuple):
    folder: Path
    manifest: Manifest


class Prepared(NamedTuple):
    finetuning: Data
    pretraining: Data


def prepare(context: Context, corpora: Corpora, vocabulary: Vocabulary | None, tagger: Path) -> Prepared:
    """Without a vocabulary, one is trained on the fine-tuning corpus."""
    main = _obtain(context, context.folder.data, corpora.finetuning, vocabulary, tagger)
    if corpora.pretraining is None:
        return Prepared(main, main)
    vocabulary = vocabulary or Vocabulary.load(main.folder)
    return Prepared(main, _obtain(context, context.folder.pretrain_data, corpora.pretraining, vocabulary, tagger))


def _obtain(context: Context, folder: Path, selection: Selection, vocabulary: Vocabulary | None, tagger: Path) -> Data:
    model = context.job.model
    tokenizer = vocabulary.tokenizer.to_str() if vocabulary else model.vocabulary_size
    limits = model.max_source_tokens, model.max_target_tokens
    key = fingerprint(selection.digest, tokenizer, limits, file_digest(tagger / "meta.json"))
    manifest = finished(folder, key)
    if not manifest:
        (folder / MANIFEST).unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        for other in context.folder.known_data():
            if manifest := finished(other, key):
                link_folder(other, folder)
                return Data(folder, manifest)
        names = shards.write_text_shards(selection, folder)
        write_records(folder / "dropped.jsonl", ({"where": where, "reason": why} for where, why in selection.dropped()))
        (vocabulary or train_vocabulary(model, selection)).save(folder)
        context.cluster()
        say(f"prepare: tagging and tokenizing {len(names)} shards")
        _encode(folder, names, tagger, *limits)
        tokens = {split: shards.Examples(folder, split).statistics() for split in SPLITS}
        manifest = commit(folder, "data", key, selection.counts() | {"tokens": tokens})
    elif context.folder.parent:
        return Data(folder, manifest)  # a sweep would say the same for every trial
    else:
        say("prepare: already done")
    for side, noun, limit in zip(("source", "target"), ("documents", "summaries"), limits, strict=True):
        if cut := sum(manifest["tokens"][split][side]["cut_rows"] for split in SPLITS):
            say(f"prepare: {cut:,} {noun} are cut to model.max_{side}_tokens, {limit}")
    return Data(folder, manifest)


def _encode(folder: Path, names: list[str], tagger: Path, max_source_tokens: int, max_target_tokens: int) -> None:
    """Each shard keeps its name and its rows' order, so the result does not depend on the number of workers."""

    def encode(row: dict[str, Any]) -> dict[str, Any]:
        encoder = ExampleEncoder(Vocabulary.load(folder), tagger, max_source_tokens, max_target_tokens)
        shards.encode_shard(folder, row["shard"], encoder)
        return row

    dataset = ray.data.from_items([{"shard": name} for name in names], override_num_blocks=len(names))
    dataset.context.enable_progress_bars = False
    dataset.map(encode).materialize()
