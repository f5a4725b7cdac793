"""One HTML file that answers "deploy this model, or not, and what should change?"."""
