"""Frozen image and text towers, and their loaders."""
