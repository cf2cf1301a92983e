"""Experiments: `plan.py` checks the request, `sweep.py` or `study.py` leads the work, and `run.py` has their steps."""
