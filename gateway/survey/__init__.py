"""What `inspect` does: listens to a broker, works out how its messages are laid out, and drafts the settings."""
