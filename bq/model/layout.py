"""transformers' names for bq's weights, in both directions. No other file knows them.

An encoder is a RobertaForMaskedLM. With a decoder it is an EncoderDecoderModel of two RoBERTas, or a BART.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from bq.errors import BqError
from bq.model.transformer import Architecture
from bq.model.weights import Weights

POSITION_OFFSET = 2  # both families count positions from their padding id + 1
UNUSED_LOGIT = -1e4

# bq's modules, each with the modules of theirs that it joins.
Modules = Mapping[str, tuple[str, ...]]
ROBERTA_LAYER: Modules = {
    "qkv": ("attention.self.query", "attention.self.key", "attention.self.value"),
    "out": ("attention.output.dense",),
    "attention_norm": ("attention.output.LayerNorm",),
    "expand": ("intermediate.dense",),
    "contract": ("output.dense",),
    "output_norm": ("output.LayerNorm",),
    "cross_query": ("crossattention.self.query",),
    "cross_kv": ("crossattention.self.key", "crossattention.self.value"),
    "cross_out": ("crossattention.output.dense",),
    "cross_norm": ("crossattention.output.LayerNorm",),
}
BART_LAYER: Modules = {
    "qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "out": ("self_attn.out_proj",),
    "attention_norm": ("self_attn_layer_norm",),
    "expand": ("fc1",),
    "contract": ("fc2",),
    "output_norm": ("final_layer_norm",),
    "cross_query": ("encoder_attn.q_proj",),
    "cross_kv": ("encoder_attn.k_proj", "encoder_attn.v_proj"),
    "cross_out": ("encoder_attn.out_proj",),
    "cross_norm": ("encoder_attn_layer_norm",),
}


class Side(NamedTuple):
    """Their names in the encoder or in the decoder."""

    layers: str
    norm: str
    positions: str
    types: str | None
    tokens: tuple[str, ...]  # these are tied, and a file holds any of them


class Layout(NamedTuple):
    layer: Modules
    sides: dict[str, Side]
    head: Modules
    bias: tuple[str, ...]


def _layout(architecture: Architecture) -> Layout:
    if architecture.bart:
        tokens = "model.shared.weight", "model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight"
        sides = {
            side: Side(
                f"model.{side}.layers",
                f"model.{side}.layernorm_embedding",
                f"model.{side}.embed_positions.weight",
                None,
                (*tokens, "lm_head.weight"),
            )
            for side in ("encoder", "decoder")
        }
        return Layout(BART_LAYER, sides, {}, ("final_logits_bias",))
    head = "decoder.lm_head" if architecture.decoder else "lm_head"
    last = _roberta(head.replace("lm_head", "roberta"), f"{head}.decoder.weight")
    sides = {"encoder": _roberta("encoder"), "decoder": last} if architecture.decoder else {"encoder": last}
    modules = {"head.dense": (f"{head}.dense",), "head.norm": (f"{head}.layer_norm",)}
    return Layout(ROBERTA_LAYER, sides, modules, (f"{head}.bias", f"{head}.decoder.bias"))


def _roberta(root: str, *tied: str) -> Side:
    tokens, positions, types = (
        f"{root}.embeddings.{name}_embeddings.weight" for name in ("word", "position", "token_type")
    )
    return Side(f"{root}.encoder.layer", f"{root}.embeddings.LayerNorm", positions, types, (tokens, *tied))


def _joined(architecture: Architecture, layout: Layout) -> Iterator[tuple[str, list[str]]]:
    """Each of bq's weights that is some of theirs end to end."""
    modules = dict(layout.head)
    for name, side in layout.sides.items():
        modules[_own(name, "embedding_norm")] = (side.norm,)
        for layer in range((name == "decoder" and architecture.decoder_layers) or architecture.layers):
            for module, parts in layout.layer.items():
                if name == "decoder" or not module.startswith("cross"):
                    modules[f"{name}.{layer}.{module}"] = tuple(f"{side.layers}.{layer}.{part}" for part in parts)
    for module, parts in modules.items():
        yield from ((f"{module}.{kind}", [f"{part}.{kind}" for part in parts]) for kind in ("weight", "bias"))


def _own(side: str, module: str) -> str:
    return f"decoder_{module}" if side == "decoder" else module


def import_weights(theirs: Weights, architecture: Architecture, to_train: bool = True) -> Weights:
    """With rows added for the placeholders. Unless the model is `to_train`, it never writes those."""
    layout = _layout(architecture)

    def get(*names: str) -> Tensor:
        found = [theirs[name] for name in names if name in theirs] or [
            theirs[each] for each in _aliases(names[0]) if each in theirs
        ][:1]
        if not found:
            raise BqError(f"the checkpoint has no weight {names[0]!r}")
        if any(other.data_ptr() != found[0].data_ptr() and not torch.equal(other, found[0]) for other in found[1:]):
            raise BqError(f"the checkpoint's {' and '.join(names)} differ, and bq supports only tied ones")
        return found[0].float()

    pieces = {name: list(map(get, parts)) for name, parts in _joined(architecture, layout)}
    weights = {name: torch.cat(own) if len(own) > 1 else own[0] for name, own in pieces.items()}
    for name, side in layout.sides.items():
        tokens, positions = get(*side.tokens)[: architecture.vocabulary], get(side.positions)[POSITION_OFFSET:]
        added = architecture.vocabulary - len(tokens)
        noise = torch.randn(added, architecture.width, generator=torch.Generator().manual_seed(0))
        if name == "encoder" or not architecture.bart:  # BART has one table
            table = torch.cat([tokens, tokens.mean(0) + 0.05 * noise])
        weights[_own(name, "tokens.weight")] = table
        weights[_own(name, "positions.weight")] = positions + get(side.types)[0] if side.types else positions  # type 0
    has_bias = not architecture.bart or layout.bias[0] in theirs
    bias = get(*layout.bias).flatten()[: len(tokens)] if has_bias else torch.zeros(len(tokens))
    return weights | {"head.project.bias": pad(bias, (0, added), value=0 if to_train else UNUSED_LOGIT)}


def _aliases(name: str) -> list[str]:
    """A bare BartModel's file has no prefix, and one whose encoder and decoder are tied holds each weight once."""
    encoder, decoder = "encoder.", "decoder.roberta."
    other = encoder + name.removeprefix(decoder) if name.startswith(decoder) else decoder + name.removeprefix(encoder)
    return [name.removeprefix("model."), other]


def export_weights(ours: Weights, architecture: Architecture) -> Weights:
    """`ours` is a state dict, which has a shared weight under each of its names."""
    layout = _layout(architecture)
    theirs = {
        part: piece
        for name, parts in _joined(architecture, layout)
        for part, piece in zip(parts, ours[name].chunk(len(parts)), strict=True)
    }
    for name, side in layout.sides.items():
        theirs |= dict.fromkeys(side.tokens, ours[_own(name, "tokens.weight")])
        theirs[side.positions] = pad(ours[_own(name, "positions.weight")], (0, 0, POSITION_OFFSET, 0))
        theirs |= {side.types: torch.zeros(1, architecture.width)} if side.types else {}
    bias = ours["head.project.bias"]
    return theirs | dict.fromkeys(layout.bias, bias[None] if architecture.bart else bias)
