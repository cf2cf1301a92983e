"""The search: Optuna proposes trials, Ray Tune or a plain loop runs them, and the recorder stores them."""
