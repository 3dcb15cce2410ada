from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from bq.data.objectives import IGNORE, Sample
from bq.data.packing import Packed, pack
from bq.model.attention import FlashAttention, SequenceAttention, packed_attention
from bq.model.hardware import Hardware
from bq.model.transformer import compile_blocks
from tests import toy

needs_flash = pytest.mark.skipif(not Hardware.choose().flash, reason="needs a GPU with flash attention")


def packed(lengths):
    return Packed.of(toy.sequences(lengths))


def test_a_layer_with_flash_attention_is_one_graph_for_all_lengths():
    """On shapes alone, so that it runs without a GPU."""
    layer = toy.random_model(dropout=0.1).decoder[0].to("meta", torch.bfloat16).train()
    compiled = torch.compile(layer, backend="aot_eager", dynamic=True, fullgraph=True)

    def step(targets, sources):
        x, encoded = (torch.empty(sum(n), 16, device="meta", dtype=torch.bfloat16) for n in (targets, sources))
        targets, sources = packed(targets), packed(sources)
        attend = FlashAttention.over(targets, targets, True, x.device)
        output = compiled(x, attend, layer.read(encoded), FlashAttention.over(targets, sources, False, x.device))
        output.sum().backward()
        assert output.shape == x.shape

    step([5, 9, 3], [30, 21, 8])
    with torch.compiler.set_stance("fail_on_recompile"):
        step([7, 4, 6, 8, 12], [11, 40, 9, 10, 13])


def test_the_last_layer_of_a_masked_lm_is_one_graph_for_any_number_of_labels():
    torch.compiler.reset()
    layer = toy.random_model(dropout=0.1).encoder[-1].to("meta", torch.bfloat16).train()
    compiled = torch.compile(layer, backend="aot_eager", dynamic=True, fullgraph=True)

    def step(lengths, labels):
        x = torch.empty(sum(lengths), 16, device="meta", dtype=torch.bfloat16)
        attend = FlashAttention.over(packed(lengths), packed(lengths), False, x.device)
        output = compiled(x, attend, None, None, torch.arange(labels, device="meta"))
        output.sum().backward()
        assert output.shape == (labels, 16)

    step([30, 21, 8], 9)
    with torch.compiler.set_stance("fail_on_recompile"):
        step([11, 40, 9, 10, 13], 14)


@pytest.mark.parametrize("decoder", [False, True])
def test_traced_blocks_have_the_eager_loss_and_gradients(monkeypatch, decoder):
    """The compiler's front half, which needs neither a GPU nor a C++ compiler."""
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager", fullgraph=True))
    sources, targets = toy.sequences([9, 40]), toy.sequences([12, 3], seed=1)
    masked = [Sample(ids, None, np.where(ids % 3 == 0, ids, IGNORE)) for ids in sources]
    batch = pack(list(map(Sample, sources, targets, targets, strict=True)) if decoder else masked, [1 / 20] * 2)
    models = toy.random_model(decoder=decoder), toy.random_model(decoder=decoder)
    compile_blocks(models[0])
    losses = [model(batch) for model in models]
    assert_close(*losses)
    assert_close(*(torch.autograd.grad(loss, list(m.parameters())) for loss, m in zip(losses, models, strict=True)))


@needs_flash
@pytest.mark.parametrize(("keys", "causal"), [([5, 1, 70], True), ([40, 300, 2], False)])
def test_flash_attention_equals_its_fallback(keys, causal):
    lengths = [5, 1, 70]
    inputs = [torch.randn(*shape, 4, 64, device="cuda").bfloat16().requires_grad_() for shape in ([76], [sum(keys), 2])]
    flash = packed_attention(packed(lengths), packed(keys), causal, like=inputs[0])
    assert isinstance(flash, FlashAttention)
    ours, expected = flash(*inputs).float(), SequenceAttention(lengths, keys, causal)(*(x.float() for x in inputs))
    assert_close(ours, expected, atol=0.03, rtol=0.03)
    assert_close(*(torch.autograd.grad(y.square().sum(), inputs) for y in (ours, expected)), atol=0.2, rtol=0.05)


@needs_flash
def test_compiled_bf16_on_a_gpu_equals_eager_fp32_on_the_cpu():
    targets = toy.sequences([12, 3, 5], seed=1)
    batch = pack(list(map(Sample, toy.sequences([9, 40, 2]), targets, targets, strict=True)), [1 / 20] * 3)
    eager, compiled = toy.random_model(), toy.random_model().cuda()
    compile_blocks(compiled)
    with Hardware.choose().autocast():
        loss = compiled(batch)
    loss.backward()
    eager(batch).backward()
    ours, expected = (torch.cat([p.grad.cpu().flatten() for p in model.parameters()]) for model in (compiled, eager))
    assert (ours - expected).norm() < 0.1 * expected.norm()
