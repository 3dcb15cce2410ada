"""`bq bench prepare`: the whole stage beside `datasets.map`, with the same tokenizer and tagger, on the same cores."""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import spacy
import transformers

from bq.bench.corpus import with_held_out, write_splits
from bq.bench.timing import OURS, Laps, race, repeated, versions
from bq.cluster import pipeline
from bq.config import Job, load_job
from bq.data.corpus import Document
from bq.data.examples import target_text
from bq.data.language import UNUSED, word_class
from bq.data.shards import Examples
from bq.data.tagger import find_tagger
from bq.data.vocabulary import WordClass
from bq.model.huggingface import import_vocabulary
from bq.storage import Location, RunFolder

COMPARED_ROWS = 2000


def benchmark(init: str, documents: Sequence[Document], repeats: int) -> dict[str, Any]:
    used = versions("datasets", "tokenizers", "spacy", "ray")
    with tempfile.TemporaryDirectory(prefix="bq-") as scratch:
        corpus = write_splits(Path(scratch) / "corpus", with_held_out(documents))
        job = load_job({"storage": scratch, "data": {"path": str(corpus)}, "model": {"init": init}})
        case = f"{len(documents):,} rows"
        rows = race({OURS: partial(_time_bq, case, job, repeats), "datasets": partial(_time_peer, case, job, repeats)})
    return {
        "work": f"from JSON Lines to stored tokens and word classes, with {init}'s tokenizer",
        "hardware": f"CPU, {_cores()} cores",
        "versions": used,
        "rows": rows,
    }


def _cores() -> int:
    return len(os.sched_getaffinity(0))


def _time_bq(case: str, job: Job, repeats: int) -> Iterator[Laps]:
    """Each lap starts and stops Ray, if it uses it."""

    def prepare() -> Location:
        fresh = job.model_copy(update={"storage": tempfile.mkdtemp(dir=job.storage)})
        pipeline.run(fresh, until="prepare")
        return RunFolder.at(fresh.storage, fresh.name).data

    laps = repeated(case, prepare, repeats)
    laps.output = [[column.tolist() for column in row] for row in Examples(laps.output, "train", COMPARED_ROWS)]
    yield laps


def _time_peer(case: str, job: Job, repeats: int) -> Iterator[Laps]:
    os.environ |= {"HF_DATASETS_OFFLINE": "1", "TOKENIZERS_PARALLELISM": "false"}
    import datasets

    datasets.disable_progress_bars()
    encode = partial(
        _encode, job.model.init, str(find_tagger()), job.model.max_source_tokens, job.model.max_target_tokens
    )

    def prepare() -> Any:
        rows = datasets.Dataset.from_json(f"{job.data.path}/train.jsonl", cache_dir=tempfile.mkdtemp(dir=job.storage))
        return rows.map(
            encode,
            batched=True,
            num_proc=_cores(),
            remove_columns=rows.column_names,
            new_fingerprint=str(time.time_ns()),
        )

    laps = repeated(case, prepare, repeats)
    laps.output = list(map(list, zip(*laps.output[:COMPARED_ROWS].values(), strict=True)))
    yield laps


@cache
def _tools(init: str, tagger: str) -> tuple[Any, Any, Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(init)
    return tokenizer, spacy.load(tagger, exclude=UNUSED), import_vocabulary(init).is_word


def _encode(init: str, tagger: str, source: int, target: int, rows: dict[str, list[str]]) -> dict[str, Any]:
    """As one would write it from the libraries' documentation."""
    (tokenizer, pipeline, is_word), texts = _tools(init, tagger), list(map(target_text, rows["summary"]))
    targets = tokenizer(texts, add_special_tokens=False, truncation=True, max_length=target - 1)
    tagged, classes = pipeline.pipe((line[1:] for text in texts for line in text.split("\n")), batch_size=256), []
    for text, encoding in zip(texts, targets.encodings, strict=True):
        by_character, start = np.full(len(text), WordClass.REST), 1
        for line in text.split("\n"):
            for word in next(tagged):
                by_character[start + word.idx : start + word.idx + len(word)] = word_class(word)
            start += len(line) + 1
        own = np.where(is_word[encoding.ids], by_character[[end - 1 for _, end in encoding.offsets]], WordClass.NONE)
        classes.append([*own.tolist(), int(WordClass.NONE)])
    return {
        "source": tokenizer(rows["document"], truncation=True, max_length=source).input_ids,
        "target": [[*ids, tokenizer.eos_token_id] for ids in targets.input_ids],
        "classes": classes,
    }
