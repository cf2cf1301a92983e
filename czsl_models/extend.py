"""The public names for a model of one's own; see `docs/own-model.md`. Importing this imports torch."""

from czsl_models.backbones.extractors import load_extractor
from czsl_models.data.dataset import Vocabulary
from czsl_models.inputs import BackboneInfo
from czsl_models.model import Batch, Model, Primitives
from czsl_models.settings import ModelConfig, Settings

__all__ = ["BackboneInfo", "Batch", "Model", "ModelConfig", "Primitives", "Settings", "Vocabulary", "load_extractor"]
