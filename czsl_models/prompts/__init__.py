"""Learned prompts, and encoding them with shared prefixes."""
