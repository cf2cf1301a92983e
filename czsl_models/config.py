"""The base of every config."""

from pydantic import BaseModel, ConfigDict


class Config(BaseModel):
    """Typed, frozen, and closed to unknown keys. A field's docstring is its help on the command line."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)
