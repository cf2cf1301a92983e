"""What the commands do. `request.py` settles what is asked for, and `start.py` hands it to the workflow of its kind."""
