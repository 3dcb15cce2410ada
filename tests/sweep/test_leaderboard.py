import numpy as np
import pytest

from bq import load_job
from bq.evaluate.rouge import METRICS
from bq.sweep import leaderboard
from bq.sweep.trials import Outcome, expand

NOISE = np.random.default_rng(0).normal(0, 5, (8, 200))
NOISE -= NOISE.mean(1, keepdims=True)


def finished(mean, row):
    scores = {"plain": dict.fromkeys(METRICS, mean)}
    return Outcome(status="finished", scores=scores, each=(mean + NOISE[row]).tolist(), documents="same")


@pytest.fixture
def board(tmp_path):
    sweep = {"space": {"decode.beams": [1, 2, 3, 4, 5], "seed": [0, 1]}, "published": {"beams=2": [1, 2, 3]}}
    job = load_job({"data": {"path": "x"}, "sweep": sweep})
    trials = expand(job)
    means = 30, 10, 24, 26, 24.9, 24.9  # the first setting has the luckiest seed
    others = [Outcome(status="stopped", curve={1: 99})] * 2 + [Outcome(status="failed", error="<script>x</script>")] * 2
    for trial, outcome in zip(trials, [*map(finished, means, range(6), strict=True), *others], strict=True):
        trial.outcome = outcome
    report = {"systems": {"plain": {"training": {}} | {metric: {"f1": 7.0} for metric in METRICS}, "lead": {}}}
    board = leaderboard.build(job, leaderboard.group(trials), {trial.name: report for trial in trials[2:4]})
    leaderboard.write(tmp_path, board, trials[2].job)
    return board


def test_settings_are_ranked_by_their_mean_over_seeds(board):
    assert [(row["label"], row["status"]) for row in board["rows"]] == [
        *((f"beams={beams}", "2 of 2 seeds finished") for beams in (2, 3, 1)),
        ("beams=4", "stopped at 25%"),
        ("beams=5", "failed"),
    ]
    assert board["rows"][0]["validation"]["plain"]["rouge2"] == {"mean": 25, "sd": pytest.approx(2**0.5)}
    assert [row["versus_best"]["verdict"] for row in board["rows"][1:3]] == ["no clear difference", "worse"]
    assert [(line["label"], line["published"]) for line in board["test"]] == [("beams=2", [1, 2, 3])]


def test_the_page_keeps_text_as_text_and_the_best_job_loads(board, tmp_path):
    page = (tmp_path / "leaderboard.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert load_job(tmp_path / "best.yaml").decode.beams == 2
