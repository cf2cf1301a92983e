"""Training a trial and evaluating a model: on Ray Train workers and an actor, or in this process."""
