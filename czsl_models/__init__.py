"""The science of czsl: data, models, metrics and the training loop."""
