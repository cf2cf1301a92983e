"""MLflow. Importing this package does not import it."""
