"""The base of every config, and readable messages for its errors."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from czsl_models.errors import InputError, suggest

Resample = Literal["bicubic", "bilinear", "lanczos", "hamming", "box", "nearest"]  # Pillow's filters for resizing


class UnknownKeyError(ValueError):
    """A config has an unknown key. Pydantic wraps it in a `ValidationError`; see `has_unknown_key`."""


class Config(BaseModel):
    """Typed, frozen, and closed to unknown keys. A field's docstring is its help on the command line."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any], original: "Config | None" = None) -> Self:
        """`original` is the config that the values were copied from. Validators get it as their context."""
        try:
            return cls.model_validate(values, context=original)
        except ValidationError as error:
            raise InputError(explain(error)) from None

    def flat(self) -> dict[str, Any]:
        """Every value under its dotted name, such as `model.rank`."""
        return flatten(self.model_dump(mode="json"))

    def replace(self, changes: Mapping[str, Any]) -> Self:
        """A checked copy, with new values for some dotted names."""
        values = self.model_dump()
        for name, value in changes.items():
            *sections, field = name.split(".")
            section = values
            for depth, key in enumerate(sections, 1):
                section = section.setdefault(key, {})
                if not isinstance(section, dict):
                    raise InputError(f"there is no key {name!r}: {'.'.join(sections[:depth])} is a single value")
            section[field] = deepcopy(value)  # a later change may write into it
        return self.parse(values, original=self)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, values: object) -> object:
        if not isinstance(values, Mapping):
            return values
        for key in values:
            if key not in cls.model_fields:
                raise UnknownKeyError(f"there is no key {key!r}. {suggest(str(key), cls.model_fields)}")
        return values


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def has_unknown_key(error: ValidationError) -> bool:
    return any(isinstance(fault.get("ctx", {}).get("error"), UnknownKeyError) for fault in error.errors())


def explain(error: ValidationError) -> str:
    """One line for each wrong value, led by its dotted name."""
    lines = []
    for fault in error.errors():
        name = ".".join(map(str, fault["loc"]))
        if fault["type"] == "value_error":
            message = fault["msg"].removeprefix("Value error, ")
        else:
            message = f"{fault['msg']}, not {fault['input']!r}"
        lines.append(f"{name}: {message}" if name else message)
    return "\n".join(lines)
