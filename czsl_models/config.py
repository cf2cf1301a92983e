"""The base of every config, and its errors in a user's words."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from czsl_models.errors import InputError, suggest


class Config(BaseModel):
    """Typed, frozen, and closed to unknown keys. A field's docstring is its help on the command line."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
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
            for key in sections:
                section = section.setdefault(key, {})
            section[field] = value
        return self.parse(values)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, values: object) -> object:
        for key in values if isinstance(values, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f"there is no key {key!r}. {suggest(str(key), cls.model_fields)}")
        return values


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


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
