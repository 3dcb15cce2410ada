import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bq import BqError, Job, load_job
from bq.config import DecodeConfig, changes, dotted_keys
from bq.recipes import RECIPES

MINIMAL = {"data": {"path": "corpus.csv"}}
JOBS = sorted({*RECIPES.glob("*.yaml")} - {RECIPES / "serve.yaml"})


@pytest.mark.parametrize("recipe", JOBS, ids=lambda path: path.stem)
def test_every_recipe_is_valid_and_survives_saving(recipe, tmp_path):
    job = load_job(recipe)
    (tmp_path / "saved.yaml").write_text(job.to_yaml())
    assert job.name == recipe.stem
    assert load_job(tmp_path / "saved.yaml") == job


def test_the_template_shows_the_defaults():
    assert load_job(RECIPES / "template.yaml") == load_job(MINIMAL, ["name=template"])


def test_the_docs_list_every_key():
    text = "".join((Path(__file__).parents[1] / "docs" / page).read_text() for page in ("job-file.md", "sweeps.md"))
    names = {key.split(".")[-1] for key in dotted_keys(Job)}
    assert names - set(re.findall(r"`(\w+)`", text)) == set()


def test_overrides_are_typed_and_leave_their_source_alone():
    overrides = "finetune.learning_rate=1e-4", "finetune.methods=plain,dadu", "name=2024", "data.limit=5"
    job = load_job(MINIMAL, overrides)
    assert (job.finetune.learning_rate, job.finetune.methods, job.name) == (1e-4, ["plain", "dadu"], "2024")
    assert load_job(job, ["data.limit=null"]).data.limit is None
    assert MINIMAL["data"] == {"path": "corpus.csv"}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("finetune.epoch=3", "finetune.epoch: unknown key; did you mean `finetune.epochs`?"),
        ("beams=2", "did you mean `decode.beams`?"),
        ("fintune.epochs=2", "did you mean `finetune`?"),
        ("finetune.epochs=0", "finetune.epochs: Input should be greater than 0"),
        ("finetune.methods=[dudu]", "'dadu', 'plain' or 'dadu-thesis'"),
        ("model.layers=2", "`layers` needs `init: scratch`"),
        ("decode.merge=positional", "needs dadu-thesis"),
        ("name=../elsewhere", "name:"),
        ("epochs", "not of the form key=value"),
        ("seed=[", "not valid YAML"),
    ],
)
def test_mistakes_get_one_line_that_names_them(override, message):
    with pytest.raises(BqError, match=re.escape(message)) as error:
        load_job(MINIMAL, [override])
    assert "\n" not in str(error.value)


def test_a_job_is_named_after_its_file_and_may_have_empty_sections(tmp_path):
    (tmp_path / "tickets.yaml").write_text("data: {path: x.csv}\nmodel:\n", encoding="utf-16")
    assert load_job(tmp_path / "tickets.yaml") == load_job({"name": "tickets", "data": {"path": "x.csv"}})


def test_changes_are_listed(tmp_path):
    (tmp_path / "job.yaml").write_text(load_job(MINIMAL).to_yaml())
    assert changes(tmp_path / "job.yaml", load_job(MINIMAL, ["finetune.epochs=2"])) == ["finetune.epochs: 5 -> 2"]


@given(st.sampled_from(["min_tokens", "max_tokens"]), st.integers(1, 200))
def test_a_given_length_wins_over_the_stored_ones(key, value):
    merged = DecodeConfig(beams=2, min_tokens=40, max_tokens=96).overridden(DecodeConfig(**{key: value}))
    assert (getattr(merged, key), merged.beams) == (value, 2)
    assert merged.min_tokens < merged.max_tokens


@pytest.mark.parametrize(
    ("overrides", "pretrains"),
    [
        ([], False),
        (["model.init=scratch"], True),
        (["model.init=scratch", "pretrain.objective=none"], False),
        (["pretrain.objective=mlm"], True),
        (["pretrain.data.path=more.txt"], True),
    ],
)
def test_a_checkpoint_is_pretrained_further_only_on_request(overrides, pretrains):
    assert load_job(MINIMAL, overrides).pretrains == pretrains
