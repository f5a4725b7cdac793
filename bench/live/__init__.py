"""The running service behind a real Mosquitto, beside what a user might pick instead. Linux only."""
