"""Protobuf schemas, and the code that `make proto` generates from them."""
