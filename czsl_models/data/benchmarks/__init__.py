"""The published benchmarks: fetching them, and reading their layout."""
