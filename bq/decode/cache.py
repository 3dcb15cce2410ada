"""A decoder that reads one token at a time, for all beams of a batch of documents."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import pad

from bq.data.packing import Packed
from bq.decode.memory import aligned, masked_attention, read_source
from bq.model.transformer import Transformer

CPU_STEPS_AT_ONCE = 8
# cuDNN's kernel, torch's first choice on recent GPUs, takes long to plan each new shape.
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class CachedDecoder:
    """A document's beams are query rows over one cache, each masked to its own ancestors.

    So the cache is never reordered.
    On a GPU every step has the same shapes and updates its tensors in place, so that a CUDA graph can replay it.
    On a CPU the cache grows as it fills, so that no step reads many empty slots.
    """

    def __init__(self, model: Transformer, source: Packed, beams: int, steps: int) -> None:
        self.model, self.beams = model, beams
        documents, heads, like = len(source.lengths), model.architecture.heads, model.embedding_norm.weight
        slots = aligned(steps * beams) if like.is_cuda else 0
        self.ancestry = like.new_full((documents, beams, slots), -torch.inf)  # 0 at a beam's ancestors' slots
        self.position = torch.zeros(1, dtype=torch.long, device=model.device)
        self.slots = torch.arange(beams, device=model.device)  # where this step's keys and values go
        self.caches = [like.new_zeros(2, documents, heads, slots, len(like) // heads) for _ in model.decoder]
        self.memory = read_source(model, source)

    def logits(self, parents: Tensor, tokens: Tensor) -> Tensor:
        """Each beam continues beam `parents` with `tokens`, both [documents, beams]. -> [..., vocabulary]"""
        if tokens.is_cpu and self.slots[0] == self.ancestry.shape[-1]:
            self._grow(CPU_STEPS_AT_ONCE * self.beams)
        self.ancestry.copy_(self.ancestry.take_along_dim(parents[..., None], 1))
        self.ancestry.scatter_(-1, self.slots[:, None].expand(len(tokens), -1, -1), 0)
        x = self.model.embed(tokens, self.position, decoder=True)
        with sdpa_kernel(KERNELS):
            for layer, cache, memory in zip(self.model.decoder, self.caches, self.memory.layers, strict=True):
                x = layer(x, partial(self._attend_history, cache), memory, self.memory.attend)
        self.position += 1
        self.slots += self.beams
        return self.model.head(x)

    def keep(self, documents: Tensor) -> None:
        self.ancestry = self.ancestry[documents]
        self.memory.keep(documents)
        for index, cache in enumerate(self.caches):
            self.caches[index] = cache[:, documents]

    def _grow(self, slots: int) -> None:
        self.ancestry = pad(self.ancestry, (0, slots), value=-torch.inf)
        for index, cache in enumerate(self.caches):
            self.caches[index] = pad(cache, (0, 0, 0, slots))

    def _attend_history(self, cache: Tensor, queries: Tensor, keys_values: Tensor) -> Tensor:
        cache.index_copy_(3, self.slots, keys_values.permute(2, 0, 3, 1, 4))
        return masked_attention(queries, cache, self.ancestry[:, None])
