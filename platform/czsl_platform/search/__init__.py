"""The search: Optuna proposes, Ray Tune schedules, and ASHA stops weak trials."""
