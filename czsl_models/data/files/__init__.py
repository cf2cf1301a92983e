"""Finding the files of a source: in folders, in archives and at URIs."""
