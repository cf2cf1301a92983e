"""The public names for a model of one's own; see `docs/own-model.md`. Importing this imports torch."""

from czsl_models.backbones.load import load_extractor
from czsl_models.core.distributed import SharedDropout
from czsl_models.core.inputs import BackboneInfo
from czsl_models.core.model import Batch, Model, Primitives
from czsl_models.core.model_config import ModelConfig
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Vocabulary
from czsl_models.eva.adapter import Adapter, Experts
from czsl_models.eva.config import EvaConfig
from czsl_models.eva.network import Eva
from czsl_models.prompts.learned import SoftPrompts
from czsl_models.prompts.model import PromptedModel

__all__ = [
    "Adapter",
    "BackboneInfo",
    "Batch",
    "Eva",
    "EvaConfig",
    "Experts",
    "Model",
    "ModelConfig",
    "Primitives",
    "PromptedModel",
    "Settings",
    "SharedDropout",
    "SoftPrompts",
    "Vocabulary",
    "load_extractor",
]
