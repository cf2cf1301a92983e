"""The science of czsl: data, models, metrics and the training loop. Only the names in `__all__` are public."""

from czsl_models.space import Choice, Range, SearchSpace

__all__ = ["Choice", "Range", "SearchSpace"]
