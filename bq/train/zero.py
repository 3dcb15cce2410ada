"""The DeepSpeed ZeRO engine, for CPU and GPU workers. It needs torch.distributed to be set up."""

import os
from collections.abc import Sequence
from typing import Any

import deepspeed
import torch
from deepspeed import utils as shards
from torch import Tensor

from bq.data.packing import Batch
from bq.model.hardware import Hardware
from bq.model.transformer import Transformer
from bq.train.engine import MAX_GRADIENT_NORM, MOMENTS

BUCKET_ELEMENTS = 50_000_000


def deepspeed_config(stage: int, hardware: Hardware, parameters: int, offload: bool) -> dict[str, Any]:
    bucket = min(parameters, BUCKET_ELEMENTS)  # the default allocates 2 GB, whatever the model's size
    return {
        # bq forms the batches and weights their losses, so DeepSpeed is told of one sample and no accumulation.
        "train_micro_batch_size_per_gpu": 1,
        "managed_gradient_accumulation": False,
        "gradient_clipping": MAX_GRADIENT_NORM,
        # Autocast over fp32 weights, as in the torch engine. An empty list keeps gradients in fp32 between ranks.
        "torch_autocast": {"enabled": hardware.bf16, "dtype": "bfloat16", "lower_precision_safe_modules": []},
        "zero_optimization": {"stage": stage, "reduce_bucket_size": bucket, "allgather_bucket_size": bucket}
        | ({"offload_optimizer": {"device": "cpu", "pin_memory": hardware.device.type == "cuda"}} if offload else {}),
        "zero_force_ds_cpu_optimizer": False,  # torch's fused AdamW runs on a CPU too, and needs no compiler
    }


class ZeroEngine:
    def __init__(
        self, model: Transformer, optimizer: torch.optim.Optimizer, hardware: Hardware, stage: int, offload: bool
    ) -> None:
        # DeepSpeed would spend a minute compiling this extension, which bq does not use.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        os.environ["LOCAL_RANK"] = str(hardware.device.index or 0)  # DeepSpeed takes its device from this
        config = deepspeed_config(stage, hardware, sum(parameter.numel() for parameter in model.parameters()), offload)
        self.engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
        self.optimizer, self.stage = optimizer, stage
        self.gradient_norm: Tensor | float = 0.0
        self.rank, self.ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
        if stage in (1, 2):
            # These stages index the optimizer's state once, after stepping the first group. By then it must all exist.
            for shard in (shard for group in optimizer.param_groups for shard in group["params"]):
                moments = {moment: torch.zeros_like(shard) for moment in MOMENTS}
                optimizer.state[shard] = {"step": shard.new_zeros(()), **moments}

    def step(self, batches: Sequence[Batch]) -> Tensor:
        total = torch.zeros(batches[0].weights.shape[1:], device=self.engine.device)
        for batch in batches:
            loss = self.loss(batch)
            # DeepSpeed averages the ranks' gradients, and bq wants their sum.
            self.engine.backward(loss.sum() * self.ranks)
            total += loss.detach()
        self.engine.step()
        self.gradient_norm = self.engine.get_global_grad_norm()
        return total

    def loss(self, batch: Batch) -> Tensor:
        return self.engine(batch)

    def read(self, parameter: torch.nn.Parameter, moment: str | None) -> Tensor:
        if self.stage == 0:
            return self.optimizer.state[parameter][moment] if moment else parameter
        if moment:
            return shards.safe_get_full_optimizer_state(parameter, moment)
        return shards.safe_get_full_fp32_param(parameter)

    def write_moment(self, parameter: torch.nn.Parameter, moment: str, value: Tensor) -> None:
        if self.stage == 0:
            self.optimizer.state[parameter][moment].copy_(value)
        elif self.stage == 3:
            # DeepSpeed's own setter fails on a size that the number of ranks does not divide.
            padded = torch.nn.functional.pad(value.flatten(), (0, -value.numel() % self.ranks))
            shards.safe_set_local_optimizer_state(parameter, padded.chunk(self.ranks)[self.rank], moment)
        else:
            shards.safe_set_full_optimizer_state(parameter, value, moment)
