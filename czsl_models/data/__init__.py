"""Data sets: reading, checking, splitting and decoding. Nothing here imports torch when it is imported."""
