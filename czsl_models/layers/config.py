"""The settings that Troika and CAMS share. Importing this does not import torch."""

from typing import Annotated

from pydantic import Field

from czsl_models.core.model_config import ModelConfig


class BranchesConfig(ModelConfig):
    rank: int = Field(default=64, ge=1, le=4096)
    """r, the hidden width of an adapter."""
    image_blocks: Annotated[int, Field(ge=1)] | None = None
    """How many top blocks of the image tower get adapters. None is all."""
    adapter_dropout: float = Field(default=0.1, ge=0, lt=1)
    """Dropout inside the adapters."""
    prefix: str = "a photo of"
    """The words that the three learned prefixes start from."""
    token_dropout: float = Field(default=0.3, ge=0, lt=1)
    """Dropout on the learned tokens of the states and objects."""
