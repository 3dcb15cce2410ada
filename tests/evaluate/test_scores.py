import json
import random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from bq import BqError, score
from bq.data import synthetic
from bq.data.corpus import Document
from bq.evaluate.baselines import best_lead_length, leads
from bq.evaluate.predictions import paired
from bq.evaluate.report import compare
from bq.evaluate.rouge import METRICS, score_each

WORDS = [
    "the",
    "The",
    "cats",
    "cat",
    "running",
    "runs",
    "ran",
    "café",
    "naïve",
    "1,000",
    "well-known",
    "it's",
    "$5",
    ",",
    "--",
    "İs_x",
    "a\xa0b",
]
texts = st.lists(st.lists(st.sampled_from(WORDS), max_size=8).map(" ".join), min_size=1, max_size=3).map("\n".join)


@given(st.lists(st.tuples(texts, texts), min_size=1, max_size=4))
def test_scores_are_the_plain_mean_of_rouge_scores(pairs):
    expected = [RougeScorer(METRICS, use_stemmer=True).score(reference, prediction) for prediction, reference in pairs]
    ours = score(*zip(*pairs, strict=True))
    for metric in METRICS:
        means = [100 * fmean(figures) for figures in zip(*(row[metric] for row in expected), strict=True)]
        assert [ours[metric][name] for name in ("precision", "recall", "f1")] == pytest.approx(means, abs=1e-9)


def test_every_value_is_identical_where_many_subsequences_tie():
    rng, scorer = random.Random(0), RougeScorer(METRICS, use_stemmer=True)

    def text():
        return "\n".join(" ".join(rng.choices("abcde", k=rng.choice([0, 1, 3, 9, 80]))) for _ in range(3))

    pairs = [(text(), [text() for _ in range(rng.randint(1, 2))]) for _ in range(300)]
    expected = (scorer.score_multi(references, prediction) for prediction, references in pairs)
    values = [[[100 * figure for figure in each[metric]] for metric in METRICS] for each in expected]
    assert score_each(*zip(*pairs, strict=True)).tolist() == values


@pytest.mark.parametrize("between", ["\n", " "])
def test_swapping_two_sentences_lowers_l_but_not_lsum(between):
    first, second = "A storm closed the port.", "Ships waited two days."
    scores = score([second + between + first], [first + between + second])
    assert scores["rougeL"]["f1"] < 60
    assert scores["rougeLsum"]["f1"] == 100


def test_intervals_are_seeded_and_hold_the_mean():
    predictions, references = ([row.summary for row in synthetic.reports(50, seed)] for seed in (1, 2))
    scores = score(predictions, references)
    low, high = scores["rouge1"]["f1_interval"]
    assert low < scores["rouge1"]["f1"] < high
    assert score(predictions, references) == scores


@pytest.mark.parametrize(
    ("prediction", "reference"),
    [("Шторм закрыл мост", "шторм закрыл порт"), ("港口开", "港口关"), ("आज बंदरगाह खुला", "आज बंदरगाह बंद")],
)
def test_other_scripts_are_scored_on_their_own_words(prediction, reference):
    scores = score([prediction], [reference])
    assert (scores["rouge1"]["f1"], scores["rouge2"]["f1"]) == pytest.approx((200 / 3, 50))
    assert scores["signature"].endswith("non-latin-pairs:1")


@pytest.mark.parametrize(
    ("pair", "message"),
    [((["a"], []), "1 predictions for 0"), (([], []), "nothing"), ((["a " * 5001], ["a"]), "5,000")],
)
def test_unscorable_input_is_refused(pair, message):
    with pytest.raises(BqError, match=message):
        score(*pair)


def test_the_lead_length_is_chosen_by_score():
    documents = [Document("1", "Rain fell. Roads closed. Shops shut. Nobody minded.", "Rain fell and roads closed.")]
    assert best_lead_length(documents) == 2
    assert leads(documents, [2]) == {2: ["Rain fell.\nRoads closed."]}


def test_the_report_shows_collapsed_empty_and_cut_off_outputs():
    records = [
        {"summary": "same", "finish_reason": "length"},
        {"summary": "same", "finish_reason": "stop"},
        {"summary": "same", "finish_reason": "stop"},
        {"summary": "", "finish_reason": "stop"},
    ]
    outputs = compare([Document("1", "d", "s")] * 4, {"system": records})["systems"]["system"]["outputs"]
    assert (outputs["distinct_share"], outputs["empty_share"], outputs["cut_off_share"]) == (0.5, 0.25, 0.25)
    assert outputs["documents_cut_share"] is None  # these records do not say


def jsonl(path, **summaries):
    path.write_text("".join(json.dumps({"id": id, "summary": text}) + "\n" for id, text in summaries.items()))
    return str(path)


def test_files_pair_by_id_or_else_by_order(tmp_path):
    references = jsonl(tmp_path / "r.jsonl", a="A", b="B", c="C")
    assert paired(jsonl(tmp_path / "p.jsonl", c="z", a=""), references) == (["z", ""], ["C", "A"])
    (tmp_path / "p.txt").write_bytes(b"x\r\n\r\nz\r\n\r\n")
    assert paired(str(tmp_path / "p.txt"), references) == (["x", "", "z"], ["A", "B", "C"])


def test_files_that_do_not_pair_are_refused(tmp_path):
    references = jsonl(tmp_path / "r.jsonl", a="A", b="B")
    with pytest.raises(BqError, match="line 2 has the id 'q'"):
        paired(jsonl(tmp_path / "p.jsonl", a="x", q="y"), references)
    (tmp_path / "p.txt").write_text("x\n")
    with pytest.raises(BqError, match=r"has 1 summaries and .* has 2"):
        paired(str(tmp_path / "p.txt"), references)


def test_of_several_references_the_best_counts():
    alone = score(["a storm closed it"], ["a storm shut it"])
    assert score(["a storm closed it"], [["nothing alike", "a storm shut it"]]) == alone
