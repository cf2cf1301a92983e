"""The model protocol, settings, search spaces, results and saved models."""
