"""How a step is taken. This file has the interface and the plain torch engines; zero.py has DeepSpeed's."""

from collections.abc import Sequence
from typing import Any, Protocol, cast

import torch
from torch import Tensor

from bq.data.packing import Batch
from bq.model.hardware import Hardware
from bq.model.transformer import Transformer
from bq.model.weights import Weights

MAX_GRADIENT_NORM = 1.0
MOMENTS = ("exp_avg", "exp_avg_sq")


class Engine(Protocol):
    """Every rank must call each method together."""

    optimizer: torch.optim.Optimizer
    gradient_norm: Tensor | float  # of the latest step, before clipping

    def step(self, batches: Sequence[Batch]) -> Tensor:
        """Update the weights from the summed losses of all ranks, and return this rank's part of each objective's."""

    def loss(self, batch: Batch) -> Tensor: ...

    def read(self, parameter: torch.nn.Parameter, moment: str | None) -> Tensor:
        """The whole of a parameter or of one of its moments, however it is sharded."""

    def write_moment(self, parameter: torch.nn.Parameter, moment: str, value: Tensor) -> None: ...


def adamw(model: Transformer, weight_decay: float) -> torch.optim.AdamW:
    """Cross-attention has its own group, marked `cross`, since it has its own learning rate."""
    groups: dict[bool, list[Any]] = {}
    for name, parameter in model.named_parameters():
        groups.setdefault(".cross_" in name and "norm" not in name, []).append(parameter)
    return torch.optim.AdamW(
        [{"params": parameters, "cross": cross} for cross, parameters in groups.items()],
        betas=(0.9, 0.98),
        eps=1e-6,
        weight_decay=weight_decay,
        fused=True,
    )


def gather(engine: Engine, model: Transformer, moment: str | None, keep: bool) -> Weights:
    """All weights, or one of their moments, on the CPU. Ranks that do not `keep` them only take part."""
    whole = ((name, engine.read(parameter, moment)) for name, parameter in model.named_parameters())
    return {name: value.detach().cpu() for name, value in whole if keep}


class TorchEngine:
    """For one worker, where there is nothing to shard."""

    def __init__(self, model: Transformer, optimizer: torch.optim.Optimizer, hardware: Hardware) -> None:
        self.model, self.optimizer, self.hardware = model, optimizer, hardware
        self.gradient_norm: Tensor | float = 0.0
        self._total = torch.zeros(0, device=hardware.device)

    def step(self, batches: Sequence[Batch]) -> Tensor:
        self._total.resize_(batches[0].weights.shape[1:]).zero_()  # the same tensor in every step
        for batch in batches:
            self.accumulate(batch)
        self.gradient_norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), MAX_GRADIENT_NORM)
        self.optimizer.step()
        self.clear_gradients()
        return self._total.clone()

    def accumulate(self, batch: Batch) -> None:
        loss = self.loss(batch)
        loss.sum().backward()
        self._total += loss.detach()

    def clear_gradients(self) -> None:
        self.optimizer.zero_grad()

    def loss(self, batch: Batch) -> Tensor:
        with self.hardware.autocast():
            return self.model(batch)

    def read(self, parameter: torch.nn.Parameter, moment: str | None) -> Tensor:
        return self.optimizer.state[parameter][moment] if moment else parameter

    def write_moment(self, parameter: torch.nn.Parameter, moment: str, value: Tensor) -> None:
        self.optimizer.state[parameter][moment].copy_(value)


class CpuEngine(TorchEngine):
    """Token lookups add their few rows to the head's gradient. Autograd would make a vocabulary-sized one for each."""

    def accumulate(self, batch: Batch) -> None:
        table, lookups = self.model.decoder_tokens, []

        def detach(_: torch.nn.Module, inputs: tuple[Tensor], rows: Tensor) -> Tensor:
            lookups.append((inputs[0], leaf := rows.detach().requires_grad_()))
            return leaf

        with table.register_forward_hook(detach):
            super().accumulate(batch)
        for ids, rows in lookups:
            cast(Tensor, table.weight.grad).index_add_(0, ids, cast(Tensor, rows.grad))
