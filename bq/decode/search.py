"""The one beam search. Beams finish and are ranked as in transformers' `generate`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from bq.decode.names import NamePenalty
from bq.model.graphs import Recorder

NEVER = -torch.inf
BLOCK = 64  # of choices; a vocabulary is a multiple of it
NAME_CANDIDATES = 16  # for each beam, since its best ones may all be names that the document lacks
GRAPH_STEPS_UNCHECKED = 4  # asking a GPU which documents are done makes it wait
GRAPH_MIN_DROPPED = 16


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
    tokens: list[int]  # without the end token or a forced first one
    score: float
    ended: bool  # False: it was cut off at max_tokens
    writers: list[int]  # the model that wrote each token


class Beams(NamedTuple):
    tokens: Tensor  # [documents, beams, max_tokens], each as `Scorer.attribute` gives it
    scores: Tensor  # [documents, beams]

    def pick(self, index: Tensor) -> Beams:
        return Beams(self.tokens.take_along_dim(index[..., None], 1), self.scores.gather(1, index))

    def keep(self, documents: Tensor) -> Beams:
        return Beams(self.tokens[documents], self.scores[documents])

    def assign(self, other: Beams) -> None:
        self.tokens.copy_(other.tokens)
        self.scores.copy_(other.scores)


class Search:
    """The state of a search. A step updates it in place and reads nothing on the host, so a graph can replay it."""

    def __init__(self, scorer: Scorer, settings: SearchSettings, names: NamePenalty | None = None) -> None:
        self.scorer, self.settings, self.names = scorer, settings, names
        shape, device = (scorer.documents, settings.beams), scorer.device
        self.running, self.finished = (
            Beams(torch.full((*shape, settings.max_tokens), -1, device=device), torch.full(shape, NEVER, device=device))
            for _ in range(2)
        )
        self.running.scores[:, 0] = 0  # the other beams would only repeat the first
        self.parents, self.choices = (torch.full(shape, value, device=device) for value in (0, scorer.start))
        self.rows = torch.arange(scorer.documents, device=device)
        self.done = torch.zeros_like(self.rows, dtype=torch.bool)
        self.length = torch.zeros(1, dtype=torch.long, device=device)

    def advance(self, forced: int | None = None) -> None:
        scorer, settings = self.scorer, self.settings
        scores = scorer.log_probabilities(self.parents, self.choices)
        if forced is None:
            _restrict(scores, self.running.tokens, self.length, scorer, settings)
        else:
            scores.fill_(NEVER)[..., forced] = 0
        candidates, parents, choices = _extend(self.running, scores, self.length, scorer, self.names)
        self.length += 1
        ends = (choices % scorer.vocabulary == scorer.end) | (self.length == settings.max_tokens)
        penalty = self.length.float() ** settings.length_penalty
        self.finished.assign(_finish(self.finished, candidates, ends & ~self.done[:, None], penalty))
        best, index = candidates.scores.masked_fill(ends, NEVER).topk(settings.beams)
        self.running.assign(Beams(candidates.tokens.take_along_dim(index[..., None], 1), best))
        torch.gather(parents, 1, index, out=self.parents)
        torch.gather(choices, 1, index, out=self.choices)
        if self.names:
            self.names.follow(self.parents, self.choices % scorer.vocabulary)
        self.done |= best[:, 0] / penalty <= self.finished.scores[:, -1]
        if settings.stop_early:
            self.done |= self.finished.scores[:, -1] > NEVER

    def results(self) -> dict[int, Hypothesis]:
        """Of the documents that are done."""
        best = _best(self.finished.keep(self.done), self.scorer, self.settings)
        return dict(zip(self.rows[self.done].tolist(), best, strict=True))

    def drop_done(self) -> None:
        left = (~self.done).nonzero()[:, 0]
        self.scorer.keep(left)
        if self.names:
            self.names.keep(left)
        self.running, self.finished = self.running.keep(left), self.finished.keep(left)
        self.rows, self.done = self.rows[left], self.done[left]
        self.parents, self.choices = self.parents[left], self.choices[left]


def beam_search(
    scorer: Scorer,
    settings: SearchSettings,
    abandoned: Callable[[], Sequence[int]] = tuple,
    recorder: Recorder | None = None,
    names: NamePenalty | None = None,
) -> list[Hypothesis]:
    """The best hypothesis for each of the scorer's documents, but for those that `abandoned` names at some step.

    With a `recorder`, the steps after the first are replays of a CUDA graph.
    """
    search, replay = Search(scorer, settings, names), None
    results: dict[int, Hypothesis] = {}
    for step in range(settings.max_tokens):
        last = step + 1 == settings.max_tokens
        forced = scorer.end if last and settings.force_end else settings.first if step == 0 else None
        if recorder and step and forced is None:
            (replay := replay or recorder.record(search.advance))()
        else:
            search.advance(forced)
        if recorder and not last and (step + 1) % GRAPH_STEPS_UNCHECKED:
            continue
        if gone := abandoned():
            search.done |= torch.isin(search.rows, search.rows.new_tensor(gone))
        done, documents = int(search.done.sum()), len(search.done)
        if done == documents:
            break
        # Dropping documents copies the cache and needs a new graph, so it waits until enough of them are done.
        if done >= (max(documents / 2, GRAPH_MIN_DROPPED) if recorder else documents / 4):
            results |= search.results()
            search.drop_done()
            replay = None
    results |= search.results()
    return [results[row] for row in sorted(results)]


def _restrict(scores: Tensor, written: Tensor, length: Tensor, scorer: Scorer, settings: SearchSettings) -> None:
    """Rule out, in place, an early end and tokens that would repeat an n-gram."""
    by_token = scores.unflatten(-1, (-1, scorer.vocabulary))  # [documents, beams, ways, vocabulary]
    by_token[..., scorer.end].masked_fill_(length < settings.min_tokens, NEVER)
    n = settings.no_repeat_ngram
    if written.is_cpu:
        written = written[..., : int(length)]  # a graph needs one shape, and a CPU need not look at empty columns
    if 0 < n <= written.shape[-1]:
        history = written % scorer.vocabulary
        grams = history.unfold(-1, n, 1)  # [documents, beams, grams, n]
        latest = history.index_select(-1, (length + torch.arange(1 - n, 0, device=length.device)).clamp_min(0))
        repeats = (grams[..., :-1] == latest[:, :, None]).all(-1) & (written[..., n - 1 :] >= 0)
        if scorer.repeatable is not None:
            repeats &= ~scorer.repeatable[grams[..., -1]]
        shape = (-1, -1, by_token.shape[2], -1)
        bans = torch.where(repeats, NEVER, 0.0)[:, :, None].expand(shape)
        by_token.scatter_add_(-1, grams[:, :, None, :, -1].expand(shape), bans)


def _extend(
    running: Beams, scores: Tensor, length: Tensor, scorer: Scorer, names: NamePenalty | None
) -> tuple[Beams, Tensor, Tensor]:
    """The best continuations, with their parents and choices: two for each beam, since up to half of them may end."""
    wanted = 2 * scores.shape[1]
    best, choices = _top(scores, min(max(wanted, NAME_CANDIDATES) if names else wanted, scores.shape[-1]))
    if names:
        best -= names.of(choices % scorer.vocabulary)
    totals, index = (best + running.scores[..., None]).flatten(1).topk(wanted)
    parents, choices = index // best.shape[-1], choices.flatten(1).gather(1, index)
    tokens = running.tokens.take_along_dim(parents[..., None], 1)
    tokens.index_copy_(-1, length, scorer.attribute(parents, choices)[..., None])
    return Beams(tokens, totals), parents, choices


def _top(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk`. A CPU finds maxima much faster than it ranks, so it ranks only the blocks with the best maxima."""
    if scores.is_cuda or scores.shape[-1] % BLOCK or scores.shape[-1] <= count * BLOCK:
        return scores.topk(count)
    blocks = scores.unflatten(-1, (-1, BLOCK)).amax(-1).topk(count).indices
    choices = (blocks[..., None] * BLOCK + torch.arange(BLOCK)).flatten(-2)
    best, index = scores.gather(-1, choices).topk(count)
    return best, choices.gather(-1, index)


def _finish(finished: Beams, candidates: Beams, ends: Tensor, penalty: Tensor) -> Beams:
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
        written = written[settings.first is not None :]
        tokens, writers = [t % scorer.vocabulary for t in written], [t // scorer.vocabulary for t in written]
        hypotheses.append(Hypothesis(tokens, score, ended, writers))
    return hypotheses
