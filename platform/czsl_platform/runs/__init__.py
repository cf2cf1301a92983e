"""A run on disk: its config, typed records, folder, and their copy in `--storage`."""
