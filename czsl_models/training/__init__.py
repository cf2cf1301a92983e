"""The one training loop."""

CHECKPOINTS = "checkpoints"  # a folder beside the saved model
