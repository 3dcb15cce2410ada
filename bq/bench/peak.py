"""The arithmetic that a model's work needs, and how much of it the machine can do in a second."""

import time
from collections.abc import Sequence

import torch

from bq.model.frozen import Int8Linear, freeze_linear
from bq.model.hardware import Hardware
from bq.model.transformer import Architecture, Linear


def forward_operations(architecture: Architecture, source: int, target: int, labels: int) -> float:
    """Multiplications and additions in the matrix products of one sequence."""
    width, inner = architecture.width, architecture.feed_forward
    encoder = source * (4 * width + 2 * inner + 2 * source)
    decoder = target * (6 * width + 2 * inner + target + 2 * source) + (2 * width * source if target else 0)
    layers = architecture.layers * encoder + (architecture.decoder_layers or architecture.layers) * decoder
    return 2 * width * (layers + labels * architecture.vocabulary)


def search_operations(architecture: Architecture, sources: Sequence[int], beams: int, tokens: int) -> float:
    """Beams share the work on their source."""
    alone, with_one = (sum(forward_operations(architecture, size, n, n) for size in sources) for n in (1, tokens))
    return alone + beams * (with_one - alone)


@torch.inference_mode()
def peak_operations(hardware: Hardware) -> float:
    """The best rate of one large product, with the quickest kernel that bq has for this hardware."""
    size = 8192 if hardware.device.type == "cuda" else 2048
    linear, best = Linear(size, size), 0.0
    layer = linear if hardware.packs_few_rows_only else freeze_linear(linear, hardware)
    x = torch.randn(size, size, device=hardware.device, dtype=hardware.dtype)
    if isinstance(layer, Int8Linear):
        x = layer.product.round(x * 30)
    product = layer.product if isinstance(layer, Int8Linear) else layer
    for _ in range(20):
        started = time.perf_counter()
        float(product(x)[0, 0])  # which waits for a GPU
        best = max(best, 2 * size**3 / (time.perf_counter() - started))
    return best
