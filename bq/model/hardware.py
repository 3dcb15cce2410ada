"""The device and precision to compute in."""

import os
import sysconfig
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from shutil import which
from typing import Self

import torch

from bq.config import Precision
from bq.errors import BqError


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
    int8: bool = False  # the linear layers; all else is in `dtype`

    @classmethod
    def choose(cls, precision: Precision = "auto", device: torch.device | str | None = None) -> Self:
        device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        bf16 = _has_bf16(device) if precision in ("auto", "int8") else precision == "bf16"
        hardware = cls(device, torch.bfloat16 if bf16 else torch.float32, precision == "int8")
        if hardware.int8 and not hardware.onednn:
            raise BqError(f"int8 is for x86 CPUs with AVX2, not for this {device.type}; leave the precision at auto")
        return hardware

    @property
    def bf16(self) -> bool:
        return self.dtype == torch.bfloat16

    @property
    def flash(self) -> bool:
        return self.bf16 and has_flash_attention(self.device)

    @property
    def compiles(self) -> bool:
        """Whether training can compile its blocks. Triton needs a C compiler and Python's headers."""
        headers = Path(sysconfig.get_path("include"), "Python.h")
        compiler = os.environ.get("CC") or which("gcc") or which("clang")
        return self.flash and bool(find_spec("triton") and compiler and headers.exists())

    @property
    def onednn(self) -> bool:
        """Whether that library has quick kernels for this device and type."""
        is_x86 = self.device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        return is_x86 and torch.backends.mkldnn.is_available() and (not self.bf16 or _has_bf16(self.device))

    @property
    def packs_few_rows_only(self) -> bool:
        """In fp32 with AVX2, torch's own product is a tenth quicker than oneDNN's once it has hundreds of rows."""
        is_avx2 = self.device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2"
        return is_avx2 and not self.bf16 and not self.int8

    def autocast(self) -> torch.autocast:
        """Without its cache on a GPU, where a CUDA graph must make its own copies of the weights."""
        return torch.autocast(
            self.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=self.device.type == "cpu"
        )

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "CPU"
        precision = f"{'int8 and ' if self.int8 else ''}{'bf16' if self.bf16 else 'fp32'}"
        return ", ".join([name, precision] + ["flash attention"] * self.flash + ["Triton"] * self.compiles)
