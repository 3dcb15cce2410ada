import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bq import BqError, load_job
from bq.recipes import RECIPES
from bq.sweep.trials import check_overrides, expand

MINIMAL = {"data": {"path": "corpus.csv"}}


def trials(*overrides, **sweep):
    return expand(load_job(MINIMAL | {"sweep": sweep}, overrides))


def test_a_grid_crosses_cases_keys_and_seeds():
    space = {"pretrain.epochs": [1, 2], "finetune.epochs": [3], "finetune.methods": [["plain"]], "seed": [0, 1]}
    found = trials(space=space, cases={"a": {"decode": {"beams": 1}}, "b/../c": {"decode.beams": 2}})
    assert [(t.job.decode.beams, t.job.pretrain.epochs, t.job.seed) for t in found] == [
        (beams, epochs, seed) for beams in (1, 2) for epochs in (1, 2) for seed in (0, 1)
    ]
    assert found[0].label == found[1].label == "a pretrain.epochs=1 finetune.epochs=3 methods=plain"
    assert len({trial.folder.root for trial in found}) == 8
    assert {trial.folder.root.parent.name for trial in found} == {"trials"}


@pytest.mark.parametrize("override", ["sweep.space.decode.beams=[1,8]", "sweep.space.decode.beams=1,8"])
def test_an_override_replaces_a_key_of_the_space(override):
    assert [trial.job.decode.beams for trial in trials(override, space={"decode.beams": [2, 3, 4]})] == [1, 8]


@given(st.integers(0, 100), st.integers(1, 12))
def test_random_draws_stay_in_range_and_more_samples_keep_the_earlier_trials(seed, samples):
    space = {
        "finetune.learning_rate": {"low": "1e-5", "high": 1e-3, "log": True},
        "decode.beams": {"low": 1, "high": 3},
    }
    few, more = (trials(f"seed={seed}", space=space, samples=count) for count in (samples, samples + 2))
    assert [trial.name for trial in few] == [trial.name for trial in more[:samples]]
    assert len(few) == samples
    assert all(1e-5 <= trial.job.finetune.learning_rate <= 1e-3 and 1 <= trial.job.decode.beams <= 3 for trial in more)


def test_a_changed_job_gives_other_trials_unless_only_its_scale_changed():
    changes = "seed=0", "scale.workers=2", "finetune.epochs=1"
    same, scaled, changed = (trials(change, space={"decode.beams": [1]})[0].name for change in changes)
    assert same == scaled != changed


def test_an_invalid_combination_is_one_failed_trial():
    good, bad = trials(space={"finetune.methods": ["dadu-thesis", "plain"], "decode.merge": ["positional"]})
    assert (good.outcome, bad.outcome.status) == (None, "failed")
    assert "needs dadu-thesis" in bad.outcome.error


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({}, "nothing to sweep"),
        ({"space": {"finetune.epoch": [1]}}, "did you mean `finetune.epochs`?"),
        ({"space": {"storage": ["a"]}}, "cannot vary `storage`"),
        ({"cases": {"a": {"decode": {"beam": 1}}}}, "did you mean `decode.beams`?"),
        ({"space": {"decode.beams": []}}, "at least 1 item"),
        ({"space": {"decode.beams": [0]}}, "decode.beams: Input should be greater"),
        ({"space": {"decode.beams": {"low": 1, "high": 4}}}, "set sweep.samples"),
        ({"space": {"decode.beams": {"low": 4, "high": 1}}}, "low below high"),
        ({"space": {"seed": [0, 1], "decode.min_tokens": list(range(501))}}, "over 1,000 trials"),
    ],
)
def test_mistakes_are_named(sweep, message):
    with pytest.raises(BqError, match=re.escape(message)):
        trials(**sweep)


def test_overriding_a_swept_key_is_refused():
    with pytest.raises(BqError, match=r"set sweep\.cases\.reviews\.data\.path, sweep\.cases\.cnn\.data\.path"):
        check_overrides(load_job(RECIPES / "table15.yaml"), ["data.path=x"])


@pytest.mark.parametrize(("recipe", "count", "pretrainings"), [("table15", 6, 3), ("table16", 3, 3)])
def test_the_table_recipes_pretrain_on_the_first_half(recipe, count, pretrainings):
    job = load_job(RECIPES / f"{recipe}.yaml")
    found = expand(job)
    assert (len(found), len({trial.job.pretrain for trial in found})) == (count, pretrainings)
    assert {trial.job.pretrain_data().half for trial in found} == {"first"}
    assert job.sweep.published.keys() <= {trial.label for trial in found}
