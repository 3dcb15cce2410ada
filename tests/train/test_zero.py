import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from torch.testing import assert_close

from bq.model.weights import build
from bq.train.engine import MOMENTS
from bq.train.loop import Trainer
from tests import toy
from tests.train import zero_worker


@pytest.fixture(scope="module")
def sharded(tmp_path_factory, data):
    """Every case under every ZeRO stage, on two real DeepSpeed ranks."""
    folder = tmp_path_factory.mktemp("zero")
    for stage in range(4):
        first = replace(
            zero_worker.task(data, folder, "from-one", stage), job=zero_worker.task(data, folder, "plain", 0).job
        )
        Trainer(first, toy.CPU).run(zero_worker.stop_early)
    command = [sys.executable, "-m", zero_worker.__name__, str(data), str(folder)]
    options = {"cwd": Path(__file__).parents[2], "env": os.environ | {"CUDA_VISIBLE_DEVICES": ""}}
    workers = [subprocess.Popen([*command, rank, "2"], **options) for rank in "01"]
    try:
        assert [worker.wait(timeout=400) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    return folder


def alone(data, folder, case):
    task = zero_worker.task(data, folder, case, 0)
    Trainer(task, toy.CPU).run()
    return task


def losses(task):
    return [validation[key] for validation in task.checkpoints.history() for key in ("train_loss", "validation_loss")]


@pytest.mark.parametrize("stage", [0, 1, 2, 3])
@pytest.mark.parametrize("case", ["plain", "pretrain", "one-row", "resumed", "frugal", "from-one", "to-one"])
def test_two_workers_equal_one(data, tmp_path, sharded, case, stage):
    one, two = alone(data, tmp_path, case), zero_worker.task(data, sharded, case, stage)
    if case == "to-one":
        trainer = Trainer(replace(two, job=one.job), toy.CPU)
        assert trainer.step == 2
        trainer.run()
    assert_close(losses(two), losses(one), atol=1e-4, rtol=0)
    assert_close(two.checkpoints.read(6), one.checkpoints.read(6), atol=1e-4, rtol=0)
    for moment in MOMENTS:  # Adam hides a gradient's scale from the weights, but not from these
        assert_close(two.checkpoints.read(6, moment), one.checkpoints.read(6, moment), atol=1e-6, rtol=1e-3)
    build(two.architecture, two.checkpoints.read(6))  # whole tensors, which load without DeepSpeed


@pytest.mark.parametrize("stage", [0, 1, 2, 3])
def test_bf16_under_zero_follows_fp32(data, tmp_path, sharded, stage):
    rounded, exact = losses(zero_worker.task(data, sharded, "bf16", stage)), losses(alone(data, tmp_path, "plain"))
    assert rounded == pytest.approx(exact, abs=0.03)
    assert rounded != pytest.approx(exact, abs=1e-5)
