"""Payloads that name nothing: numbers as text or in binary, in the model's order."""

import struct
from typing import Literal

from gateway.errors import BadMessageError
from gateway.wire.payloads.parts import Parser, Part

Binary = Literal["float32", "float64", "int16", "uint16", "int32", "uint32"]
ByteOrder = Literal["little", "big"]
BINARY = {"float32": "f", "float64": "d", "int16": "h", "uint16": "H", "int32": "i", "uint32": "I"}


def layout(kind: str, order: ByteOrder, count: int) -> str:
    return f"{'<' if order == 'little' else '>'}{count}{BINARY[kind]}"


def binary_parser(kind: str, order: ByteOrder) -> Parser:
    size = struct.calcsize(layout(kind, order, 1))

    def parse(topic: str, payload: bytes) -> list[Part]:
        if len(payload) % size or not payload:
            raise BadMessageError("length", f"expected {size} bytes for each {kind}, got {len(payload)} in all")
        return [(None, None, list(struct.unpack(layout(kind, order, len(payload) // size), payload)))]

    return parse


def parse_numbers(payload: bytes) -> list[Part]:
    """A reading on each line, with commas, semicolons, tabs or spaces between its values."""
    parts: list[Part] = []
    for line in filter(bytes.strip, payload.rstrip(b"\0").splitlines()):
        if b";" in line:
            cells = line.replace(b",", b".").split(b";")  # a comma among semicolons is a decimal mark
        else:
            cells = line.split(b"," if b"," in line else b"\t" if b"\t" in line else None)
        parts.append((None, None, cells))
    return parts
