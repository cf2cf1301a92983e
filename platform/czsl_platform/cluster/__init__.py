"""Ray: starting or joining a cluster, sharing it out, and training on it."""
