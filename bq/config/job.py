"""The job's schema."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from bq.config.section import Section, dotted_keys, flatten, nearest
from bq.config.sweep import SweepConfig
from bq.errors import BqError
from bq.storage import refuse_secrets

MAX_BEAMS = 64
QUARTERS = 4  # a fine-tune is scored after each
Method = Literal["dadu", "plain", "dadu-thesis"]
Half = Literal["first", "second"]
Merge = Literal["positional", "lockstep"]
LongDocuments = Literal["auto", "split", "truncate", "reject"]
Precision = Literal["auto", "fp32", "bf16", "int8"]
PretrainObjective = Literal[
    "none", "mlm", "mslm-noun", "mslm-verb", "mslm-rest", "mlm+mslm-noun", "mlm+mslm-verb", "mlm+mslm-rest"
]
Share = Annotated[float, Field(gt=0, lt=0.5)]


def _as_list(value: Any) -> Any:
    """Let `finetune.methods=plain` and `dadu,plain` stand for lists."""
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


class DataConfig(Section):
    path: str = Field(min_length=1)
    document: str | None = None
    summary: str | None = None
    max_words: PositiveInt | None = None
    limit: PositiveInt | None = None
    half: Half | None = None
    validation_share: Share = 0.05
    test_share: Share = 0.05
    tagger: str | None = None


class ModelConfig(Section):
    init: str = "FacebookAI/roberta-base"
    max_source_tokens: int = Field(default=512, ge=8, le=8192)
    max_target_tokens: int = Field(default=256, ge=2, le=4096)
    share_weights: bool = True
    dropout: float = Field(default=0.1, ge=0, lt=1)
    # For `init: scratch` only.
    layers: PositiveInt = 12
    width: PositiveInt = 768
    heads: PositiveInt = 12
    tokenizer: str | None = None
    vocabulary_size: int = Field(default=32_000, ge=300)

    @property
    def scratch(self) -> bool:
        return self.init == "scratch"

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        for key in ("layers", "width", "heads", "tokenizer", "vocabulary_size"):
            if not self.scratch and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"`{key}` needs `init: scratch`; {self.init} brings its own")
        if self.width % self.heads:
            raise ValueError(f"width {self.width} is not a multiple of heads {self.heads}")
        return self


class TrainingConfig(Section):
    epochs: PositiveInt = 5
    max_steps: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    warmup_steps: NonNegativeInt | None = None
    weight_decay: float = Field(default=0.01, ge=0)
    validate_every: PositiveInt = 1000
    validation_rows: PositiveInt = 1000


class PretrainDataConfig(Section):
    path: str | None = Field(default=None, min_length=1)
    document: str | None = None
    summary: str | None = None
    max_words: PositiveInt | None = None
    limit: PositiveInt | None = None
    half: Half | None = None


class PretrainConfig(TrainingConfig):
    objective: PretrainObjective | None = None  # None: `Job.pretrains` decides between the thesis's and none
    epochs: PositiveInt = 10
    mlm_unit: Literal["document", "sentence"] = "document"
    data: PretrainDataConfig = PretrainDataConfig()


class FinetuneConfig(TrainingConfig):
    methods: Annotated[list[Method], BeforeValidator(_as_list), Field(min_length=1)] = ["dadu", "plain"]
    cross_attention_learning_rate: PositiveFloat | None = None
    view_steps: PositiveInt | None = None


class DecodeConfig(Section):
    beams: int = Field(default=4, ge=1, le=MAX_BEAMS)
    min_tokens: NonNegativeInt | None = None
    max_tokens: PositiveInt | None = None
    length_penalty: float = Field(default=1.0, ge=-5, le=5)
    no_repeat_ngram: NonNegativeInt = 3
    name_penalty: float | None = Field(default=None, ge=0, le=100)
    merge: Merge | None = None
    long_documents: LongDocuments = "auto"

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if self.min_tokens and self.max_tokens and self.min_tokens > self.max_tokens:
            raise ValueError(f"min_tokens {self.min_tokens} is above max_tokens {self.max_tokens}")
        return self

    def overridden(self, other: DecodeConfig) -> Self:
        """With the values that `other` sets. A length from here gives way to a conflicting one from there."""
        given = other.model_dump(exclude_unset=True, exclude_none=True)
        if other.max_tokens and other.min_tokens is None:
            given["min_tokens"] = min(self.min_tokens or 0, other.max_tokens // 2)
        if other.min_tokens and other.max_tokens is None:
            given["max_tokens"] = max(self.max_tokens or 0, other.min_tokens + 1)
        return self.model_copy(update=given)

    def requested(self, options: Mapping[str, Any], method: Method | None, positions: int) -> Self:
        """A model's settings with a caller's `options`, if the model can follow them."""
        config = self.overridden(
            self.parse(
                {
                    key: value
                    for key, value in options.items()
                    if value is not None and (key, value) != ("long_documents", "auto")
                }
            )
        )
        if max(config.max_tokens or 0, config.min_tokens or 0) > positions:
            raise BqError(f"this model writes at most {positions} tokens")
        if config.merge == "positional" and method != "dadu-thesis":
            raise BqError(f"the positional merge needs a dadu-thesis model, and this one is {method}")
        return config


class EvaluateConfig(Section):
    limit: PositiveInt | None = None
    curve_rows: NonNegativeInt = 64
    selection_rows: PositiveInt = 500


class ScaleConfig(Section):
    workers: Literal["auto"] | PositiveInt = "auto"
    zero_stage: Literal["auto", 0, 1, 2, 3] = "auto"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    micro_batch_tokens: PositiveInt | None = None
    gradient_accumulation: PositiveInt = 1
    activation_checkpointing: bool = False
    offload_optimizer: bool = False
    checkpoint_minutes: PositiveFloat = 10

    def stage(self, workers: int) -> int:
        return int(workers > 1 or self.offload_optimizer) if self.zero_stage == "auto" else self.zero_stage

    @model_validator(mode="after")
    def _check_offload(self) -> Self:
        if self.offload_optimizer and self.zero_stage == 0:
            raise ValueError("offload_optimizer needs zero_stage 1, 2 or 3")
        return self


class Job(Section):
    name: str = Field(default="run", pattern=r"^\w[\w.+-]*$", max_length=100)
    storage: str = Field(default_factory=lambda: os.environ.get("BQ_STORAGE") or "runs")
    seed: int = Field(default=0, ge=0, lt=2**32)
    data: DataConfig
    model: ModelConfig = ModelConfig()
    pretrain: PretrainConfig = PretrainConfig()
    finetune: FinetuneConfig = FinetuneConfig()
    decode: DecodeConfig = DecodeConfig()
    evaluate: EvaluateConfig = EvaluateConfig()
    scale: ScaleConfig = ScaleConfig()
    sweep: SweepConfig = SweepConfig()

    @property
    def pretrains(self) -> bool:
        """Continuing a checkpoint's pretraining on the pairs that it is then fine-tuned on has to be asked for."""
        if self.pretrain.objective:
            return self.pretrain.objective != "none"
        return self.model.scratch or bool(self.pretrain.data.model_dump(exclude_none=True))

    def pretrain_data(self) -> DataConfig | None:
        """The pretraining corpus, if it is not `data`. Without a path, it is `data` with some keys changed."""
        given = self.pretrain.data.model_dump(exclude_none=True)
        if not given or not self.pretrains:
            return None
        return DataConfig(**given) if "path" in given else self.data.model_copy(update=given)

    def system_names(self) -> list[str]:
        return [system for merges in self.systems().values() for system in merges]

    def systems(self) -> dict[Method, dict[str, Merge | None]]:
        """For each method, `dadu` first, the systems that it gives and their merges."""
        thesis: dict[str, Merge | None] = {"dadu-thesis": "positional", "dadu-thesis-lockstep": "lockstep"}
        every: dict[Method, dict[str, Merge | None]] = {
            "dadu": {"dadu": "lockstep"},
            "plain": {"plain": None},
            "dadu-thesis": {name: merge for name, merge in thesis.items() if self.decode.merge in (None, merge)},
        }
        return {method: systems for method, systems in every.items() if method in self.finetune.methods}

    @model_validator(mode="after")
    def _check_urls(self) -> Self:
        refuse_secrets(repr(self.model_dump()))
        return self

    @model_validator(mode="after")
    def _check_merge(self) -> Self:
        if self.decode.merge == "positional" and "dadu-thesis" not in self.finetune.methods:
            raise ValueError("decode.merge: the positional merge needs dadu-thesis among finetune.methods")
        return self

    @model_validator(mode="after")
    def _check_sweep(self) -> Self:
        valid = [key for key in dotted_keys(Job) if key.split(".")[0] not in ("name", "storage", "sweep")]
        for key in (*self.sweep.space, *(key for case in self.sweep.cases.values() for key in flatten(case))):
            if key not in valid:
                raise ValueError(f"sweep: cannot vary `{key}`; did you mean `{nearest(key, valid)}`?")
        if self.sweep.asha and not self.evaluate.curve_rows:
            raise ValueError("sweep.asha needs evaluate.curve_rows above 0")
        return self

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(), sort_keys=False, allow_unicode=True)
