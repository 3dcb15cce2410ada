"""The one beam search. Beams finish and are ranked as in transformers' `generate`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

NEVER = -torch.inf


class Scorer(Protocol):
    """A choice is a token, or one of several ways to write it: `choice % vocabulary` is the token."""

    documents: int
    vocabulary: int
    start: int
    end: int
    device: torch.device
    repeatable: Tensor | None  # [vocabulary]: tokens that n-gram blocking leaves alone

    def log_probabilities(self, parents: Tensor, choices: Tensor) -> Tensor:
        """Each beam continues beam `parents` with `choices`, both [documents, beams]. -> [documents, beams, choices]"""

    def attribute(self, parents: Tensor, choices: Tensor) -> Tensor:
        """For some of the choices just scored, `writer * vocabulary + token`, where `writer` numbers the models."""

    def keep(self, documents: Tensor) -> None:
        """Go on with these documents only."""


@dataclass(frozen=True)
class SearchSettings:
    beams: int
    min_tokens: int  # before the end token
    max_tokens: int  # with it
    length_penalty: float = 1.0
    no_repeat_ngram: int = 0
    # These three are a Hugging Face checkpoint's conventions.
    first: int | None = None
    force_end: bool = False
    stop_early: bool = False


class Hypothesis(NamedTuple):
    tokens: list[int]  # without the end token
    score: float
    ended: bool  # False: it was cut off at max_tokens
    writers: list[int]  # the model that wrote each token


class Beams(NamedTuple):
    tokens: Tensor  # [documents, beams, max_tokens], each as `Scorer.attribute` gives it
    scores: Tensor  # [documents, beams]

    def pick(self, index: Tensor) -> "Beams":
        return Beams(self.tokens.take_along_dim(index[..., None], 1), self.scores.gather(1, index))

    def keep(self, documents: Tensor) -> "Beams":
        return Beams(self.tokens[documents], self.scores[documents])


def beam_search(
    scorer: Scorer, settings: SearchSettings, abandoned: Callable[[], Sequence[int]] = tuple
) -> list[Hypothesis]:
    """The best hypothesis for each of the scorer's documents, but for those that `abandoned` names at some step."""
    shape, device = (scorer.documents, settings.beams), scorer.device
    blank = torch.full((*shape, settings.max_tokens), -1, device=device)
    running, finished = (Beams(blank, torch.full(shape, NEVER, device=device)) for _ in range(2))
    running.scores[:, 0] = 0  # the other beams would only repeat the first
    parents, choices = (
        torch.zeros(shape, dtype=torch.long, device=device),
        torch.full(shape, scorer.start, device=device),
    )
    rows = torch.arange(scorer.documents, device=device)
    done = torch.zeros_like(rows, dtype=torch.bool)
    results: dict[int, Hypothesis] = {}
    for step in range(settings.max_tokens):
        scores = scorer.log_probabilities(parents, choices)
        _restrict(scores, running.tokens[..., :step] % scorer.vocabulary, scorer, settings)
        candidates, parents, choices = _extend(running, scores, step, scorer)
        ends = (choices % scorer.vocabulary == scorer.end) | (step + 1 == settings.max_tokens)
        penalty = (step + 1) ** settings.length_penalty
        finished = _finish(finished, candidates, ends & ~done[:, None], penalty)
        best, index = candidates.scores.masked_fill(ends, NEVER).topk(settings.beams)
        running = Beams(candidates.pick(index).tokens, best)
        parents, choices = parents.gather(1, index), choices.gather(1, index)
        done |= best[:, 0] / penalty <= finished.scores[:, -1]
        if settings.stop_early:
            done |= finished.scores[:, -1] > NEVER
        if gone := abandoned():
            done |= torch.isin(rows, rows.new_tensor(gone))
        # Dropping documents copies the cache, so it waits until a quarter of them are done.
        if 4 * int(done.sum()) >= len(done):
            results |= zip(rows[done].tolist(), _best(finished.keep(done), scorer, settings), strict=True)
            if done.all():
                break
            left = (~done).nonzero()[:, 0]
            scorer.keep(left)
            running, finished = running.keep(left), finished.keep(left)
            rows, done, parents, choices = rows[left], done[left], parents[left], choices[left]
    return [results[row] for row in sorted(results)]


def _restrict(scores: Tensor, history: Tensor, scorer: Scorer, settings: SearchSettings) -> None:
    """Rule out, in place, an early end, tokens that would repeat an n-gram, and all but a forced token."""
    by_token = scores.unflatten(-1, (-1, scorer.vocabulary))  # [documents, beams, ways, vocabulary]
    length, n = history.shape[-1], settings.no_repeat_ngram
    if length < settings.min_tokens:
        by_token[..., scorer.end] = NEVER
    if 0 < n <= length:
        grams = history.unfold(-1, n, 1)  # [documents, beams, grams, n]
        repeats = (grams[..., :-1] == history[..., None, length - n + 1 :]).all(-1)
        if scorer.repeatable is not None:
            repeats &= ~scorer.repeatable[grams[..., -1]]
        shape = (-1, -1, by_token.shape[2], -1)
        bans = torch.where(repeats, NEVER, 0.0)[:, :, None].expand(shape)
        by_token.scatter_add_(-1, grams[:, :, None, :, -1].expand(shape), bans)
    forced = settings.first if length == 0 else None
    if settings.force_end and length + 1 == settings.max_tokens:
        forced = scorer.end
    if forced is not None:
        scores.fill_(NEVER)[..., forced] = 0


def _extend(running: Beams, scores: Tensor, step: int, scorer: Scorer) -> tuple[Beams, Tensor, Tensor]:
    """The best continuations, with their parents and choices: two for each beam, since up to half of them may end."""
    wanted = 2 * scores.shape[1]
    best, choices = scores.topk(min(wanted, scores.shape[-1]))
    totals, index = (best + running.scores[..., None]).flatten(1).topk(wanted)
    parents, choices = index // best.shape[-1], choices.flatten(1).gather(1, index)
    tokens = running.pick(parents).tokens
    tokens[..., step] = scorer.attribute(parents, choices)
    return Beams(tokens, totals), parents, choices


def _finish(finished: Beams, candidates: Beams, ends: Tensor, penalty: float) -> Beams:
    """Only a candidate that ranks among the first `beams` may finish."""
    beams = finished.scores.shape[1]
    scores = torch.where(ends, candidates.scores / penalty, NEVER)[:, :beams]
    both = Beams(torch.cat([finished.tokens, candidates.tokens[:, :beams]], 1), torch.cat([finished.scores, scores], 1))
    return both.pick(both.scores.topk(beams).indices)


def _best(finished: Beams, scorer: Scorer, settings: SearchSettings) -> list[Hypothesis]:
    hypotheses = []
    for row, score in zip(finished.tokens[:, 0].tolist(), finished.scores[:, 0].tolist(), strict=True):
        written = [token for token in row if token >= 0 and token % scorer.vocabulary != scorer.end]
        ended = len(written) < settings.max_tokens - settings.force_end
        tokens, writers = [t % scorer.vocabulary for t in written], [t // scorer.vocabulary for t in written]
        hypotheses.append(Hypothesis(tokens, score, ended, writers))
    return hypotheses
