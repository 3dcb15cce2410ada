"""The job: its schema, and loading it."""

from bq.config.job import (
    QUARTERS,
    DataConfig,
    DecodeConfig,
    FinetuneConfig,
    Job,
    LongDocuments,
    Merge,
    Method,
    ModelConfig,
    Precision,
    PretrainConfig,
    ScaleConfig,
    TrainingConfig,
)
from bq.config.loading import changes, load_job, with_values
from bq.config.section import Section, dotted_keys, flatten
from bq.config.sweep import Range

__all__ = [
    "QUARTERS",
    "DataConfig",
    "DecodeConfig",
    "FinetuneConfig",
    "Job",
    "LongDocuments",
    "Merge",
    "Method",
    "ModelConfig",
    "Precision",
    "PretrainConfig",
    "Range",
    "ScaleConfig",
    "Section",
    "TrainingConfig",
    "changes",
    "dotted_keys",
    "flatten",
    "load_job",
    "with_values",
]
