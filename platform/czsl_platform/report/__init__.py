"""`report.html`. It is drawn from a run's folder alone: it needs neither the model nor the data."""
