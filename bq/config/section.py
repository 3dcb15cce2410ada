"""What all settings share: strict parsing, dotted keys, and errors in one line."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, Self

import yaml
from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
)

from bq.errors import BqError


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise BqError(_explain(cls, error)) from None


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise BqError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None


def flatten(values: dict[str, Any]) -> dict[str, Any]:
    """Nested sections as dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": item for inner, item in flatten(value).items()}
        else:
            flat[key] = value
    return flat


def dotted_keys(section: type[BaseModel]) -> list[str]:
    keys = []
    for name, field in section.model_fields.items():
        keys.append(name)
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys += [f"{name}.{key}" for key in dotted_keys(field.annotation)]
    return keys


def nearest(key: str, valid: list[str]) -> str:
    same_name = [name for name in valid if name.endswith(f".{key.rpartition('.')[2]}")]
    return get_close_matches(key, same_name or valid, n=1, cutoff=0)[0]


def _explain(section: type[BaseModel], error: ValidationError) -> str:
    valid = dotted_keys(section)
    problems: dict[str, list[str]] = {}
    # A misspelt key also shows up as a missing one; the spelling is the cause.
    details = [detail for detail in error.errors() if detail["type"] == "extra_forbidden"] or error.errors()
    for detail in details:
        key = ".".join(map(str, detail["loc"]))
        if detail["type"] == "extra_forbidden":
            message = f"unknown key; did you mean `{nearest(key, valid)}`?"
        else:
            key = ".".join(map(str, detail["loc"][:2]))  # deeper parts name list items and members of unions
            message = detail["msg"].removeprefix("Value error, ")
        problems.setdefault(key, []).append(message)
    return "; ".join(f"{key}: {', or '.join(messages)}".removeprefix(": ") for key, messages in problems.items())
