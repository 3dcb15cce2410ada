"""Triton kernels for summarizing on a GPU, where a step's time follows from how many kernels it runs.

Only a model's own sizes are compiled into them, so new documents and batch sizes compile nothing.
"""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"
# Triton reads a kernel's annotations as its own types.

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from bq.model.transformer import AddNorm

SMALLEST_PRODUCT = 16  # each side of a product on the matrix units
BLOCK_BYTES = 2**14  # of the keys that attention reads at a time


class FusedAddNorm(nn.Module):
    def __init__(self, norm: AddNorm) -> None:
        super().__init__()
        self.weight, self.bias, self.epsilon = norm.weight, norm.bias, norm.eps

    def forward(self, x: Tensor, update: Tensor) -> Tensor:
        """The result replaces `update`."""
        width, update = x.shape[-1], update.contiguous()
        sizes = width, triton.next_power_of_2(width)
        _add_norm[(x.numel() // width,)](x.contiguous(), update, self.weight, self.bias, self.epsilon, *sizes)
        return update


@triton.jit
def _add_norm(x, update, weight, bias, epsilon, width: tl.constexpr, padded: tl.constexpr):
    column = tl.arange(0, padded)
    place, real = tl.program_id(0).to(tl.int64) * width + column, column < width
    scale, shift = tl.load(weight + column, real).to(tl.float32), tl.load(bias + column, real).to(tl.float32)
    row = tl.load(x + place, real, 0).to(tl.float32) + tl.load(update + place, real, 0).to(tl.float32)
    row = tl.where(real, row - tl.sum(row) / width, 0)
    tl.store(update + place, row * tl.rsqrt(tl.sum(row * row) / width + epsilon) * scale + shift, real)


def attend_source(queries: Tensor, stored: Tensor, spans: Tensor) -> Tensor:
    """queries: [documents, beams, heads, size]; stored: [tokens, 2, heads, size]; spans: each document's two bounds."""
    return _launch(queries, stored, spans, None, None)


def attend_history(queries: Tensor, new: Tensor, cache: Tensor, filled: Tensor, ancestry: Tensor) -> Tensor:
    """Each beam attends to its `new` key and to its ancestors' among the `filled` slots, which the new ones follow.

    new: [documents, beams, 2, heads, size], laid out like `queries`; cache: [documents, slots, 2, heads, size].
    """
    return _launch(queries, cache, filled, new, ancestry)


def _launch(queries: Tensor, stored: Tensor, bounds: Tensor, new: Tensor | None, ancestry: Tensor | None) -> Tensor:
    documents, beams, heads, size = queries.shape
    output = torch.empty_like(queries, memory_format=torch.contiguous_format)
    rows, padded = (max(SMALLEST_PRODUCT, triton.next_power_of_2(each)) for each in (beams, size))
    block = max(SMALLEST_PRODUCT, min(128, BLOCK_BYTES // (padded * queries.itemsize)))
    slots = 0 if ancestry is None else ancestry.shape[-1]
    stride = (1 if new is None else 3) * heads * size  # self-attention's queries lie between its keys and values
    tensors = queries, stored, bounds, new, ancestry, output
    _attend[documents, heads](*tensors, beams, slots, stride, heads, size, rows, padded, block, num_stages=2)
    return output


@triton.jit(do_not_specialize=["beams", "slots"])
def _attend(
    queries,
    stored,
    bounds,
    new,
    ancestry,
    output,
    beams,
    slots,
    stride: tl.constexpr,
    heads: tl.constexpr,
    size: tl.constexpr,
    rows: tl.constexpr,
    padded: tl.constexpr,
    block: tl.constexpr,
):
    """One head of one document's beams, with a running softmax over blocks of keys."""
    document, width = tl.program_id(0).to(tl.int64), heads * size
    beam, column = tl.arange(0, rows)[:, None], tl.arange(0, padded)[None, :]
    row, real, place = document * beams + beam, (beam < beams) & (column < size), tl.program_id(1) * size + column
    query, scale = tl.load(queries + row * stride + place, real, 0), size**-0.5
    if new is None:
        first = tl.load(bounds + 2 * document).to(tl.int64)
        count = (tl.load(bounds + 2 * document + 1) - first).to(tl.int32)
        most, total = tl.full((rows, 1), -float("inf"), tl.float32), tl.zeros((rows, 1), tl.float32)
        summed = tl.zeros((rows, padded), tl.float32)
    else:
        first, count = document * slots, tl.load(bounds).to(tl.int32)
        key, value = tl.load(new + row * stride + place, real, 0), tl.load(new + row * stride + width + place, real, 0)
        free = stored + (first + count + beam) * 2 * width + place
        tl.store(free, key, real)
        tl.store(free + width, value, real)
        most = tl.sum(query.to(tl.float32) * key.to(tl.float32), 1, keep_dims=True) * scale
        total, summed = tl.full((rows, 1), 1, tl.float32), value.to(tl.float32)
    for start in range(0, count, block):
        slot = start + tl.arange(0, block)
        keys, present = stored + (first + slot[:, None]) * 2 * width + place, (slot[:, None] < count) & (column < size)
        scores = tl.dot(query, tl.trans(tl.load(keys, present, 0)), input_precision="ieee") * scale
        if new is not None:
            scores += tl.load(ancestry + row * slots + slot[None, :], (beam < beams) & (slot[None, :] < count), 0)
        scores = tl.where(slot[None, :] < count, scores, -float("inf"))
        highest = tl.maximum(most, tl.max(scores, 1, keep_dims=True))
        weights, fading, most = tl.exp(scores - highest), tl.exp(most - highest), highest
        total = total * fading + tl.sum(weights, 1, keep_dims=True)
        values = tl.load(keys + width, present, 0)
        summed = tl.dot(weights.to(values.dtype), values, summed * fading, input_precision="ieee")
    tl.store(output + row * width + place, summed / total, real)
