"""The version, which is known even where czsl runs from a checkout that is not installed."""

VERSION = "0.3.0"
