from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from bq.data.objectives import IGNORE, Sample
from bq.data.packing import Packed, pack
from bq.model.layout import import_weights
from bq.model.transformer import add_dropped
from bq.model.weights import build, warm_start
from tests import toy
from tests.model import reference
from tests.model.reference import PAD, padded


def logits(model, sources, targets):
    source = Packed.of(sources)
    return model.head(model.decode(Packed.of(targets), model.encode(source), source))


def assert_same_gradients(model, expected):
    for name, parameter in model.named_parameters():
        assert_close(parameter.grad, expected[name], atol=1e-4, rtol=1e-4, msg=name)


def test_masked_lm_logits_and_gradients_equal_transformers():
    theirs = reference.masked_lm()
    ours = build(reference.ENCODER, import_weights(reference.tensors(theirs), reference.ENCODER))
    sources = toy.sequences([40, 3, 17])
    labels = [np.where(source % 3 == 0, source, IGNORE) for source in sources]
    ids = padded(sources)

    expected = theirs(ids, ids != PAD).logits
    assert_close(ours.head(ours.encode(Packed.of(sources))), expected[ids != PAD], atol=1e-4, rtol=1e-4)

    cross_entropy(expected.flatten(0, 1), padded(labels, IGNORE).flatten(), reduction="sum").backward()
    ours(pack([Sample(source, None, label) for source, label in zip(sources, labels, strict=True)], [1] * 3)).backward()
    gradients = import_weights(reference.tensors(theirs, gradients=True), reference.ENCODER)
    assert_same_gradients(ours, gradients)


def test_seq2seq_logits_and_gradients_equal_transformers_on_padded_batches():
    theirs = reference.encoder_decoder()
    ours = build(reference.SEQ2SEQ, reference.seq2seq_weights(theirs))
    sources, inputs, labels = (
        toy.sequences([9, 40, 2]),
        toy.sequences([12, 1, 5], seed=1),
        toy.sequences([12, 1, 5], seed=2),
    )
    ids, decoder_ids = padded(sources), padded(inputs)

    expected = theirs(ids, ids != PAD, decoder_ids, decoder_ids != PAD).logits
    assert_close(logits(ours, sources, inputs), expected[decoder_ids != PAD], atol=1e-4, rtol=1e-4)

    cross_entropy(expected.flatten(0, 1), padded(labels, IGNORE).flatten(), reduction="sum").backward()
    ours(pack(list(map(Sample, sources, inputs, labels, strict=True)), [1] * 3)).backward()
    assert_same_gradients(ours, reference.seq2seq_weights(theirs, gradients=True))


@given(st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40)), min_size=1, max_size=5))
@torch.no_grad()
def test_packed_equals_padded_for_any_lengths(lengths):
    theirs = reference.encoder_decoder()
    ours = build(reference.SEQ2SEQ, reference.seq2seq_weights(theirs))
    sources, targets = (toy.sequences(side, seed=seed) for seed, side in enumerate(zip(*lengths, strict=True)))
    ids, decoder_ids = padded(sources), padded(targets)
    expected = theirs(ids, ids != PAD, decoder_ids, decoder_ids != PAD).logits[decoder_ids != PAD]
    assert_close(logits(ours, sources, targets), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_target_token_moves_no_logit_that_predicts_it_or_an_earlier_one(dtype):
    model, sources, (target,) = toy.random_model().to(dtype), toy.sequences([11]), toy.sequences([8], seed=1)
    before = logits(model, sources, [np.insert(target, 0, 0)])  # row t predicts target[t]
    for t in range(len(target)):
        changed = target.copy()
        changed[t] = 3
        after = logits(model, sources, [np.insert(changed, 0, 0)])
        assert torch.equal(after[: t + 1], before[: t + 1])
        assert not torch.equal(after[t + 1], before[t + 1])


def test_the_bf16_kernel_agrees_with_fp32():
    model, sources, targets = toy.random_model(), toy.sequences([30, 7]), toy.sequences([5, 9], seed=1)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = logits(model, sources, targets)
    exact = logits(model, sources, targets)
    assert rounded.dtype == torch.bfloat16
    assert (rounded - exact).norm() < 0.03 * exact.norm()


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    result = add_dropped(torch.zeros(999, 401), torch.ones(999, 401), 0.1)
    assert (result == 0).float().mean() == pytest.approx(0.1, abs=0.002)
    assert result.mean() == pytest.approx(1, abs=0.003)


@pytest.mark.parametrize("share_weights", [True, False])
def test_the_warm_start_keeps_each_blocks_function(share_weights):
    encoder = toy.random_model(decoder=False)
    weights = warm_start(dict(encoder.named_parameters()), layers=2)
    model = build(replace(encoder.architecture, decoder=True, share_weights=share_weights), weights).eval()
    first = model.decoder[0]
    assert_close(torch.cat([first.cross_query.weight, first.cross_kv.weight]), encoder.encoder[0].qkv.weight)
    assert_close(first.cross_out.weight, 0.1 * encoder.encoder[0].out.weight)
    assert (first.qkv.weight.data_ptr() == model.encoder[0].qkv.weight.data_ptr()) == share_weights

    # With cross-attention silenced, and one token so that causality makes no difference, it is the encoder.
    for layer in model.decoder:
        layer.cross_out.weight.data.zero_()
        layer.cross_out.bias.data.zero_()
    tokens = Packed.of(toy.sequences([1, 1, 1]))
    assert_close(
        model.decode(tokens, torch.randn(3, 16), Packed.of([[0]] * 3)), encoder.encode(tokens), atol=1e-4, rtol=1e-4
    )
