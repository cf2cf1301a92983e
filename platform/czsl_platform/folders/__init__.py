"""A run's files: its folder, their copy in `--storage`, and what it takes to carry on from either."""
