"""Making a compositional split, and writing it as a table."""
