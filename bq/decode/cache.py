"""A decoder that reads one token at a time, for all beams of a batch of documents."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import pad, scaled_dot_product_attention

from bq.data.packing import Packed
from bq.model.transformer import Transformer

ALIGNMENT = 16  # of a mask's rows, or the attention kernel pads them in every call
CPU_TOKENS_AT_ONCE = 1024  # so that the encoder's tensors stay in the cache
CPU_STEPS_AT_ONCE = 8
# cuDNN's kernel, torch's first choice on recent GPUs, takes long to plan each new shape.
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class CachedDecoder:
    """A document's beams are query rows over one cache, each masked to its own ancestors.

    So the cache is never reordered, and the source's keys and values are stored once for all beams.
    On a GPU every step has the same shapes and updates its tensors in place, so that a CUDA graph can replay it.
    On a CPU the cache grows as it fills, so that no step reads many empty slots.
    """

    def __init__(self, model: Transformer, source: Packed, beams: int, steps: int) -> None:
        self.model, self.beams = model, beams
        documents, heads, like = len(source.lengths), model.architecture.heads, model.embedding_norm.weight
        room = steps * beams if like.is_cuda else 0
        tokens, slots = (-(-size // ALIGNMENT) * ALIGNMENT for size in (source.longest, room))
        present = torch.arange(tokens, device=model.device) < model.tensor(source.bounds).diff()[:, None]
        self.source_mask = torch.where(present, 0, -torch.inf).to(like.dtype)[:, None, None]
        self.ancestry = like.new_full((documents, beams, slots), -torch.inf)  # 0 at a beam's ancestors' slots
        self.position = torch.zeros(1, dtype=torch.long, device=model.device)
        self.slots = torch.arange(beams, device=model.device)  # where this step's keys and values go

        def buffer(size: int) -> Tensor:
            return like.new_zeros(2, documents, heads, size, len(like) // heads)

        self.caches, self.memories = ([buffer(size) for _ in model.decoder] for size in (slots, tokens))
        together = documents if like.is_cuda else max(1, CPU_TOKENS_AT_ONCE // source.longest)
        for start in range(0, documents, together):
            rows = slice(start, start + together)
            encoded, places = model.encode(source.part(rows)), present[rows].nonzero(as_tuple=True)
            for layer, memory in zip(model.decoder_layers(), self.memories, strict=True):
                memory[:, rows].permute(1, 3, 0, 2, 4)[places] = layer.read(encoded)

    def logits(self, parents: Tensor, tokens: Tensor) -> Tensor:
        """Each beam continues beam `parents` with `tokens`, both [documents, beams]. -> [..., vocabulary]"""
        if tokens.is_cpu and self.slots[0] == self.ancestry.shape[-1]:
            self._grow(CPU_STEPS_AT_ONCE * self.beams)
        self.ancestry.copy_(self.ancestry.take_along_dim(parents[..., None], 1))
        self.ancestry.scatter_(-1, self.slots[:, None].expand(len(tokens), -1, -1), 0)
        x = self.model.embed(tokens, self.position, decoder=True)
        with sdpa_kernel(KERNELS):
            for layer, cache, memory in zip(self.model.decoder, self.caches, self.memories, strict=True):
                x = layer(x, partial(self._attend_history, cache), memory, partial(_attend, mask=self.source_mask))
        self.position += 1
        self.slots += self.beams
        return self.model.head(x)

    def keep(self, documents: Tensor) -> None:
        self.source_mask, self.ancestry = self.source_mask[documents], self.ancestry[documents]
        for buffers in (self.caches, self.memories):
            for index, buffer in enumerate(buffers):
                buffers[index] = buffer[:, documents]

    def _grow(self, slots: int) -> None:
        self.ancestry = pad(self.ancestry, (0, slots), value=-torch.inf)
        for index, cache in enumerate(self.caches):
            self.caches[index] = pad(cache, (0, 0, 0, slots))

    def _attend_history(self, cache: Tensor, queries: Tensor, keys_values: Tensor) -> Tensor:
        cache.index_copy_(3, self.slots, keys_values.permute(2, 0, 3, 1, 4))
        return _attend(queries, cache, self.ancestry[:, None])


def _attend(queries: Tensor, stored: Tensor, mask: Tensor) -> Tensor:
    """queries: [documents, beams, heads, size]; stored: [2, documents, heads, slots, size]."""
    queries, (keys, values) = queries.transpose(1, 2), stored.unbind()
    if queries.is_cuda:
        return scaled_dot_product_attention(queries, keys, values, mask).transpose(1, 2)
    # For so few queries on a CPU, plain products are up to twice as fast. fp32's is quickest with the keys first.
    scores = (keys @ queries.mT).mT.contiguous() if keys.dtype == torch.float32 else queries @ keys.mT
    torch.add(mask, scores, alpha=queries.shape[-1] ** -0.5, out=scores)
    return (scores.softmax(-1) @ values).transpose(1, 2)
