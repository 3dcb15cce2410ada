from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from bq.data.packing import Packed
from bq.decode.cache import CachedDecoder
from bq.decode.memory import PaddedMemory, SeparateMemory
from bq.decode.search import SearchSettings, _top, beam_search
from bq.model.weights import build
from tests import toy
from tests.model import reference

START, END = 0, 2


class Scorer:
    """Every token is allowed."""

    start, end, device, repeatable = START, END, torch.device("cpu"), None

    def __init__(self, model, sources, settings):
        self.decoder = CachedDecoder(model, Packed.of(sources), settings.beams, settings.max_tokens)
        self.documents, self.vocabulary, self.keep = len(sources), model.architecture.vocabulary, self.decoder.keep

    def attribute(self, parents, choices):
        return choices

    def log_probabilities(self, parents, choices):
        return self.decoder.logits(parents, choices).log_softmax(-1)


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def search(model, sources, **settings):
    settings = SearchSettings(**settings)
    return beam_search(Scorer(model, sources, settings), settings)


def uncached(model, source, tokens):
    """The log-probabilities after each prefix of `tokens`, the empty one first."""
    encoded = model.encode(Packed.of([source]))
    return model.head(model.decode(Packed.of([np.array([START, *tokens])]), encoded, Packed.of([source]))).log_softmax(
        -1
    )


@given(st.integers(1, 40), st.integers(1, 16), st.sampled_from([0, 0.5, 0.999]))
def test_ranking_by_blocks_finds_the_best(blocks, count, banned):
    generator = torch.Generator().manual_seed(blocks)
    scores, draws = torch.rand(2, 2, 3, 64 * blocks, generator=generator)
    best, choices = _top(scores.masked_fill_(draws < banned, -torch.inf), count)
    assert torch.equal(best, scores.topk(count).values)
    assert torch.equal(best, scores.gather(-1, choices))


@pytest.mark.parametrize("tokens_at_once", [1, 60, 1024])
@pytest.mark.parametrize(("separate_from", "kind"), [(0, SeparateMemory), (2**17, PaddedMemory)])
def test_cached_equals_uncached_as_beams_branch_and_documents_leave(monkeypatch, tokens_at_once, separate_from, kind):
    monkeypatch.setattr("bq.decode.memory.CPU_TOKENS_AT_ONCE", tokens_at_once)
    monkeypatch.setattr("bq.decode.memory.SEPARATE_FROM", separate_from)
    model, sources, rng = toy.random_model(), toy.sequences([7, 30, 1]), np.random.default_rng(0)
    decoder = CachedDecoder(model, Packed.of(sources), beams=3, steps=18)
    assert isinstance(decoder.memory, kind)
    histories = [[[] for _ in range(3)] for _ in sources]
    parents, tokens = torch.zeros(3, 3).long(), torch.full((3, 3), START)
    for step in range(18):
        cached = decoder.logits(parents, tokens).log_softmax(-1)
        expected = [
            torch.stack([uncached(model, s, h)[-1] for h in own]) for s, own in zip(sources, histories, strict=True)
        ]
        assert_close(cached, torch.stack(expected), atol=1e-4, rtol=1e-4)
        if step == 2:
            decoder.keep(torch.tensor([0, 2]))
            sources, histories = sources[::2], histories[::2]
        parents, tokens = (torch.from_numpy(rng.integers(high, size=(len(sources), 3))) for high in (3, 50))
        histories = [[[*own[parents[d, b]], int(tokens[d, b])] for b in range(3)] for d, own in enumerate(histories)]


def test_beam_one_equals_greedy():
    model, sources = toy.random_model(vocabulary=8), toy.sequences(range(1, 25), vocabulary=8)
    model.head.project.bias[END] += 1.0
    results = search(model, sources, beams=1, min_tokens=0, max_tokens=10)
    for source, result in zip(sources, results, strict=True):
        greedy = []
        while len(greedy) < 10 and END not in greedy:
            greedy.append(int(uncached(model, source, greedy)[-1].argmax()))
        assert result.tokens + [END] * result.ended == greedy


@pytest.mark.parametrize("min_tokens", [0, 2])
@pytest.mark.parametrize("length_penalty", [0.0, 1.0])
def test_a_wide_beam_equals_exhaustive_search(length_penalty, min_tokens):
    model, sources = toy.random_model(vocabulary=5), toy.sequences([3, 9, 5], vocabulary=5)
    words = [0, 1, 3, 4]
    every = [[*body, END] for n in range(min_tokens, 4) for body in product(words, repeat=n)]
    every += map(list, product(words, repeat=4))
    results = search(model, sources, beams=400, min_tokens=min_tokens, max_tokens=4, length_penalty=length_penalty)
    for source, result in zip(sources, results, strict=True):
        scores = [float(uncached(model, source, t)[range(len(t)), t].sum()) / len(t) ** length_penalty for t in every]
        assert result.tokens + [END] * result.ended == every[np.argmax(scores)]
        assert result.score == pytest.approx(max(scores), abs=1e-4)


@given(
    beams=st.integers(2, 5),
    min_tokens=st.integers(0, 6),
    length_penalty=st.sampled_from([0.0, 1.0, 2.0]),
    no_repeat_ngram=st.sampled_from([0, 2, 3]),
    end_bias=st.sampled_from([1.0, 2.0, 3.0]),
)
def test_results_equal_transformers_generate(end_bias, **settings):
    theirs, sources = reference.encoder_decoder(), toy.sequences([9, 40, 2, 17, 25])
    theirs.decoder.lm_head.bias[END] += end_bias
    theirs.decoder.lm_head.bias[[START, reference.PAD]] = -100  # transformers gives padding no position
    ids = reference.padded(sources)
    expected = theirs.generate(
        ids,
        attention_mask=ids != reference.PAD,
        num_beams=settings["beams"],
        min_new_tokens=settings["min_tokens"],
        max_new_tokens=12,
        length_penalty=settings["length_penalty"],
        no_repeat_ngram_size=settings["no_repeat_ngram"],
        decoder_start_token_id=START,
        eos_token_id=END,
        pad_token_id=reference.PAD,
    )
    ours = search(
        build(reference.SEQ2SEQ, reference.seq2seq_weights(theirs)).eval(), sources, max_tokens=12, **settings
    )
    assert [result.tokens for result in ours] == [[t for t in row if t > END] for row in expected.tolist()]
