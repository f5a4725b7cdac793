"""Score frames: many readings in one upstream message. docs/frames.md gives the bytes."""
