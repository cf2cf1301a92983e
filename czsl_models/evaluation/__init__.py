"""The field's metrics, computed in one pass."""
