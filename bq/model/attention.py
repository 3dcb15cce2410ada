"""Attention over packed sequences, and the choice of its kernel."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from bq.data.packing import Packed
from bq.model.hardware import has_flash_attention

# (queries [..., heads, size], keys and values [..., 2, heads, size]) -> [..., heads, size]
Attention = Callable[[Tensor, Tensor], Tensor]


def packed_attention(queries: Packed, keys: Packed, causal: bool, like: Tensor) -> Attention:
    """Attention within each sequence, for tensors of the device and type of `like`."""
    if like.dtype == torch.bfloat16 and like.shape[-1] % 8 == 0 and has_flash_attention(like.device):
        return FlashAttention.over(queries, keys, causal, like.device)
    return SequenceAttention(queries.lengths, keys.lengths, causal)


@dataclass(frozen=True)
class FlashAttention:
    """One kernel call for all sequences."""

    query_bounds: Tensor
    key_bounds: Tensor
    longest_query: int
    longest_key: int
    causal: bool

    @classmethod
    def over(cls, queries: Packed, keys: Packed, causal: bool, device: torch.device) -> FlashAttention:
        query_bounds, key_bounds = (torch.as_tensor(x.bounds).to(device, non_blocking=True) for x in (queries, keys))
        return cls(query_bounds, key_bounds, queries.longest, keys.longest, causal)

    def __call__(self, queries: Tensor, keys_values: Tensor) -> Tensor:
        keys, values = keys_values.unbind(1)
        layout = self.query_bounds, self.key_bounds, self.longest_query, self.longest_key
        return torch.ops.aten._flash_attention_forward(queries, keys, values, *layout, 0.0, self.causal, False)[0]


@dataclass(frozen=True)
class SequenceAttention:
    """One call for each sequence. On a CPU that is as fast as one padded call, and wastes nothing on padding."""

    queries: list[int]
    keys: list[int]
    causal: bool

    def __call__(self, queries: Tensor, keys_values: Tensor) -> Tensor:
        query_parts = queries.transpose(0, 1).split(self.queries, 1)  # each [heads, length, size]
        key_parts, value_parts = (x.transpose(0, 1).split(self.keys, 1) for x in keys_values.unbind(1))
        outputs = map(self._attend, query_parts, key_parts, value_parts, strict=True)
        return torch.cat([output.transpose(0, 1) for output in outputs])

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        if queries.is_cuda or queries.dtype != torch.bfloat16:
            return scaled_dot_product_attention(queries[None], keys[None], values[None], is_causal=self.causal)[0]
        # In bf16 on a CPU, plain products are over twice as fast as the fused kernel.
        scores = torch.bmm(queries * queries.shape[-1] ** -0.5, keys.mT)
        if self.causal:
            scores = scores + scores.new_full(scores.shape[1:], -torch.inf).triu(1)
        return torch.bmm(scores.softmax(-1), values)
