"""Without a GPU, these run in Triton's interpreter if it is installed and TRITON_INTERPRET is 1."""

import os

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from bq.data.packing import Packed
from bq.decode.cache import CachedDecoder
from bq.decode.memory import PackedMemory
from bq.model.frozen import freeze
from bq.model.hardware import Hardware
from tests import toy

pytestmark = pytest.mark.skipif(
    not (Hardware.choose().triton or os.environ.get("TRITON_INTERPRET")), reason="needs a GPU with Triton"
)
PRECISIONS = [("fp32", 1e-4)] + [("bf16", 0.06)] * torch.cuda.is_available()


@pytest.mark.parametrize(("precision", "error"), PRECISIONS)
@pytest.mark.parametrize(("width", "beams", "steps"), [(24, 1, 4), (24, 20, 9), (128, 4, 36)])
@torch.no_grad()
def test_a_fused_decoder_equals_the_cpus(monkeypatch, precision, error, width, beams, steps):
    monkeypatch.setattr(Hardware, "triton", True)
    source, rng = Packed.of(toy.sequences([7, 300, 1])), np.random.default_rng(0)
    models = [toy.random_model(width=width, positions=300) for _ in range(2)]
    for weight in (weight for model in models for weight in model.parameters() if weight.ndim == 2):
        weight *= (16 / width) ** 0.5
    freeze(models[0], Hardware.choose(precision))
    fused, plain = (CachedDecoder(model, source, beams, steps) for model in models)
    assert isinstance(fused.memory, PackedMemory)
    for step in range(steps):
        inputs = [torch.from_numpy(rng.integers(high, size=(len(plain.ancestry), beams))) for high in (beams, 50)]
        ours, expected = fused.logits(*map(fused.model.tensor, inputs)).float().cpu(), plain.logits(*inputs)
        assert_close((ours - expected).norm() / expected.norm(), torch.tensor(0.0), atol=error, rtol=0)
        if step == 2:
            for decoder in (fused, plain):
                decoder.keep(decoder.model.tensor(np.array([1, 2])))
