"""A decoder that reads one token at a time, for all beams of a batch of documents."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from bq.data.packing import Packed
from bq.model.transformer import Transformer


class CachedDecoder:
    """A document's beams are query rows over one cache, each masked to its own ancestors.

    So the cache is never reordered, and the source's keys and values are stored once for all beams.
    """

    def __init__(self, model: Transformer, source: Packed, beams: int, steps: int) -> None:
        self.model, self.beams, self.position = model, beams, 0
        encoded = model.encode(source)
        documents, heads = len(source.lengths), model.architecture.heads
        lengths = torch.tensor(source.lengths, device=model.device)
        present = torch.arange(max(source.lengths), device=model.device) < lengths[:, None]  # [documents, tokens]
        self.source_mask = present[:, None, None]

        def buffer(slots: int) -> Tensor:
            return encoded.new_zeros(documents, 2, heads, slots, encoded.shape[-1] // heads)

        self.caches = [buffer(steps * beams) for _ in model.decoder]
        self.memories = [buffer(present.shape[1]) for _ in model.decoder]
        for layer, memory in zip(model.decoder_layers(), self.memories, strict=True):
            memory.permute(0, 3, 1, 2, 4)[present] = layer.read(encoded)
        self.ancestry = present.new_zeros(documents, beams, 0)  # [documents, beams, filled slots]

    def logits(self, parents: Tensor, tokens: Tensor) -> Tensor:
        """Each beam continues beam `parents` with `tokens`, both [documents, beams]. -> [..., vocabulary]"""
        itself = torch.eye(self.beams, dtype=torch.bool, device=tokens.device).expand(len(tokens), -1, -1)
        self.ancestry = torch.cat([self.ancestry.take_along_dim(parents[..., None], 1), itself], -1)
        x = self.model.embed(tokens, tokens.new_full((1,), self.position), decoder=True)
        for layer, cache, memory in zip(self.model.decoder, self.caches, self.memories, strict=True):
            x = layer(x, partial(self._attend_history, cache), memory, partial(_attend, mask=self.source_mask))
        self.position += 1
        return self.model.head(x)

    def keep(self, documents: Tensor) -> None:
        self.source_mask, self.ancestry = self.source_mask[documents], self.ancestry[documents]
        for buffers in (self.caches, self.memories):
            for index, buffer in enumerate(buffers):
                buffers[index] = buffer[documents]

    def _attend_history(self, cache: Tensor, queries: Tensor, keys_values: Tensor) -> Tensor:
        filled = self.ancestry.shape[-1]
        cache[:, :, :, filled - self.beams : filled] = keys_values.permute(0, 2, 3, 1, 4)
        return _attend(queries, cache[:, :, :, :filled], self.ancestry[:, None])


def _attend(queries: Tensor, stored: Tensor, mask: Tensor) -> Tensor:
    """queries: [documents, beams, heads, size]; stored: [documents, 2, heads, slots, size]."""
    return scaled_dot_product_attention(queries.transpose(1, 2), stored[:, 0], stored[:, 1], mask).transpose(1, 2)
