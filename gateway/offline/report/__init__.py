"""One HTML file that answers "can I trust this model?"."""
