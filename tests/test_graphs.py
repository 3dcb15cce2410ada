"""CUDA graphs change no result. The padding that they need is checked without a GPU too."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import bq
from bq.data import synthetic
from bq.data.objectives import Sample
from bq.data.packing import pack, pad
from bq.model.hardware import Hardware
from bq.train.engine import TorchEngine
from bq.train.graphed import GraphedEngine
from tests import toy
from tests.model import reference

needs_gpu = pytest.mark.skipif(not Hardware.choose().flash, reason="needs a GPU with flash attention")
TEXTS = [row.document for row in synthetic.reports(70, seed=5)]


def batch(lengths, decoder, seed=0):
    """`decoder` is "view" for one with second labels."""
    sources, targets = toy.sequences(lengths, seed=seed), toy.sequences([n // 2 + 1 for n in lengths], seed=seed + 1)
    words = [ids[::-1] if decoder == "view" else None for ids in targets]
    samples = (
        map(Sample, sources, targets, targets, words, strict=True)
        if decoder
        else (Sample(ids, None, ids) for ids in sources)
    )
    return pack(list(samples), [1 / sum(lengths)] * len(lengths))


@given(st.lists(st.integers(1, 40), min_size=1, max_size=12), st.sampled_from([False, True, "view"]))
def test_padding_changes_no_loss_and_no_gradient(lengths, decoder):
    model, plain = toy.random_model(decoder=bool(decoder)), batch(lengths, decoder)
    losses = model(plain), model(pad(plain))
    assert_close(*losses)
    assert_close(*(torch.autograd.grad(loss, list(model.parameters())) for loss in losses), atol=1e-4, rtol=1e-3)


def test_news_batches_pad_to_few_shapes_and_little_more_work():
    rng = np.random.default_rng(0)
    batches = [batch(rng.integers(290, 513, 20).tolist(), decoder=True) for _ in range(200)]
    padded = list(map(pad, batches))
    assert len({(len(each.source.ids), len(each.target.ids)) for each in padded}) < 16
    assert sum(len(each.source.ids) for each in padded) < 1.04 * sum(len(each.source.ids) for each in batches)


@needs_gpu
@pytest.mark.parametrize("decoder", [False, True, "view"])
def test_graphed_training_equals_eager_training(decoder):
    shapes = [9, 40, 2], [30, 30, 8, 7]
    steps = [[batch(shapes[(step + part) % 2], decoder, step) for part in range(step % 3 + 1)] for step in range(12)]
    results = []
    for engine_type in (TorchEngine, GraphedEngine):
        model = toy.random_model(decoder=bool(decoder)).cuda().train()
        engine = engine_type(model, torch.optim.SGD(model.parameters(), 0.1), Hardware.choose())
        losses = torch.stack([engine.step(batches) for batches in steps])
        results.append((losses, torch.cat([parameter.detach().flatten() for parameter in model.parameters()])))
    assert_close(*results, atol=0.01, rtol=0.01)


@needs_gpu
@pytest.mark.parametrize("system", ["plain", "dadu", "dadu-thesis", "dadu-thesis-lockstep", "bart"])
def test_graphed_decoding_in_fp32_equals_the_cpus(models, vocabulary, tmp_path, system):
    reference.save_bart(tmp_path, vocabulary, num_beams=4, max_length=14, forced_bos_token_id=0)
    folder, options = models.get(system.removesuffix("-lockstep"), tmp_path), {"views": True, "name_penalty": 5}
    options["merge"] = "lockstep" if system.endswith("lockstep") else None
    gpu, cpu = (bq.Summarizer.load(folder, "fp32", device) for device in ("cuda", "cpu"))
    assert gpu(TEXTS, **options) == cpu(TEXTS, **options)
    held = torch.cuda.memory_reserved()
    for _ in range(5):
        gpu(TEXTS, **options)
    assert torch.cuda.memory_reserved() < 1.1 * held
