"""Which trial comes next and when it ends: a list or Optuna proposes trials, and the recorder stores them."""
