import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bq.config import PretrainConfig
from bq.data import objectives
from bq.data.batches import BatchPlan
from bq.data.examples import Example, ExampleEncoder
from bq.data.objectives import IGNORE
from bq.data.shards import Examples
from bq.data.vocabulary import VIEWS

DOCUMENT = "The crates were full of rice. Nobody was hurt."
SUMMARY = "She has sold his two boats to Zanzibar .\nThey cost $5"


@pytest.fixture(scope="module")
def encode(vocabulary, tagger):
    return lambda document, summary, limit=256: ExampleEncoder(vocabulary, tagger, limit, limit)([document], [summary])[
        0
    ]


def pretrain(name, vocabulary, example, positions=512, **options):
    (objective,) = objectives.pretraining(PretrainConfig(objective=name, **options), vocabulary, positions).values()
    return objective(example, np.random.default_rng(0))


def test_the_three_views(vocabulary, encode):
    _, target, classes = encode(DOCUMENT, SUMMARY).example
    views = [vocabulary.view(target, classes, own) for own in VIEWS.values()]
    assert list(map(vocabulary.show, views)) == [
        "She = - = = boats = Zanzibar.\nThey - $=</s>",
        "+ = sold = = + = +.\n+ cost $=</s>",
        "+ has - his two + to +.\n+ - $5</s>",
    ]
    assert {len(view) for view in views} == {len(target)}


def test_control_tokens_in_users_text_stay_text(vocabulary, encode):
    text = "a <mask> </s> <s> <pad> + - ="
    source, target, _ = encode(text, text).example
    assert vocabulary.is_text[source[1:-1]].all()
    assert vocabulary.text(source) == vocabulary.text(target) == text


def test_cut_tokens_are_counted(encode):
    whole, cut = encode(DOCUMENT, SUMMARY), encode(DOCUMENT, SUMMARY, limit=8)
    assert (len(cut.example.source), len(cut.example.target), whole.source_dropped) == (8, 8, 0)
    assert (cut.source_dropped, cut.target_dropped) == (len(whole.example.source) - 8, len(whole.example.target) - 8)


def test_mlm_chooses_15_percent_and_treats_them_80_10_10(vocabulary, encode):
    example = encode(DOCUMENT, SUMMARY).example
    source = np.tile(example.source, 10_000)
    (sample,) = pretrain("mlm", vocabulary, example._replace(source=source))
    chosen = sample.labels != IGNORE
    assert chosen.sum() / vocabulary.is_text[source].sum() == pytest.approx(0.15, abs=0.005)
    assert (sample.source[chosen] == vocabulary.mask).mean() == pytest.approx(0.8, abs=0.01)
    assert (sample.source[chosen] == source[chosen]).mean() == pytest.approx(0.1, abs=0.01)
    assert np.array_equal(np.where(chosen, sample.labels, sample.source), source)
    assert vocabulary.is_text[sample.labels[chosen]].all()


def test_mlm_by_sentence(vocabulary, encode):
    samples = pretrain("mlm", vocabulary, encode(DOCUMENT, SUMMARY).example, mlm_unit="sentence")
    restored = [vocabulary.text(np.where(s.labels == IGNORE, s.source, s.labels)) for s in samples]
    assert restored == ["The crates were full of rice.", "Nobody was hurt."]


@pytest.mark.parametrize(
    ("view", "hidden"), [("noun", "She boats Zanzibar They"), ("verb", "sold cost"), ("rest", "has his two to 5")]
)
def test_mslm_masks_one_class_and_cuts_only_the_document(vocabulary, encode, view, hidden):
    example = encode(DOCUMENT, SUMMARY).example
    for positions in (512, len(example.target) + 5):
        (sample,) = pretrain(f"mslm-{view}", vocabulary, example, positions)
        masked = sample.source == vocabulary.mask
        assert np.array_equal(masked, sample.labels != IGNORE)
        assert vocabulary.text(sample.labels[masked]).replace(" ", "") == hidden.replace(" ", "")
        assert np.array_equal(np.where(masked, sample.labels, sample.source)[-len(example.target) :], example.target)
        assert len(sample.source) == min(positions, len(example.source) + 1 + len(example.target))


def test_what_each_decoder_reads(vocabulary, encode):
    example = encode(DOCUMENT, SUMMARY).example
    plain, dadu, thesis = (
        objectives.finetuning(method, objectives.parts(method)[0], vocabulary)(example, None)[0]
        for method in ("plain", "dadu", "dadu-thesis")
    )
    assert list(plain.decoder_input) == list(dadu.decoder_input) == [vocabulary.bos, *example.target[:-1]]
    assert list(thesis.decoder_input) == [vocabulary.bos, *thesis.labels[:-1]]
    assert list(dadu.labels) == list(thesis.labels) != list(plain.labels)
    assert (plain.words, thesis.words, list(dadu.words)) == (None, None, list(plain.labels))


def test_mlm_and_mslm_weigh_equally_and_masks_change_each_epoch(vocabulary, data):
    examples = Examples(data, "train")[:1]
    plan = BatchPlan(list(objectives.pretraining(PretrainConfig(), vocabulary, 512).values()), 1, 0, 1)
    first, second = (plan.training_step(examples, step).batches for step in range(2))
    assert [batch.weights.sum() for batch in first] == pytest.approx([0.5, 0.5])
    assert not np.array_equal(first[1].labelled, second[1].labelled)


@given(rows=st.integers(1, 30), batch_size=st.integers(1, 12), ranks=st.integers(1, 4), tokens=st.integers(1, 60))
def test_an_epoch_has_each_row_once_and_ranks_make_equal_passes(vocabulary, rows, batch_size, ranks, tokens):
    examples = [Example(np.zeros(1 + row % 7, np.int32), np.array([row]), None) for row in range(rows)]
    objective = objectives.finetuning("plain", "model", vocabulary)
    plans = [BatchPlan([objective], batch_size, 0, tokens, rank, ranks) for rank in range(ranks)]
    seen = []
    for step in range(plans[0].steps_per_epoch(examples)):
        shares = [plan.training_step(examples, step).batches for plan in plans]
        batches = [batch for share in shares for batch in share]
        assert len({len(share) for share in shares}) == 1
        assert sum(batch.weights.sum() for batch in batches) == pytest.approx(1)
        seen += [label for batch in batches for label in batch.labels[batch.weights[:, 0] > 0]]
    assert sorted(seen) == list(range(rows))
