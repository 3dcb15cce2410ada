"""`bq bench decode`: the Summarizer beside transformers' `generate` and CTranslate2, from text to text."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from pathlib import Path
from typing import Any

import torch
import transformers

from bq.bench.peak import peak_operations, search_operations
from bq.bench.timing import OURS, Laps, race, repeated, versions
from bq.config import DecodeConfig
from bq.data.objectives import parts
from bq.decode.summarizer import Summarizer
from bq.errors import BqError
from bq.export.folder import export
from bq.model.foreign import ForeignModel
from bq.model.hardware import Hardware
from bq.model.stored import StoredModel, open_model

Summarize = Callable[[Sequence[str]], list[str]]


@dataclass(frozen=True)
class Work:
    stored: StoredModel
    hardware: Hardware
    decode: DecodeConfig
    batches: dict[str, list[str]]
    repeats: int
    scratch: Path

    def time(self, load: Callable[[Work], Summarize]) -> Iterator[Laps]:
        summarize = load(self)
        for case, texts in self.batches.items():
            laps = repeated(case, partial(summarize, texts), self.repeats)
            laps.output = [summary.split() for summary in laps.output]
            yield laps

    def for_transformers(self) -> str:
        if isinstance(self.stored, ForeignModel):
            return self.stored.location
        if not (folder := self.scratch / "exported").exists():
            export(self.stored.location, folder)
        return str(folder)


def benchmark(
    model: str,
    hardware: Hardware,
    texts: Sequence[str],
    batches: Sequence[int],
    tokens: int,
    repeats: int,
    only: Sequence[str],
) -> dict[str, Any]:
    """Every system writes exactly `tokens` tokens for each document, so that all do the same work."""
    stored = open_model(model)
    card, peers = stored.card, _peers(stored, hardware)
    if unknown := set(only) - set(peers):
        raise BqError(f"for this model and precision the peers are {', '.join(peers) or 'none'}, not {min(unknown)}")
    peers = {name: load for name, load in peers.items() if not only or name in only}
    used = versions("torch", "transformers", *{"ctranslate2"} & {name.split("-")[0] for name in peers})
    options = {"min_tokens": tokens, "max_tokens": tokens, "name_penalty": 0, "long_documents": "truncate"}
    decode = card.decode.requested(options, card.method, card.architecture.positions)
    lengths = [len(source.ids) for source in stored.vocabulary().sources(texts, card.max_source_tokens)]
    sizes = {f"{size} of {sum(lengths[:size]) // size} tokens": size for size in batches}
    with tempfile.TemporaryDirectory(prefix="bq-") as scratch:
        cases = {case: list(texts[:size]) for case, size in sizes.items()}
        work = Work(stored, hardware, decode, cases, repeats, Path(scratch))
        rows = race({name: partial(work.time, load) for name, load in ({OURS: _bq} | peers).items()})
    peak = peak_operations(hardware)
    for row in rows:
        models = 1 if row["system"] == "one-view" else len(parts(card.method or "plain"))
        operations = models * search_operations(card.architecture, lengths[: sizes[row["case"]]], decode.beams, tokens)
        row["share_of_peak"] = operations / row["seconds"] / peak
    return {
        "work": f"{card.system}: {decode.beams} beams, {tokens} tokens written for each document",
        "hardware": f"{hardware}, {torch.get_num_threads()} threads; its peak is {peak / 1e12:.2f} T operations/s",
        "versions": used,
        "rows": rows,
    }


def _peers(stored: StoredModel, hardware: Hardware) -> dict[str, Callable[[Work], Summarize]]:
    if stored.card.method != "plain":
        return {"one-view": _one_view}
    peers: dict[str, Callable[[Work], Summarize]] = {} if hardware.int8 else {"transformers": _transformers}
    if stored.card.architecture.bart and hardware.device.type == "cuda":
        peers |= {"transformers-static": partial(_transformers, static=True), "ctranslate2": _ctranslate2}
    elif stored.card.architecture.bart and (hardware.int8 or not hardware.bf16):  # it has no bf16 on a CPU
        peers |= {"ctranslate2": _ctranslate2, "ctranslate2-parallel": partial(_ctranslate2, parallel=True)}
    return peers


def _bq(work: Work, only: Sequence[str] | None = None) -> Summarize:
    summarizer = Summarizer(work.stored, work.hardware, only)
    options = work.decode.model_dump(include={"min_tokens", "max_tokens", "name_penalty", "long_documents"})
    return lambda texts: [summary.text for summary in summarizer(texts, **options)]


def _one_view(work: Work) -> Summarize:
    """What one model of the same size takes, without a merge."""
    card = work.stored.card
    alone = card.model_copy(update={"method": "plain", "decode": card.decode.model_copy(update={"merge": None})})
    return _bq(replace(work, stored=replace(work.stored, card=alone)), ["noun"])


def generation_settings(decode: DecodeConfig) -> dict[str, Any]:
    return {
        "num_beams": decode.beams,
        "min_new_tokens": decode.min_tokens,
        "max_new_tokens": decode.max_tokens,
        "no_repeat_ngram_size": decode.no_repeat_ngram,
    }


def _transformers(work: Work, static: bool = False) -> Summarize:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    name, device, settings = work.for_transformers(), work.hardware.device, generation_settings(work.decode)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    kind: Any = transformers.AutoModelForSeq2SeqLM
    model = kind.from_pretrained(name, dtype=work.hardware.dtype, attn_implementation="sdpa").to(device).eval()
    if static:
        model.forward, settings["cache_implementation"] = torch.compile(model.forward), "static"

    @torch.inference_mode()
    def summarize(texts: Sequence[str]) -> list[str]:
        longest = work.stored.card.max_source_tokens
        inputs = tokenizer(texts, padding=True, truncation=True, max_length=longest, return_tensors="pt")
        return tokenizer.batch_decode(model.generate(**inputs.to(device), **settings), skip_special_tokens=True)

    return summarize


def _ctranslate2(work: Work, parallel: bool = False) -> Summarize:
    """With `parallel`, each core takes its own part of a batch, which its documentation advises for throughput."""
    import ctranslate2

    class Converter(ctranslate2.converters.TransformersConverter):  # type: ignore[misc]
        def load_model(self, *arguments: Any, **options: Any) -> Any:
            model = super().load_model(*arguments, **options)
            model.config.normalize_before = False  # which it asks for, and only older checkpoints state
            return model

    transformers.logging.disable_progress_bar()
    name, hardware, decode = work.for_transformers(), work.hardware, work.decode
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    if not (folder := work.scratch / "ctranslate2").exists():
        Converter(name).convert(str(folder))
    conventions = work.stored.card.conventions
    length = (decode.max_tokens or 0) - bool(conventions and conventions.force_end)  # it cannot force an end token
    workers = torch.get_num_threads() if parallel else 1
    translator = ctranslate2.Translator(
        str(folder),
        device=hardware.device.type,
        compute_type="int8" if hardware.int8 else "bfloat16" if hardware.bf16 else "float32",
        inter_threads=workers,
        intra_threads=torch.get_num_threads() // workers,
    )

    def summarize(texts: Sequence[str]) -> list[str]:
        sources = tokenizer(texts, truncation=True, max_length=work.stored.card.max_source_tokens).input_ids
        results = translator.translate_batch(
            [tokenizer.convert_ids_to_tokens(ids) for ids in sources],
            max_batch_size=ceil(len(texts) / workers),
            beam_size=decode.beams,
            min_decoding_length=length,
            max_decoding_length=length,
            no_repeat_ngram_size=decode.no_repeat_ngram,
            length_penalty=decode.length_penalty,
        )
        written = [tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in results]
        return tokenizer.batch_decode(written, skip_special_tokens=True)

    return summarize
