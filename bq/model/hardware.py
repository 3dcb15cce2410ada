"""The device and precision to compute in."""

from dataclasses import dataclass
from typing import Self

import torch

from bq.config import Precision


def has_flash_attention(device: torch.device) -> bool:
    """Ampere and later GPUs, which also are the ones with bf16."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return has_flash_attention(device)
    # Other CPUs emulate bf16, more slowly than they compute fp32.
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, precision: Precision = "auto", device: torch.device | str | None = None) -> Self:
        device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        bf16 = _has_bf16(device) if precision == "auto" else precision == "bf16"
        return cls(device, torch.bfloat16 if bf16 else torch.float32)

    @property
    def bf16(self) -> bool:
        return self.dtype == torch.bfloat16

    @property
    def flash(self) -> bool:
        return self.bf16 and has_flash_attention(self.device)

    def autocast(self) -> torch.autocast:
        """Without its cache on a GPU, where a CUDA graph must make its own copies of the weights."""
        return torch.autocast(
            self.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=self.device.type == "cpu"
        )

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "CPU"
        return f"{name}, {'bf16' if self.bf16 else 'fp32'}{', flash attention' if self.flash else ''}"
