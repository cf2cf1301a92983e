"""The model protocol, settings, search spaces, results, devices, and the encoding of pictures."""
