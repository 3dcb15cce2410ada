"""The peer in training: transformers' Trainer with bf16, SDPA, fused AdamW and batches grouped by length."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
import transformers
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from bq.bench.timing import Laps
from bq.data.objectives import IGNORE, Sample
from bq.data.vocabulary import Ids, Vocabulary
from bq.errors import BqError

if TYPE_CHECKING:
    from bq.bench.training import Work


def time_trainer(work: Work, compiled: bool) -> Iterator[Laps]:
    from bq.bench.training import join_alone

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    hardware, batches, laps = work.hardware, work.batches(), Laps(work.case)
    pad, stage = Vocabulary.load(work.task.data).pad, work.task.job.scale.stage(1)
    zero = None
    if stage:
        from bq.train.zero import deepspeed_config

        join_alone(work, f"trainer-{compiled}")
        os.environ |= {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}
        zero = {"train_micro_batch_size_per_gpu": "auto", "gradient_clipping": "auto", "bf16": {"enabled": "auto"}}
        zero |= {"zero_optimization": deepspeed_config(stage, hardware, 2**31, False)["zero_optimization"]}

    class Stopwatch(transformers.TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            laps.start()

        def on_epoch_end(self, *_: Any, **__: Any) -> None:
            laps.lap()

    arguments = transformers.TrainingArguments(
        output_dir=str(work.scratch / "trainer"),
        per_device_train_batch_size=len(batches[0]),
        num_train_epochs=1 + work.repeats,
        train_sampling_strategy="sequential",
        use_cpu=hardware.device.type == "cpu",
        bf16=hardware.bf16,
        optim="adamw_torch_fused",
        torch_compile=compiled,
        deepspeed=zero,
        save_strategy="no",
        logging_strategy="no",
        logging_nan_inf_filter=False,  # which would wait for a GPU at every step
        remove_unused_columns=False,
        disable_tqdm=True,
        report_to="none",
    )
    samples: Any = [sample for batch in batches for sample in batch]
    transformers.Trainer(
        _model(work), arguments, lambda batch: _collate(batch, pad), samples, callbacks=[Stopwatch()]
    ).train()
    yield laps


def _model(work: Work) -> Any:
    """With bq's dropout, which spares attention and so lets it take the fused kernels."""
    name, rate = work.task.job.model.init, work.task.job.model.dropout
    kind: Any = transformers.AutoModelForSeq2SeqLM if work.task.start.conventions else transformers.AutoModelForMaskedLM
    if work.task.encoder.bart:
        return kind.from_pretrained(name, dropout=rate, attention_dropout=0.0, activation_dropout=0.0, use_cache=False)
    if work.task.start.conventions:
        raise BqError("the training benchmark takes a RoBERTa or a BART")
    dropout = {"hidden_dropout_prob": rate, "attention_probs_dropout_prob": 0.0}
    encoder = kind.from_pretrained(name, **dropout)
    if not work.task.method:
        return encoder
    decoder: Any = transformers.AutoModelForCausalLM.from_pretrained(
        name, is_decoder=True, add_cross_attention=True, use_cache=False, **dropout
    )
    encoder.roberta.embeddings = decoder.roberta.embeddings  # as bq shares them
    return transformers.EncoderDecoderModel(encoder=encoder.roberta, decoder=decoder)


def _collate(samples: list[Sample], pad: int) -> dict[str, Tensor]:
    def padded(rows: list[Ids], value: int) -> Tensor:
        return pad_sequence([torch.tensor(row, dtype=torch.long) for row in rows], True, value)

    batch = {"input_ids": padded([sample.source for sample in samples], pad)}
    batch |= {"attention_mask": batch["input_ids"] != pad, "labels": padded([each.labels for each in samples], IGNORE)}
    inputs = [sample.decoder_input for sample in samples if sample.decoder_input is not None]
    return batch | ({"decoder_input_ids": padded(inputs, pad)} if inputs else {})
