import json

import pytest

import bq
from bq.data import synthetic
from tests.model import reference

TEXTS = [row.document for row in synthetic.reports(12, seed=3)]
LIKE_BART_LARGE_CNN = {"forced_bos_token_id": 0, "forced_eos_token_id": 2, "early_stopping": True, "length_penalty": 2}


@pytest.mark.parametrize("beams", [1, 4])
@pytest.mark.parametrize("settings", [LIKE_BART_LARGE_CNN, {"forced_eos_token_id": None}], ids=["forced", "free"])
def test_summaries_equal_transformers_generate_under_the_checkpoints_settings(tmp_path, vocabulary, settings, beams):
    settings = settings | {"num_beams": beams, "min_length": 6, "max_length": 14, "no_repeat_ngram_size": 2}
    if beams == 1:
        settings = {key: value for key, value in settings.items() if key not in ("early_stopping", "length_penalty")}
    theirs = reference.save_bart(tmp_path, vocabulary, **settings)
    ids = reference.padded([source.ids for source in vocabulary.sources(TEXTS, 512)])
    expected = theirs.generate(ids, attention_mask=ids != reference.PAD)
    summaries = bq.Summarizer.load(tmp_path, "fp32", "cpu")(TEXTS)
    assert [summary.text for summary in summaries] == [vocabulary.text(row) for row in expected]
    cut = ~(expected[:, 1 : 13 if settings["forced_eos_token_id"] else 14] == vocabulary.eos).any(1)
    assert [summary.finish_reason == "length" for summary in summaries] == cut.tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "t5"}, "is a t5 model; bq summarizes with BART"),
        ({"scale_embedding": True}, "has scale_embedding=True"),
        ({"encoder_layers": 3}, "has no weight 'encoder.layers.2"),
    ],
)
def test_what_bq_cannot_run_is_refused(tmp_path, vocabulary, change, message):
    reference.save_bart(tmp_path, vocabulary)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(bq.BqError, match=message):
        bq.Summarizer.load(tmp_path)


def test_a_mistyped_run_is_not_looked_up_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    with pytest.raises(bq.BqError, match="runs/typo is not a bq run folder"):
        bq.Summarizer.load("runs/typo")
