"""Shipping a model: folds of pictures calibrate it, set its thresholds, and say what to expect of it."""
