"""Settle on the validation rows the decoding settings that a job leaves open."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bq.cluster.context import Context
from bq.cluster.predictions import stored_predictions
from bq.console import say
from bq.data.corpus import Document
from bq.data.shards import read_documents, read_long_documents
from bq.evaluate.rouge import METRICS, score_each
from bq.evaluate.significance import intervals
from bq.model.saved import SavedModel

POLICIES = ("split", "truncate")  # the first wins a tie
NAME_PENALTY = 5.0  # a word that the document lacks must be about 150 times as likely as the next choice
MIN_DOCUMENTS, MAX_DOCUMENTS = 10, 128
JUDGED = [METRICS.index(metric) for metric in ("rouge1", "rouge2", "rougeL")]


def settled(context: Context, saved: SavedModel) -> SavedModel:
    if saved.card.method and saved.card.decode.name_penalty is None:
        saved = _with_name_penalty(context, saved)
    if saved.card.method and saved.card.decode.long_documents == "auto":
        saved = _with_long_documents(context, saved)
    return saved


def _with_name_penalty(context: Context, saved: SavedModel) -> SavedModel:
    """On, unless it clearly costs ROUGE, as where summaries have codes or labels that their documents lack."""
    if saved.card.method == "dadu-thesis":
        return _with(saved, "name_penalty", 0.0, {})
    documents = read_documents(context.folder.data, "validation", MAX_DOCUMENTS)
    cut = _with(saved, "long_documents", "truncate", {})
    on, off = _scores(context, cut, "name_penalty", {"with-penalty": NAME_PENALTY, "without-penalty": 0.0}, documents)
    ((_, high),) = intervals((on - off)[:, None])
    size, scores = 0.0 if high < 0 else NAME_PENALTY, {"with": float(on.mean()), "without": float(off.mean())}
    shown = f"mean ROUGE on {len(documents)} validation documents: {_shown(scores)}"
    say(f"{saved.card.system}: name penalty: {size:g} ({shown})")
    return _with(saved, "name_penalty", size, scores | {"documents": len(documents)})


def _with_long_documents(context: Context, saved: SavedModel) -> SavedModel:
    documents = read_long_documents(context.folder.data, "validation", MAX_DOCUMENTS)
    if len(documents) < MIN_DOCUMENTS:
        return _with(saved, "long_documents", "split", {})
    each = _scores(context, saved, "long_documents", {policy: policy for policy in POLICIES}, documents)
    scores = {policy: float(own.mean()) for policy, own in zip(POLICIES, each, strict=True)}
    best = max(scores, key=scores.__getitem__)
    shown = f"mean ROUGE on {len(documents)} long validation documents: {_shown(scores)}"
    say(f"{saved.card.system}: long documents: {best} ({shown})")
    return _with(saved, "long_documents", best, scores | {"documents": len(documents)})


def _scores(
    context: Context, saved: SavedModel, key: str, values: dict[str, Any], documents: Sequence[Document]
) -> list[NDArray[np.float64]]:
    """For each named value of the setting, each document's mean F1."""
    candidates = {f"{saved.card.system}-{name}": _with(saved, key, value, {}) for name, value in values.items()}
    predictions = stored_predictions(context, candidates, documents, context.folder.predictions / key.replace("_", "-"))
    references = [document.references for document in documents]
    each = (score_each([row["summary"] for row in rows], references) for rows in predictions.values())
    return [scores[:, JUDGED, -1].mean(1) for scores in each]


def _shown(scores: dict[str, float]) -> str:
    return ", ".join(f"{name} {f1:.2f}" for name, f1 in scores.items())


def _with(saved: SavedModel, key: str, value: Any, evidence: dict[str, float]) -> SavedModel:
    """The card keeps the evidence under the setting's name."""
    decode = saved.card.decode.model_copy(update={key: value})
    return replace(saved, card=saved.card.model_copy(update={"decode": decode, key: evidence}))
