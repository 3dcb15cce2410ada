"""RoBERTa's and BART's post-norm transformer on packed sequences: an encoder, and for summarizing a decoder too."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, gelu
from torch.utils.checkpoint import checkpoint

from bq.data.objectives import WORD_SHARE
from bq.data.packing import Batch, Packed
from bq.model.attention import Attention, packed_attention

SHARED_MODULES = ("qkv", "out", "expand", "contract")


@dataclass(frozen=True)
class Architecture:
    vocabulary: int
    positions: int
    width: int
    heads: int
    layers: int
    feed_forward: int
    norm_epsilon: float = 1e-5
    dropout: float = 0.1
    decoder: bool = False
    share_weights: bool = True  # the decoder uses the encoder's self-attention and feed-forward weights
    bart: bool = False  # the decoder has its own positions and embedding norm, and the head no hidden layer
    own_tokens: bool = False  # the decoder has those of its own, and its own token embeddings too
    decoder_layers: int | None = None  # None: as many as the encoder


def add_dropped(x: Tensor, update: Tensor, rate: float) -> Tensor:
    """x + dropout(update)."""
    if not rate or not update.is_cpu or torch.compiler.is_compiling():
        return x + dropout(update, rate)
    # torch draws a CPU mask one element at a time. Cutting 64 random bits into four draws is several times faster.
    bits = torch.empty(-(-update.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    keep = bits.view(torch.int16)[: update.numel()].view(update.shape) >= int(rate * 2**16) - 2**15
    return torch.addcmul(x, update, keep.to(update.dtype), value=1 / (1 - rate))


def label_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Each position's cross-entropy, against its label or against its two."""
    if labels.ndim == 1:
        return cross_entropy(logits, labels, reduction="none")
    first, word = logits.log_softmax(-1).gather(1, labels).unbind(1)
    return -first.lerp(word, WORD_SHARE)


class Linear(nn.Linear):
    """The GELU that follows an `activated` one belongs to it, so that one kernel can compute both."""

    def __init__(self, inputs: int, outputs: int, activated: bool = False) -> None:
        super().__init__(inputs, outputs)
        self.activated = activated

    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x)
        return gelu(y) if self.activated else y


class Layer(nn.Module):
    def __init__(self, architecture: Architecture, cross: bool) -> None:
        super().__init__()
        width, epsilon = architecture.width, architecture.norm_epsilon
        self.heads, self.dropout = architecture.heads, architecture.dropout
        self.qkv, self.out = Linear(width, 3 * width), Linear(width, width)
        self.attention_norm = nn.LayerNorm(width, epsilon)
        if cross:
            self.cross_query, self.cross_kv = Linear(width, width), Linear(width, 2 * width)
            self.cross_out, self.cross_norm = Linear(width, width), nn.LayerNorm(width, epsilon)
        self.expand = Linear(width, architecture.feed_forward, activated=True)
        self.contract = Linear(architecture.feed_forward, width)
        self.output_norm = nn.LayerNorm(width, epsilon)

    def forward(
        self,
        x: Tensor,
        attend: Attention,
        memory: Tensor | None = None,
        attend_memory: Attention | None = None,
        wanted: Tensor | None = None,
    ) -> Tensor:
        """x: [..., width]. `memory` is the result of `read`, in the layout that `attend_memory` expects.

        With `wanted`, the other rows of x serve as keys and values only, and are not returned.
        """
        queries, keys_values = self.qkv(x).unflatten(-1, (3, self.heads, -1)).split([1, 2], -3)
        attended = attend(queries.squeeze(-3), keys_values).flatten(-2)
        if wanted is not None:
            x, attended = x.index_select(0, wanted), attended.index_select(0, wanted)
        x = self._add(self.attention_norm, x, self.out(attended))
        if memory is not None and attend_memory is not None:
            queries = self.cross_query(x).unflatten(-1, (self.heads, -1))
            x = self._add(self.cross_norm, x, self.cross_out(attend_memory(queries, memory).flatten(-2)))
        return self._add(self.output_norm, x, self.contract(self.expand(x)))

    def read(self, encoded: Tensor) -> Tensor:
        """The source's keys and values for this layer's cross-attention: [tokens, 2, heads, size]."""
        return self.cross_kv(encoded).unflatten(-1, (2, self.heads, -1))

    def _add(self, norm: nn.LayerNorm, x: Tensor, update: Tensor) -> Tensor:
        return norm(add_dropped(x, update, self.dropout if self.training else 0.0)).to(update.dtype)


class Head(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.hidden = not architecture.bart
        if self.hidden:
            self.dense = Linear(architecture.width, architecture.width, activated=True)
            self.norm = nn.LayerNorm(architecture.width, architecture.norm_epsilon)
        self.project = Linear(architecture.width, architecture.vocabulary)

    def forward(self, x: Tensor) -> Tensor:
        return self.project(self.norm(self.dense(x)) if self.hidden else x)


def _table(rows: int, width: int) -> nn.Embedding:
    """Unfilled, like every weight until `build`. Drawing it on the meta device would import torch's compiler."""
    return nn.Embedding.from_pretrained(torch.empty(rows, width), freeze=False)


class Transformer(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.recompute = False  # keep only each layer's input for the backward pass
        self.tokens = _table(architecture.vocabulary, architecture.width)
        self.positions = _table(architecture.positions, architecture.width)
        self.embedding_norm = nn.LayerNorm(architecture.width, architecture.norm_epsilon)
        self.decoder_positions, self.decoder_embedding_norm = (
            deepcopy(module) if architecture.bart or architecture.own_tokens else module
            for module in (self.positions, self.embedding_norm)
        )
        self.decoder_tokens = deepcopy(self.tokens) if architecture.own_tokens else self.tokens
        self.encoder = nn.ModuleList(Layer(architecture, cross=False) for _ in range(architecture.layers))
        decoder_layers = (architecture.decoder_layers or architecture.layers) if architecture.decoder else 0
        self.decoder = nn.ModuleList(Layer(architecture, cross=True) for _ in range(decoder_layers))
        self.head = Head(architecture)
        self.head.project.weight = self.decoder_tokens.weight
        if architecture.share_weights:
            for encoder_layer, decoder_layer in zip(self.encoder, self.decoder, strict=False):
                for name in SHARED_MODULES:
                    setattr(decoder_layer, name, getattr(encoder_layer, name))

    @property
    def device(self) -> torch.device:
        return self.embedding_norm.weight.device

    def forward(self, batch: Batch) -> Tensor:
        """The weighted sum of the losses at the labelled positions, for each column of the weights."""
        labelled = self.tensor(batch.labelled)
        if batch.target is None:
            x = self.encode(batch.source, labelled)
        else:
            x = self.decode(batch.target, self.encode(batch.source), batch.source).index_select(0, labelled)
        losses = label_losses(self.head(x).float(), self.tensor(batch.labels))
        return (losses * self.tensor(batch.weights).movedim(0, -1)).sum(-1)

    def embed(self, ids: Tensor, positions: Tensor, decoder: bool) -> Tensor:
        x = (
            self.decoder_tokens(ids) + self.decoder_positions(positions)
            if decoder
            else self.tokens(ids) + self.positions(positions)
        )
        x = (self.decoder_embedding_norm if decoder else self.embedding_norm)(x)
        if torch.is_autocast_enabled(x.device.type):
            x = x.to(torch.get_autocast_dtype(x.device.type))
        return add_dropped(torch.zeros_like(x), x, self.architecture.dropout) if self.training else x

    def encode(self, source: Packed, wanted: Tensor | None = None) -> Tensor:
        """All tokens' outputs, or the `wanted` ones', which spares most of the last layer."""
        x = self.embed(self.tensor(source.ids), self.tensor(source.positions), decoder=False)
        attend = self._attention(source, source, x)
        *layers, last = self.encoder
        for layer in layers:
            x = self._through(layer, x, attend)
        return self._through(last, x, attend, None, None, wanted)

    def decode(self, target: Packed, encoded: Tensor, source: Packed) -> Tensor:
        x = self.embed(self.tensor(target.ids), self.tensor(target.positions), decoder=True)
        attend = self._attention(target, target, x, causal=True)
        attend_memory = self._attention(target, source, x)
        for layer in self.decoder_layers():
            x = self._through(layer, x, attend, layer.read(encoded), attend_memory)
        return x

    def decoder_layers(self) -> list[Layer]:
        return [layer for layer in self.decoder if isinstance(layer, Layer)]

    def tensor(self, array: NDArray[Any] | Tensor) -> Tensor:
        return torch.as_tensor(array).to(self.device, non_blocking=True)

    def _through(self, layer: nn.Module, *inputs: Any) -> Tensor:
        return checkpoint(layer, *inputs, use_reentrant=False) if self.recompute and self.training else layer(*inputs)

    def _attention(self, queries: Packed, keys: Packed, x: Tensor, causal: bool = False) -> Attention:
        return packed_attention(queries, keys, causal, like=x.unflatten(-1, (self.architecture.heads, -1)))


def compile_blocks(model: Transformer) -> None:
    """Layers of one kind share one compiled graph, which takes any number of tokens."""
    for block in (*model.encoder, *model.decoder, model.head):
        block.compile(dynamic=True)
