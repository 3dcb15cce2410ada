"""Linear layers for summarizing on a CPU. Each matrix is laid out once, as its kernel reads it.

A decoding step multiplies a few rows by every weight, and `nn.Linear` would spend most of it copying those weights.
"""

import warnings
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from bq.data.packing import Packed
from bq.model.hardware import Hardware
from bq.model.transformer import Linear, Transformer

ZERO = 128  # the quick int8 kernels take unsigned inputs, in which this stands for 0
LARGEST_INPUT = 126  # a scale that bf16 rounds up must not make it 128
PROBE_TOKENS, COMMON_TOKENS = 96, 1000
TINY = 1e-20


class PackedLinear(nn.Module):
    def __init__(self, linear: Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.to(dtype))
        self.bias, self.activation = linear.bias.to(dtype, copy=True), "gelu" if linear.activated else "none"

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise.default(x, self.weight, self.bias, self.activation, [], "none")


class OneDnnProduct:
    """For CPUs with VNNI."""

    largest_weight = 127

    def __init__(self, weight: Tensor, scales: Tensor, dtype: torch.dtype) -> None:
        self.weight = torch.ops.onednn.qlinear_prepack(weight, None), scales, torch.zeros(len(scales), dtype=torch.long)
        self.dtype = dtype

    def round(self, x: Tensor) -> Tensor:
        return x.round_().to(torch.int8).view(torch.uint8).bitwise_xor_(ZERO)

    def __call__(self, x: Tensor) -> Tensor:
        return torch.ops.onednn.qlinear_pointwise.default(
            x, 1.0, ZERO, *self.weight, None, 1.0, 0, self.dtype, "none", [], ""
        )


class FbgemmProduct:
    """For CPUs without VNNI, where oneDNN takes seven times as long over a few rows. It computes in fp32."""

    largest_weight = 63  # pairs of products must fit 16 bits

    def __init__(self, weight: Tensor, scales: Tensor, dtype: torch.dtype) -> None:
        zeros = torch.zeros(len(scales), dtype=torch.long)
        with warnings.catch_warnings(action="ignore"):  # torch deprecates this type, and FBGEMM takes no other
            quantized = torch._make_per_channel_quantized_tensor(weight, scales.double(), zeros, 0)
        self.weight = torch.ops.quantized.linear_prepack(quantized, None)

    def round(self, x: Tensor) -> Tensor:
        return x  # the kernel does that

    def __call__(self, x: Tensor) -> Tensor:
        return torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default(x, 1.0, ZERO, self.weight)


class Int8Linear(nn.Module):
    """Each output's weights have a scale, and so has each token, so a document's batch does not affect its rounding.

    The inputs are multiplied by `balance`, and the weights divided by it, before either is rounded.
    """

    def __init__(self, linear: Linear, dtype: torch.dtype, balance: Tensor | None) -> None:
        super().__init__()
        self.balance = None if balance is None else balance.to(dtype)
        weight = linear.weight.clone() if self.balance is None else linear.weight / self.balance
        kind = OneDnnProduct if torch.cpu._is_vnni_supported() else FbgemmProduct
        scales = torch.maximum(weight.amax(1), -weight.amin(1)).clamp_min(TINY) / kind.largest_weight
        self.product = kind(weight.div_(scales[:, None]).round_().to(torch.int8), scales, dtype)
        self.bias, self.activated = linear.bias.to(dtype, copy=True), linear.activated

    def forward(self, x: Tensor) -> Tensor:
        if self.balance is not None:
            x = x * self.balance
        scales = LARGEST_INPUT / x.abs().amax(-1, keepdim=True).clamp_min_(TINY)
        y = self.product(self.product.round(x * scales))
        torch.addcdiv(self.bias, y, scales, out=y)
        return gelu(y) if self.activated else y


@torch.no_grad()
def freeze_linear(linear: Linear, hardware: Hardware, balance: Tensor | None = None) -> nn.Module:
    if not hardware.onednn:
        return linear.to(hardware.device, hardware.dtype)
    return Int8Linear(linear, hardware.dtype, balance) if hardware.int8 else PackedLinear(linear, hardware.dtype)


@torch.no_grad()
def _balances(model: Transformer) -> dict[nn.Module, Tensor]:
    """A few dimensions of the hidden state are far larger than the rest, and would leave those no precision in int8.

    They are the same ones for any text, so random tokens show them. Half of their excess, in logarithms, is moved into
    the weights, as in SmoothQuant (Xiao et al. 2023).
    """
    sizes: dict[nn.Module, Tensor] = {}

    def measure(linear: nn.Module, inputs: tuple[Tensor]) -> None:
        sizes[linear] = sizes.get(linear, 0) + inputs[0].square().mean(0)

    architecture = model.architecture
    readers = (each for each in model.modules() if isinstance(each, Linear) and each.in_features == architecture.width)
    tokens = np.random.default_rng(0).integers(min(COMMON_TOKENS, architecture.vocabulary), size=PROBE_TOKENS)
    probe = Packed.of([tokens[: architecture.positions]])
    with ExitStack() as hooks:
        for linear in readers:
            hooks.enter_context(linear.register_forward_pre_hook(measure))
        model.eval().head(model.decode(probe, model.encode(probe), probe))
    return {linear: (size / size.median().clamp_min(TINY)).clamp_min(1) ** -0.25 for linear, size in sizes.items()}


def freeze(model: Transformer, hardware: Hardware) -> Transformer:
    """Make the model, in place, one that only summarizes, and does so quickly on this hardware."""
    balances = _balances(model) if hardware.int8 else {}
    made: dict[nn.Module, nn.Module] = {}  # so that shared layers stay shared
    if hardware.packs_few_rows_only:
        made = {each: each for each in {*model.encoder.modules()} - {*model.decoder.modules()}}
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, Linear):
                made[child] = made.get(child) or freeze_linear(child, hardware, balances.get(child))
                setattr(parent, name, made[child])
    for parameter in model.parameters():
        parameter.data = parameter.data.to(hardware.device, hardware.dtype, copy=True)  # off the mapped file
    return model.eval()
