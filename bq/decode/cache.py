"""A decoder that reads one token at a time, for all beams of a batch of documents."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from bq.data.packing import Packed
from bq.model.transformer import Transformer

ALIGNMENT = 16  # of a mask's rows, or the attention kernel pads them in every call
# cuDNN's kernel, torch's first choice on recent GPUs, takes long to plan each new shape.
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class CachedDecoder:
    """A document's beams are query rows over one cache, each masked to its own ancestors.

    So the cache is never reordered, and the source's keys and values are stored once for all beams.
    On a GPU every step has the same shapes and updates its tensors in place, so that a CUDA graph can replay it.
    """

    def __init__(self, model: Transformer, source: Packed, beams: int, steps: int) -> None:
        self.model, self.beams = model, beams
        encoded = model.encode(source)
        documents, heads = len(source.lengths), model.architecture.heads
        tokens, slots = (-(-size // ALIGNMENT) * ALIGNMENT for size in (source.longest, steps * beams))
        present = torch.arange(tokens, device=model.device) < model.tensor(source.bounds).diff()[:, None]
        self.source_mask = torch.where(present, 0, -torch.inf).to(encoded.dtype)[:, None, None]
        self.ancestry = encoded.new_full((documents, beams, slots), -torch.inf)  # 0 at a beam's ancestors' slots
        self.position = torch.zeros(1, dtype=torch.long, device=model.device)
        self.slots = torch.arange(beams, device=model.device)  # where this step's keys and values go
        self.visible = slots if encoded.is_cuda else 0  # a CPU reads the filled slots only

        def buffer(size: int) -> Tensor:
            return encoded.new_zeros(documents, 2, heads, size, encoded.shape[-1] // heads)

        self.caches, self.memories = ([buffer(size) for _ in model.decoder] for size in (slots, tokens))
        places = present.nonzero(as_tuple=True)
        for layer, memory in zip(model.decoder_layers(), self.memories, strict=True):
            memory.permute(0, 3, 1, 2, 4)[places] = layer.read(encoded)

    def logits(self, parents: Tensor, tokens: Tensor) -> Tensor:
        """Each beam continues beam `parents` with `tokens`, both [documents, beams]. -> [..., vocabulary]"""
        self.visible += self.beams
        ancestry = self.ancestry[..., : self.visible]
        ancestry.copy_(ancestry.take_along_dim(parents[..., None], 1))
        ancestry.scatter_(-1, self.slots[:, None].expand(len(tokens), -1, -1), 0)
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
                buffers[index] = buffer[documents]

    def _attend_history(self, cache: Tensor, queries: Tensor, keys_values: Tensor) -> Tensor:
        cache.index_copy_(3, self.slots, keys_values.permute(0, 2, 3, 1, 4))
        return _attend(queries, cache[:, :, :, : self.visible], self.ancestry[:, None, :, : self.visible])


def _attend(queries: Tensor, stored: Tensor, mask: Tensor) -> Tensor:
    """queries: [documents, beams, heads, size]; stored: [documents, 2, heads, slots, size]."""
    return scaled_dot_product_attention(queries.transpose(1, 2), stored[:, 0], stored[:, 1], mask).transpose(1, 2)
