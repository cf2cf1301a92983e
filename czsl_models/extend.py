"""The public names for a model of one's own; see `docs/own-model.md`. Importing this imports torch."""

from czsl_models.backbones.extractors import load_extractor
from czsl_models.core.inputs import BackboneInfo
from czsl_models.core.model import Batch, Model, Primitives
from czsl_models.core.model_config import ModelConfig
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Vocabulary

__all__ = ["BackboneInfo", "Batch", "Model", "ModelConfig", "Primitives", "Settings", "Vocabulary", "load_extractor"]
