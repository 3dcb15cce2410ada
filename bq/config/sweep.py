"""A job's `sweep` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PositiveInt,
    model_validator,
)

from bq.config.section import Section, parse_yaml

Metric = Literal["rouge1", "rouge2", "rouge3", "rougeL", "rougeLsum"]


class Range(Section):
    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("a range needs low below high, and for `log` above 0")
        return self


def _as_space(space: Any) -> Any:
    """Overrides arrive nested, as `{finetune: {epochs: [1, 3]}}`. A single value stands for a list of one."""
    if not isinstance(space, dict):
        return space
    flat: dict[str, Any] = {}
    for key, value in space.items():
        if isinstance(value, dict) and not value.keys() & Range.model_fields.keys():
            flat |= {f"{key}.{inner}": values for inner, values in _as_space(value).items()}
        else:
            flat[key] = Range.parse(value) if isinstance(value, dict) else _as_values(value)
    return flat


def _as_values(value: Any) -> Any:
    if isinstance(value, list | Range):
        return value
    return parse_yaml(f"[{value}]", repr(value)) if isinstance(value, str) else [value]


class SweepConfig(Section):
    space: Annotated[dict[str, Annotated[list[Any], Field(min_length=1)] | Range], BeforeValidator(_as_space)] = {}
    cases: dict[str, dict[str, Any]] = {}
    samples: PositiveInt | None = None
    asha: bool = False
    metric: Metric = "rouge2"
    concurrent: PositiveInt | None = None
    test: Literal["best", "all"] = "best"
    published: dict[str, Annotated[list[float], Field(min_length=3, max_length=3)]] = {}
