"""What the commands do. `launch.py` checks a request, and hands it to the workflow of its kind."""
