"""The executor and the pool on Ray. A run in this process imports none of this."""
