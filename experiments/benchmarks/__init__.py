"""Speed and memory, against plain versions of the same work. From the checkout: `python -m experiments.benchmarks`."""
