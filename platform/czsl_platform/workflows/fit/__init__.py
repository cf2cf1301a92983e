"""Making a tagger: `plan.py` checks the request, `run.py` does the work, and `results.py` sums it up."""
