"""What the commands do. `launch.py` leads from a request to a finished run."""
