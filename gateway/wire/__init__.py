"""Bytes on the broker: topics, payloads in, frames out."""
