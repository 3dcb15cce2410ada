"""A model's weights by name: random ones, the decoder's warm start, and building a model from them.

Shared weights have one name, the first in the model's order, which is how safetensors files hold them too.
"""

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from bq.errors import BqError
from bq.model.transformer import Architecture, Transformer
from bq.storage import Location, local

Weights = dict[str, Tensor]

CROSS_OUTPUT_SCALE = 0.1


def read_weights(file: Location) -> Weights:
    """The file is mapped, not read, so a local one takes no time."""
    try:
        with local(file) as path:
            return load_file(path)
    except (FileNotFoundError, SafetensorError) as error:
        raise BqError(f"{file} is missing or damaged: {error}") from None


def skeleton(architecture: Architecture) -> Transformer:
    """A model with shapes but no memory."""
    with torch.device("meta"):
        return Transformer(architecture)


def build(architecture: Architecture, weights: Weights, copy: bool = True) -> Transformer:
    """Without a `copy`, the model is only good for being converted: it holds the very tensors, or a mapped file."""
    model = skeleton(architecture)
    for name, parameter in model.named_parameters():
        if weights[name].shape != parameter.shape:
            raise BqError(f"the weight {name} has shape {tuple(weights[name].shape)}, not {tuple(parameter.shape)}")
        weight = weights[name].detach()
        # Swapped in place, so that modules which share this parameter keep sharing it.
        torch.utils.swap_tensors(parameter, torch.nn.Parameter(weight.clone() if copy else weight))
    return model


def random_weights(architecture: Architecture, seed: int) -> Weights:
    generator = torch.Generator().manual_seed(seed)
    scale = 0.02 * (768 / architecture.width) ** 0.5  # RoBERTa's 0.02, keeping the activations' size at other widths
    weights = {}
    for name, parameter in skeleton(architecture).named_parameters():
        if parameter.ndim > 1:
            weights[name] = scale * torch.randn(parameter.shape, generator=generator)
        else:
            weights[name] = torch.full(parameter.shape, float(name.endswith("norm.weight")))
    return weights


def warm_start(encoder: Weights, layers: int) -> Weights:
    """Add a decoder that starts out computing nearly what the encoder does.

    Random cross-attention under a fresh norm would rescale what each pretrained feed-forward block reads, and
    fine-tuning then barely learns. So cross-attention starts as a quiet copy of self-attention, and the pretrained
    norm moves behind it. The norm left in its place is (1, 0), and normalising twice equals normalising once.
    """
    weights = encoder | {
        name.replace("encoder.", "decoder.", 1): weight
        for name, weight in encoder.items()
        if name.startswith("encoder.")
    }
    for layer in range(layers):
        for kind, neutral in (("weight", 1.0), ("bias", 0.0)):
            qkv, out, norm = (encoder[f"encoder.{layer}.{name}.{kind}"] for name in ("qkv", "out", "attention_norm"))
            added = {
                "cross_query": qkv[: len(out)],
                "cross_kv": qkv[len(out) :],
                "cross_out": out * CROSS_OUTPUT_SCALE,
                "cross_norm": norm,
                "attention_norm": torch.full_like(norm, neutral),
            }
            weights |= {f"decoder.{layer}.{name}.{kind}": weight for name, weight in added.items()}
    return weights
