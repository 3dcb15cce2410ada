"""That each benchmark runs every system on the same work. No test here depends on a speed."""

import json
from functools import partial

import pytest

from bq.bench.timing import print_race, race, repeated
from tests import toy
from tests.cluster.processes import process_options
from tests.model import reference


def bench(*arguments, **options):
    result = toy.bq("bench", *arguments, "--repeats", 2, "--json", **options)
    assert result.returncode == 0, result.stderr
    rows = json.loads(result.stdout)["rows"]
    assert all(len(row["laps"]) == 2 and row["peak_gib"] > 0 for row in rows)
    return rows


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory, vocabulary):
    folder = tmp_path_factory.mktemp("checkpoints")
    reference.save_bart(folder / "bart", vocabulary, num_beams=2)
    sizes = {"vocab_size": vocabulary.first_placeholder, "max_position_embeddings": 514}
    reference.masked_lm(**sizes).save_pretrained(folder / "roberta")
    vocabulary.save(folder / "roberta")
    return folder


def test_a_race_keeps_the_warm_up_apart_and_compares_outputs(capsys):
    def system(output):
        return partial(map, partial(repeated, work=output.split, repeats=3), ["small"])

    ours, theirs = rows = race({"bq": system("a b c d"), "peer": system("a b c x")})
    assert (ours["times_bq"], len(ours["laps"]), theirs["same_as_bq"]) == (1, 3, 0.75)
    assert theirs["times_bq"] == sorted(theirs["laps"])[1] / sorted(ours["laps"])[1]
    print_race({"work": "splitting", "hardware": "CPU", "rows": rows})
    assert "75%" in capsys.readouterr().out


def test_scoring_gives_the_peers_values():
    rows = bench("score", "--rows", 30)
    assert [(row["system"], row.get("same_as_bq")) for row in rows] == [("bq", None), ("rouge-score", 1)] * 2


def test_preparing_gives_the_peers_tokens_and_classes(checkpoints):
    rows = bench("prepare", checkpoints / "roberta", "--rows", 40)
    assert [(row["system"], row.get("same_as_bq")) for row in rows] == [("bq", None), ("datasets", 1)]


def test_decoding_writes_what_transformers_writes(checkpoints):
    rows = bench("decode", checkpoints / "bart", "--precision", "fp32", "--tokens", 6, "--batch", 1, "--batch", 3)
    assert {row["system"] for row in rows} >= {"bq", "transformers", "ctranslate2"}
    assert [row["same_as_bq"] for row in rows if row["system"] == "transformers"] == [1, 1]


@pytest.mark.parametrize(("method", "peer"), [("plain", "transformers"), ("dadu", "one-view")])
def test_bqs_own_models_have_a_peer(models, method, peer):
    assert [row["system"] for row in bench("decode", models[method], "--tokens", 6, "--batch", 2)] == ["bq", peer]


def test_a_peer_that_cannot_run_the_model_is_refused(models):
    result = toy.bq("bench", "decode", models["plain"], "--peer", "ctranslate2")
    assert (result.returncode, result.stderr) == (
        1,
        "bq: for this model and precision the peers are transformers, not ctranslate2\n",
    )


@pytest.mark.parametrize(("init", "objective"), [("bart", "seq2seq"), ("roberta", "mlm+mslm-noun")])
def test_training_is_timed_beside_trainer(checkpoints, init, objective):
    rows = bench("train", checkpoints / init, "--objective", objective, "--batch", 2)
    assert [row["system"] for row in rows][:2] == ["bq", "Trainer"]


@pytest.mark.ray
@pytest.mark.slow
def test_training_is_timed_with_zero_and_through_ray(checkpoints, tmp_path):
    rows = bench("train", checkpoints / "roberta", "--batch", 2, "--zero", 1, "--ray", **process_options(tmp_path))
    assert {row["system"] for row in rows} >= {"bq", "Trainer", "bq through Ray Train"}
