"""One rank of test_zero.py's runs: python -m tests.train.zero_worker DATA FOLDER RANK RANKS."""

import os
import sys
from pathlib import Path

import torch

from bq.model.hardware import Hardware
from bq.train.loop import Trainer
from tests import toy

# Several micro-batches of unequal lengths, and a learning rate at which a wrong gradient shows.
SETTINGS = ["scale.micro_batch_tokens=200", "finetune.validate_every=3", "finetune.learning_rate=0.003"]
CASES = {
    "plain": ({}, []),
    "pretrain": ({"method": None}, []),
    "one-row": ({"method": "dadu", "part": "noun"}, ["finetune.batch_size=1"]),  # fewer rows than workers
    "resumed": ({}, []),
    "bf16": ({}, ["scale.precision=bf16"]),
    "frugal": ({}, ["scale.activation_checkpointing=true", "scale.gradient_accumulation=4"]),
    "from-one": ({}, []),  # test_zero.py trains the first half on one worker
    "to-one": ({}, []),  # and here the second
}


def task(data, folder, case, stage):
    options, settings = CASES[case]
    scale = f"scale.zero_stage={stage}", f"scale.offload_optimizer={case == 'frugal' and stage > 0}"
    return toy.task(data, folder / f"{case}-{stage}", *SETTINGS, *settings, *scale, **options)


def stop_early(progress):
    """Between two validations, and on one rank alone."""
    return progress.step == 2 and not (torch.distributed.is_initialized() and torch.distributed.get_rank())


def main(data, folder, rank, ranks):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=ranks)
    for stage in range(4):
        for case in CASES:
            each = task(data, folder, case, stage)
            hardware = Hardware.choose(each.job.scale.precision, "cpu")
            if case in ("resumed", "frugal", "to-one"):
                Trainer(each, hardware).run(stop_early)
                torch.distributed.barrier()
            if case == "to-one":
                continue
            trainer = Trainer(each, hardware)
            assert trainer.step == (2 if case in ("resumed", "frugal", "from-one") else 0)
            trainer.run()
            assert type(trainer.engine).__name__ == "ZeroEngine"
            assert trainer.model.head.project.weight is trainer.model.tokens.weight
            for layer in trainer.model.decoder:
                assert layer.qkv.weight is trainer.model.encoder[0].qkv.weight
    # Or one rank can exit while the other's threads still use the group.
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
