"""Frozen image and text towers, and prompt encoding with shared prefixes."""
