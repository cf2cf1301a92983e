"""Training and evaluating trials: in this process, or with Ray Tune, Ray Train and evaluation actors."""
