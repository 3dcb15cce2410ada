"""The sources' keys and values in each decoder layer, stored once for all beams."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from bq.data.packing import Packed
from bq.model.transformer import Transformer

ALIGNMENT = 16  # of a mask's rows, or the attention kernel pads them in every call
CPU_TOKENS_AT_ONCE = 1024  # so that the encoder's tensors stay in the cache
SEPARATE_FROM = 2**17  # tokens times width; smaller documents do not repay calls of their own


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def masked_attention(queries: Tensor, stored: Tensor, mask: Tensor) -> Tensor:
    """queries: [documents, beams, heads, size]; stored: [2, documents, heads, slots, size]."""
    queries, (keys, values) = queries.transpose(1, 2), stored.unbind()
    if queries.is_cuda:
        return scaled_dot_product_attention(queries, keys, values, mask).transpose(1, 2)
    # For so few queries on a CPU, plain products are up to twice as fast. fp32's is quickest with the keys first.
    scores = (keys @ queries.mT).mT.contiguous() if keys.dtype == torch.float32 else queries @ keys.mT
    torch.add(mask, scores, alpha=queries.shape[-1] ** -0.5, out=scores)
    return (scores.softmax(-1) @ values).transpose(1, 2)


class PaddedMemory:
    """One tensor for a layer, as long as the longest document."""

    def __init__(self, model: Transformer, source: Packed) -> None:
        heads, like, tokens = model.architecture.heads, model.embedding_norm.weight, aligned(source.longest)
        present = torch.arange(tokens, device=model.device) < model.tensor(source.bounds).diff()[:, None]
        self.mask = torch.where(present, 0, -torch.inf).to(like.dtype)[:, None, None]
        self.layers = [like.new_zeros(2, len(present), heads, tokens, len(like) // heads) for _ in model.decoder]
        for rows, encoded in _encoded(model, source):
            places = present[rows].nonzero(as_tuple=True)
            for layer, stored in zip(model.decoder_layers(), self.layers, strict=True):
                stored[:, rows].permute(1, 3, 0, 2, 4)[places] = layer.read(encoded)

    def attend(self, queries: Tensor, stored: Tensor) -> Tensor:
        return masked_attention(queries, stored, self.mask)

    def keep(self, documents: Tensor) -> None:
        self.mask = self.mask[documents]
        for index, stored in enumerate(self.layers):
            self.layers[index] = stored[:, documents]


class SeparateMemory:
    """Each document has its own tensors. In fp32 on a CPU, that halves the time of attending to news articles."""

    def __init__(self, model: Transformer, source: Packed) -> None:
        self.layers: list[list[tuple[Tensor, Tensor]]] = [[] for _ in model.decoder]
        for rows, encoded in _encoded(model, source):
            for layer, stored in zip(model.decoder_layers(), self.layers, strict=True):
                for document in layer.read(encoded).split(source.lengths[rows]):
                    keys, values = document.permute(1, 2, 0, 3)  # each [heads, tokens, size]
                    stored.append(((keys * keys.shape[-1] ** -0.5).mT.contiguous(), values.contiguous()))

    def attend(self, queries: Tensor, stored: list[tuple[Tensor, Tensor]]) -> Tensor:
        each = zip(queries.transpose(1, 2), stored, strict=True)
        return torch.stack([own.bmm(keys).softmax(-1).bmm(values) for own, (keys, values) in each]).transpose(1, 2)

    def keep(self, documents: Tensor) -> None:
        self.layers = [[stored[row] for row in documents.tolist()] for stored in self.layers]


def read_source(model: Transformer, source: Packed) -> PaddedMemory | SeparateMemory:
    like = model.embedding_norm.weight
    separate = like.is_cpu and like.dtype == torch.float32 and source.longest * len(like) >= SEPARATE_FROM
    return SeparateMemory(model, source) if separate else PaddedMemory(model, source)


def _encoded(model: Transformer, source: Packed) -> Iterator[tuple[slice, Tensor]]:
    documents = len(source.lengths)
    together = documents if model.device.type == "cuda" else max(1, CPU_TOKENS_AT_ONCE // source.longest)
    for start in range(0, documents, together):
        rows = slice(start, start + together)
        yield rows, model.encode(source.part(rows))
