"""A server's settings: the options of `bq serve`, and the `args` of a Serve file."""

from typing import Self

from pydantic import Field, PositiveInt, model_validator

from bq.config import Precision, Section


class ServeConfig(Section):
    model: str = Field(min_length=1)
    precision: Precision = "auto"
    min_replicas: PositiveInt = 1
    max_replicas: PositiveInt | None = None
    gpus: float | None = Field(default=None, ge=0, le=1)
    threads: PositiveInt | None = None
    max_queued: PositiveInt = 1024
    allow_open: bool = False

    @model_validator(mode="after")
    def _check_replicas(self) -> Self:
        if self.max_replicas and self.min_replicas > self.max_replicas:
            raise ValueError(f"min_replicas {self.min_replicas} is above max_replicas {self.max_replicas}")
        return self
