"""EVA: Mixture-of-Experts Semantic Variant Alignment (Zhang, Ma, Jing and Zheng)."""

from czsl_models.eva.config import EvaConfig

__all__ = ["EvaConfig"]
