"""`dadu`'s views, which continue a plain model."""

import pytest
import torch
from torch.nn.functional import cross_entropy, one_hot
from torch.testing import assert_close

from bq.data.objectives import WORD_SHARE, parts
from bq.model.saved import SavedModel
from bq.model.start import Start
from bq.model.transformer import label_losses
from bq.train.loop import Trainer
from bq.train.task import Schedule
from tests import toy


@pytest.fixture(scope="module")
def plain(models):
    return SavedModel.open(models["plain"])


def view(data, folder, plain, part, *settings):
    start = Start("plain", "toy", plain.weights_file("model"))
    return toy.task(data, folder, *settings, method="dadu", part=part, start=start)


def test_two_labels_are_a_soft_target():
    generator = torch.Generator().manual_seed(0)
    logits, labels = torch.randn(20, 5, generator=generator), torch.randint(5, (20, 2), generator=generator)
    target = (1 - WORD_SHARE) * one_hot(labels[:, 0], 5) + WORD_SHARE * one_hot(labels[:, 1], 5)
    assert_close(label_losses(logits, labels), cross_entropy(logits, target, reduction="none"))


@pytest.mark.parametrize("part", parts("dadu"))
def test_the_placeholders_are_fitted_and_nothing_else_changes(data, tmp_path, vocabulary, plain, part):
    trainer, unfitted = Trainer(view(data, tmp_path, plain, part), toy.CPU), plain.load("model")
    fitted = trainer.validate(trainer.held_out)
    with torch.no_grad():
        for name in ("weight", "bias"):
            ours, theirs = (getattr(model.head.project, name) for model in (trainer.model, unfitted))
            ours[vocabulary.placeholders] = theirs[vocabulary.placeholders]
    assert_close(trainer.model.state_dict(), unfitted.state_dict(), atol=0, rtol=0)
    assert fitted < trainer.validate(trainer.held_out) / 2


def test_a_resumed_view_equals_an_unbroken_one(data, tmp_path, plain):
    whole, broken = (view(data, tmp_path / name, plain, "verb", "finetune.view_steps=4") for name in "ab")
    Trainer(whole, toy.CPU).run()
    Trainer(broken, toy.CPU).run(lambda progress: progress.step == 2)
    Trainer(broken, toy.CPU).run()
    assert_close(broken.checkpoints.read(4), whole.checkpoints.read(4), atol=0, rtol=0)


def test_each_view_takes_other_rows(data, tmp_path, plain):
    trainers = [Trainer(view(data, tmp_path, plain, part), toy.CPU) for part in parts("dadu")]
    assert len({each.plan.training_step(each.examples, 0).batches[0].source.ids.tobytes() for each in trainers}) == 3


@pytest.mark.parametrize(("steps", "expected"), [(1, 1), (400, 50), (3000, 375)])
def test_a_view_has_an_eighth_of_the_steps_and_ends_its_own_schedule(steps, expected):
    schedule = Schedule(8, steps, min(300, steps), 1e-4, 3e-4).of_view(None)
    assert schedule.steps == expected
    assert max(schedule.rate(step, cross=False) for step in range(expected)) == pytest.approx(5e-5)
