import re
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from bq.data.examples import ExampleEncoder, target_text
from bq.data.objectives import WORD_SHARE
from bq.data.vocabulary import SYMBOLS, VIEWS, Vocabulary, WordClass
from bq.decode.merge import merge_positional
from bq.decode.scorers import Lockstep, OneModel, Summed, Tokens
from bq.decode.search import SearchSettings, beam_search
from bq.decode.summary import describe_views

# Table 6 of C. Zhang's thesis (AUT, 2022).
TABLE_6 = (
    "= page - = show Transcript. - = Transcript = - students = - comprehension = vocabulary. "
    "= = bottom = = page, comment = = chance = = - = CNN Student News.",
    "= + includes = + +. Use = + = help + = reading + = +.",
    "This + - the + +. - the + to - + with - + and +, + + + -. The +'s + - +' + of + in the +.",
)
PIECES = [
    "She",
    "sold",
    "Lima's",
    "well-known",
    "(rice)",
    "isn't",
    "U.S.",
    "$5",
    "+",
    "-",
    "=",
    "1,000",
    '"Great"',
    "café",
    "東京",
    "🙂",
    "<mask>",
    ",",
    ".",
    "\n",
    "and/or",
]
summaries = st.lists(st.sampled_from(PIECES), min_size=1, max_size=15).map(" ".join).filter(str.strip)


def parse_view(text, vocabulary):
    ids = []
    for piece in re.split(r"( [-+=])", " " + text):
        if re.fullmatch(r" [-+=]", piece):
            ids.append(vocabulary.first_placeholder + 2 * SYMBOLS.index(piece[1]))
        else:
            ids += vocabulary.tokenizer.encode(piece).ids
    return ids


def encode(summary, vocabulary, tagger):
    return ExampleEncoder(vocabulary, tagger, 16, 256)(["A document."], [summary])[0].example


def gold_views(example, vocabulary):
    return [vocabulary.view(example.target, example.classes, own).tolist() for own in VIEWS.values()]


def test_table_6():
    # So small that words have subwords, but with one token for 's, as in RoBERTa's.
    vocabulary = Vocabulary.train([" " + view for view in TABLE_6] * 2 + ["it's"] * 50, 330)
    merged = vocabulary.text(merge_positional(*(parse_view(view, vocabulary) for view in TABLE_6), vocabulary)[0])
    assert merged == (
        "This page includes the show Transcript. "
        "Use the Transcript to help students with reading comprehension and vocabulary. "
        "The's bottom of in page, comment the chance CNN Student News."
    )


@given(summaries)
def test_the_gold_views_merge_back_by_position(vocabulary, tagger, summary):
    example = encode(summary, vocabulary, tagger)
    merged, writers = merge_positional(*gold_views(example, vocabulary), vocabulary)
    assert writers == (example.classes % WordClass.NONE).tolist()  # punctuation comes from the noun view
    assert merged == example.target.tolist()
    assert vocabulary.text(merged) == target_text(summary).replace("\n ", "\n").strip()


def test_a_word_that_followed_a_quote_gets_its_space(vocabulary):
    views = [parse_view(view, vocabulary) for view in ("Staff - Lima.", '+ "visited" +.', "+ - +.")]
    assert vocabulary.text(merge_positional(*views, vocabulary)[0]) == "Staff visited Lima."


class Oracle:
    """A decoder that is nearly sure of one sequence, and notes what its best beam is given to read."""

    def __init__(self, ids, size):
        self.ids, self.size, self.read, self.ancestry = ids, size, [], torch.zeros(1)

    def logits(self, parents, tokens):
        wanted = torch.tensor(self.ids[min(len(self.read), len(self.ids) - 1)])
        self.read.append(int(tokens[0, 0]))
        return 20.0 * torch.nn.functional.one_hot(wanted, self.size).expand(*tokens.shape, -1)


@given(summaries, st.booleans())
def test_the_gold_views_merge_back_in_lockstep(vocabulary, tagger, summary, read_views):
    example = encode(summary, vocabulary, tagger)
    views, target = gold_views(example, vocabulary), example.target.tolist()
    oracles = [Oracle(view, vocabulary.size) for view in views]
    scorer = (Lockstep if read_views else Summed)(oracles, Tokens(vocabulary, torch.device("cpu")))
    (best,) = beam_search(scorer, SearchSettings(beams=1, min_tokens=0, max_tokens=256))
    assert best.tokens == target[:-1]
    described = describe_views(best.tokens, best.writers, None, vocabulary)
    assert [described.noun, described.verb, described.rest] == [vocabulary.show(view[:-1]) for view in views]
    assert "".join(span.text for span in described.spans) == vocabulary.text(target)
    for oracle, view in zip(oracles, views, strict=True):  # as in training
        assert oracle.read == [vocabulary.bos, *(view if read_views else target)[:-1]]


def test_lockstep_follows_its_definition(vocabulary):
    models = torch.randn(3, vocabulary.size, generator=torch.Generator().manual_seed(0)).mul(2).softmax(-1)
    p, words = models.double().numpy(), np.flatnonzero(vocabulary.is_word)
    kinds = [words[vocabulary.is_first[words]], words[~vocabulary.is_first[words]]]

    def opinion(model, word_class, later):
        own = p[model, kinds[later]].sum()
        return own if model == word_class else p[model, vocabulary.first_placeholder + 2 * word_class + later]

    slots = {(c, k): np.prod([opinion(m, c, k) for m in range(3)]) ** (1 / 3) for c in range(3) for k in range(2)}
    expected = np.zeros((3, vocabulary.size))
    expected[0, vocabulary.is_classless] = p[:, vocabulary.is_classless].prod(0) ** (1 / 3)
    for (c, k), slot in slots.items():
        expected[c, kinds[k]] = slot * p[c, kinds[k]] / p[c, kinds[k]].sum()
    expected = torch.from_numpy(expected / expected.sum()).float()

    tokens = Tokens(vocabulary, torch.device("cpu"))
    decoders = [SimpleNamespace(ancestry=[0], logits=lambda *_, p=p: p.log()) for p in models]
    scores = Lockstep(decoders, tokens).log_probabilities(None, torch.tensor(0))
    assert_close(scores.exp(), expected.flatten(), atol=1e-8, rtol=1e-4)


@given(st.integers(0, 1000))
def test_summing_views_that_have_learnt_their_labels_restores_the_summarys_distribution(vocabulary, seed):
    rng, ids = np.random.default_rng(seed), np.flatnonzero(vocabulary.is_writable).astype(np.int32)
    tokens = rng.choice(ids, 30)  # some repeat, in another class
    classes = np.where(vocabulary.is_word[tokens], rng.integers(3, size=30), WordClass.NONE).astype(np.uint8)
    count = partial(np.bincount, weights=rng.dirichlet(np.ones(30)), minlength=vocabulary.size)
    views = [
        (1 - WORD_SHARE) * count(vocabulary.view(tokens, classes, own)) + WORD_SHARE * count(tokens)
        for own in VIEWS.values()
    ]
    decoders = [SimpleNamespace(ancestry=[0], logits=lambda *_, p=p: torch.from_numpy(p).log()) for p in views]
    scores = Summed(decoders, Tokens(vocabulary, torch.device("cpu"))).log_probabilities(None, None)
    assert_close(scores.exp(), torch.from_numpy(count(tokens)).float())


@pytest.mark.parametrize(("view", "kept"), [("= = = = = = = .", True), ("Lima Lima Lima Lima Lima .", False)])
def test_blocking_exempts_placeholders_but_not_words(vocabulary, view, kept):
    ids = parse_view(view, vocabulary)
    scorer = OneModel(
        Oracle([*ids, vocabulary.eos], vocabulary.size), Tokens(vocabulary, torch.device("cpu")), WordClass.NOUN
    )
    (best,) = beam_search(scorer, SearchSettings(beams=1, min_tokens=0, max_tokens=30, no_repeat_ngram=3))
    assert (best.tokens == ids) == kept
