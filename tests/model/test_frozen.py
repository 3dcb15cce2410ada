import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bq import BqError
from bq.data.packing import Packed
from bq.model.frozen import FbgemmProduct, OneDnnProduct, freeze, freeze_linear
from bq.model.hardware import Hardware
from bq.model.transformer import Linear
from tests import toy

pytestmark = pytest.mark.skipif(not toy.CPU.onednn, reason="needs an x86 CPU")
ERRORS = {"fp32": 1e-5, "bf16": 0.02, "int8": 0.04}


def error(ours, exact):
    return float((ours.float() - exact).norm() / exact.norm())


@pytest.mark.parametrize("precision", ERRORS)
@given(st.integers(1, 70), st.integers(16, 130), st.integers(32, 130), st.booleans(), st.sampled_from([1e-3, 1, 1e3]))
@torch.no_grad()
def test_a_frozen_layer_computes_the_same(precision, rows, inputs, outputs, activated, size):
    torch.manual_seed(0)
    hardware, layer, x = (
        Hardware.choose(precision, "cpu"),
        Linear(inputs, outputs, activated),
        torch.randn(rows, inputs),
    )
    exact = layer(x * size)
    assert error(freeze_linear(layer, hardware)((x * size).to(hardware.dtype)), exact) < ERRORS[precision]


@torch.no_grad()
def test_in_int8_a_token_is_rounded_by_itself():
    torch.manual_seed(0)
    hardware, layer = Hardware.choose("int8", "cpu"), Linear(64, 32)
    x = (torch.randn(3, 64) * torch.tensor([[1.0], [1e4], [0.0]])).to(hardware.dtype)
    frozen = freeze_linear(layer, hardware)
    assert torch.equal(frozen(x)[:1], frozen(x[:1]))
    assert torch.equal(frozen(x)[2], layer.bias.to(hardware.dtype))


@torch.no_grad()
def test_int8_never_wraps_around():
    """Every bf16 number from 1 to 2 serves as a token's largest value."""
    hardware, layer = Hardware.choose("int8", "cpu"), Linear(64, 16)
    layer.weight.fill_(1)
    x = (1 + torch.arange(128) / 128)[:, None].expand(-1, 64)
    x, exact = torch.cat([x, -x]), torch.cat([layer(x), layer(-x)])
    assert torch.allclose(freeze_linear(layer, hardware)(x.to(hardware.dtype)).float(), exact, rtol=0.02)


@torch.no_grad()
def test_both_int8_kernels_compute_the_exact_product():
    torch.manual_seed(0)
    weight, scales = torch.randint(-63, 64, (48, 80), dtype=torch.int8), torch.rand(48) + 0.1
    x = torch.rand(2, 5, 80) * 252 - 126
    for kind in (OneDnnProduct, FbgemmProduct):
        product = kind(weight, scales, torch.float32)
        assert error(product(product.round(x.clone())), x.round() @ weight.float().T * scales) < 1e-6


def test_int8_is_right_with_the_kernels_of_an_older_cpu():
    script = """
import torch
torch.cpu._is_vnni_supported = torch.cpu._is_avx512_bf16_supported = torch.cpu._is_amx_tile_supported = lambda: False
from tests.model.test_frozen import Hardware, test_int8_never_wraps_around
test_int8_never_wraps_around()
print(Hardware.choose("int8", "cpu"), Hardware.choose("auto", "cpu"))
"""
    said = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"FBGEMM_ENABLE_INSTRUCTIONS": "AVX2"}
    )
    assert said == b"CPU, int8 and fp32 CPU, fp32\n"


@torch.no_grad()
def test_a_frozen_model_has_the_same_logits_and_keeps_sharing():
    def logits(model):
        return model.head(model.decode(target, model.encode(source), source))

    source, target = Packed.of(toy.sequences([9, 30])), Packed.of(toy.sequences([4, 7]))
    frozen = freeze(toy.random_model(), toy.CPU)
    assert error(logits(frozen), logits(toy.random_model())) < 1e-5
    assert frozen.decoder[1].expand is frozen.encoder[1].expand


@torch.no_grad()
def test_int8_keeps_the_small_dimensions_beside_a_huge_one(monkeypatch):
    def logits(hardware):
        model = toy.random_model(width=64, layers=1)
        model.head.norm.weight[5] *= 300
        model.head.project.weight = torch.nn.Parameter(model.tokens.weight * (torch.arange(64) != 5))
        return freeze(model, hardware).head(x.to(hardware.dtype))

    x, int8 = torch.randn(40, 64, generator=torch.Generator().manual_seed(0)), Hardware.choose("int8", "cpu")
    balanced = error(logits(int8), logits(toy.CPU).float())
    monkeypatch.setattr("bq.model.frozen._balances", lambda model: {})
    assert balanced < 0.1 < error(logits(int8), logits(toy.CPU)) / 2


def test_int8_is_refused_on_other_devices(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    with pytest.raises(BqError, match="int8 is for x86 CPUs"):
        Hardware.choose("int8", "cuda")
