import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import bq
from bq.data import synthetic
from bq.data.vocabulary import Vocabulary
from bq.decode.names import Letters, NamePenalty

DOCUMENT = (
    "OSLO - Seven crews of Ingrid Halvorsen paid $5.7 million and 1,200 more to Zürich, side by side, in the U.S."
)
CORPUS = [
    DOCUMENT,
    "the harbor and the harbor said that Bergen paid in time",
    *(row.document for row in synthetic.reports(50, 0)),
]


@pytest.fixture(scope="module")
def small():
    """It cuts most words into several tokens."""
    vocabulary = Vocabulary.train(CORPUS * 2, 900)
    return vocabulary, Letters.of(vocabulary, torch.device("cpu"))


def paid(small, summary, document=DOCUMENT):
    vocabulary, letters = small
    source, written = vocabulary.sources([document, f" {summary}"], 500)
    names, total = NamePenalty([source.ids], vocabulary, letters, 1, beams=1), 0
    for token in torch.from_numpy(written.ids[1:]).long().view(-1, 1, 1):
        total += int(names.of(token[..., None]))
        names.follow(torch.zeros_like(token), token)
    return total


@pytest.mark.parametrize(
    "summary",
    [
        "crews of Ingrid Halvorsen paid.",
        "crews in Oslo, in Zurich, in Zürich and in the U.S. paid",
        "7 crews paid 1200, or 1,200, of 5.7 million.",
        "it is Halvorsen's. Nobody else paid",
        "paid side by side in time in Oslo",
    ],
)
def test_the_documents_own_names_and_numbers_are_free_in_any_spelling(small, summary):
    assert paid(small, summary) == 0


@pytest.mark.parametrize(
    "summary",
    [
        "crews in Bergen paid",
        "crews of Ingrid Bergen paid",
        "crews of Halvorsson paid",
        "crews of Halvor paid",
        "crews of Halvor",
        "they paid 7.5 million",
        "they paid 12",
        "crews in the U.N. paid",
        "crews paid in in time",
        "the harbor and harbor",
    ],
)
def test_a_name_a_number_or_a_stutter_that_the_document_lacks_pays_once(small, summary):
    assert paid(small, summary) == 1


@given(
    st.lists(
        st.sampled_from([*DOCUMENT.split(), "Čapek", "B52", "1990s", "in", "Bora", "(O'Neil)", "3-1", "東京"]),
        max_size=12,
    )
)
def test_copying_a_document_is_free(small, words):
    assert paid(small, " ".join(words), f"so {' '.join(words)}") == 0


@given(st.integers(0, 1000))
def test_each_beam_pays_for_its_own_history_and_document(small, seed):
    (vocabulary, letters), rng = small, np.random.default_rng(seed)
    sources = [source.ids for source in vocabulary.sources(CORPUS[:3], 500)]
    pool, names = (
        torch.from_numpy(rng.choice(np.concatenate(sources), 12)).long(),
        NamePenalty(sources, vocabulary, letters, 1, 2),
    )
    histories = torch.zeros(3, 2, 0, dtype=torch.long)
    for _ in range(5):
        parents, tokens = torch.from_numpy(rng.integers(2, size=(3, 2))), pool[rng.integers(12, size=(3, 2))]
        histories = torch.cat([histories.take_along_dim(parents[..., None], 1), tokens[..., None]], -1)
        names.follow(parents, tokens)
    names.keep(torch.tensor([0, 2]))
    for row, together in zip((0, 2), names.of(pool.expand(2, 2, -1)), strict=True):
        alone = NamePenalty([sources[row]], vocabulary, letters, 1, 2)
        for tokens in histories[row].T:
            alone.follow(torch.tensor([[0, 1]]), tokens[None])
        assert torch.equal(together, alone.of(pool.expand(1, 2, -1))[0])


@pytest.mark.parametrize(("method", "merge"), [("plain", None), ("dadu", None), ("dadu-thesis", "lockstep")])
def test_a_weak_model_makes_up_fewer_names_and_numbers(models, method, merge):
    summarizer, texts = bq.Summarizer.load(models[method], "fp32"), [row.document for row in synthetic.reports(40, 5)]
    free, held = (summarizer(texts, merge=merge, name_penalty=size, faithfulness=True) for size in (0, 20))
    before, after = (sum(len(each.faithfulness.unsupported) for each in own) for own in (free, held))
    assert after < before / 2
    assert held[:8] == [summarizer(text, merge=merge, name_penalty=20, faithfulness=True) for text in texts[:8]]
