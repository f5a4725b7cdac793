"""What is kept on disk: the model registry and the service's state."""
