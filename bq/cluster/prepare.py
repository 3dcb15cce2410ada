"""From the corpus to the run folder's data/."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from bq.cluster.context import Context
from bq.cluster.mapping import map_shards
from bq.cluster.session import has_cluster
from bq.console import say
from bq.data import shards
from bq.data.examples import ExampleEncoder
from bq.data.selection import Corpora, Selection
from bq.data.splits import SPLITS
from bq.data.vocabulary import Vocabulary
from bq.evaluate.predictions import write_records
from bq.model.start import train_vocabulary
from bq.storage import (
    MANIFEST,
    Location,
    Manifest,
    commit,
    file_digest,
    fingerprint,
    finished,
    link_folder,
    listing,
    read_manifest,
    remove,
)

WORDS_WITHOUT_RAY = 3_000_000  # up to here, starting Ray on this machine would not repay its time


@dataclass(frozen=True)
class ShardEncoder:
    folder: Location
    key: str  # tells this data from earlier data in the same folder
    tagger: Location
    max_source_tokens: int
    max_target_tokens: int

    def __call__(self, name: str) -> None:
        shards.encode_shard(self.folder, name, _encoder(self))


@lru_cache(maxsize=1)
def _encoder(settings: ShardEncoder) -> ExampleEncoder:
    """A worker keeps it from one shard to the next."""
    limits = settings.max_source_tokens, settings.max_target_tokens
    return ExampleEncoder(Vocabulary.load(settings.folder), settings.tagger, *limits)


class Data(NamedTuple):
    folder: Location
    manifest: Manifest


class Prepared(NamedTuple):
    finetuning: Data
    pretraining: Data


def prepare(context: Context, corpora: Corpora, vocabulary: Vocabulary | None, tagger: Location) -> Prepared:
    """Without a vocabulary, one is trained on the fine-tuning corpus."""
    main = _obtain(context, context.folder.data, corpora.finetuning, vocabulary, tagger)
    if corpora.pretraining is None:
        return Prepared(main, main)
    vocabulary = vocabulary or Vocabulary.load(main.folder)
    return Prepared(main, _obtain(context, context.folder.pretrain_data, corpora.pretraining, vocabulary, tagger))


def _obtain(
    context: Context, folder: Location, selection: Selection, vocabulary: Vocabulary | None, tagger: Location
) -> Data:
    model = context.job.model
    tokenizer = vocabulary.tokenizer.to_str() if vocabulary else model.vocabulary_size
    limits = model.max_source_tokens, model.max_target_tokens
    key = fingerprint(selection.digest, tokenizer, limits, file_digest(tagger / "meta.json"))
    if manifest := finished(folder, key):
        if context.folder.parent:
            return Data(folder, manifest)  # a sweep would say the same for every trial
        say("prepare: already done")
    else:
        if not finished(folder / shards.TEXT, key):
            if read_manifest(folder):
                say(f"prepare: the rows or their settings are not those of {folder}, which is made anew")
            for stale in (folder, folder / shards.TEXT):
                (stale / MANIFEST).unlink(missing_ok=True)
            remove(folder)
        for other in context.folder.known_data():
            if manifest := finished(other, key):
                link_folder(other, folder)
                return Data(folder, manifest)
        manifest = _make(context, folder, key, selection, vocabulary, tagger)
    for side, noun, limit in zip(("source", "target"), ("documents", "summaries"), limits, strict=True):
        figures = manifest["tokens"]["train"][side]
        if cut := figures["cut_rows"]:
            share = figures["cut_tokens"] / (figures["cut_tokens"] + figures["kept_tokens"])
            say(f"prepare: model.max_{side}_tokens, {limit}, cuts {cut:,} training {noun} and {share:.1%} of the text")
    return Data(folder, manifest)


def _make(
    context: Context, folder: Location, key: str, selection: Selection, vocabulary: Vocabulary | None, tagger: Location
) -> Manifest:
    """Each shard keeps its name and its rows' order, so the result does not depend on the number of workers."""
    model = context.job.model
    if on_ray := has_cluster() or selection.kept_words().sum() > WORDS_WITHOUT_RAY:
        context.cluster()
    if not (text := finished(folder / shards.TEXT, key)):
        names = shards.write_text_shards(selection, folder)
        write_records(folder / "dropped.jsonl", ({"where": where, "reason": why} for where, why in selection.dropped()))
        (vocabulary or train_vocabulary(model, selection)).save(folder)
        text = commit(folder / shards.TEXT, "text", key, {"shards": names})
    done = listing(folder / shards.EXAMPLES)
    left = [name for name in text["shards"] if name not in done]
    say(f"prepare: tagging and tokenizing {len(left)} of {len(text['shards'])} shards")
    tagger = context.folder.share(tagger, "tagger", file_digest(tagger / "meta.json")[:16])
    encode = ShardEncoder(folder, key, tagger, model.max_source_tokens, model.max_target_tokens)
    if on_ray:
        map_shards("prepare", left, encode)
    else:
        for name in left:
            encode(name)
    tokens = {split: shards.statistics(folder, split) for split in SPLITS}
    return commit(folder, "data", key, selection.counts() | {"tokens": tokens})
