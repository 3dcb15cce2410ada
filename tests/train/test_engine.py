import pytest
import torch

from bq.data.objectives import IGNORE, Sample
from bq.data.packing import pack
from bq.train.engine import CpuEngine, TorchEngine, adamw
from tests import toy


@pytest.mark.parametrize("sizes", [{"decoder": False}, {}, {"bart": True}, {"own_tokens": True}], ids=str)
def test_the_cpu_engine_has_autograds_gradients(sizes):
    def gradients(kind):
        model = toy.random_model(**sizes)
        engine = kind(model, adamw(model, 0.0), toy.CPU)
        engine._total = torch.zeros(())
        for batch in batches:
            engine.accumulate(batch)
        return {name: parameter.grad for name, parameter in model.named_parameters()}

    rows, seq2seq = toy.sequences([30, 9, 17, 5], vocabulary=12), sizes.get("decoder", True)
    samples = [Sample(row, row[::-1] if seq2seq else None, row + (IGNORE - row) * (row % 2)) for row in rows]
    batches = pack(samples[:3], [1, 2, 3]), pack(samples[3:], [1])
    torch.testing.assert_close(gradients(CpuEngine), gradients(TorchEngine), atol=1e-4, rtol=1e-4)
