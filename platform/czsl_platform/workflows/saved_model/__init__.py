"""The commands that use a saved model, and start no run: `predict`, `evaluate`, `compare` and `export`."""
