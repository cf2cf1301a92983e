"""SCEN: Siamese Contrastive Embedding Network (Li, Yang, Wei, Deng and Yang)."""

from czsl_models.scen.config import ScenConfig

__all__ = ["ScenConfig"]
