"""OPC UA's JSON encoding (Part 6): a DataValue has a value, perhaps wrapped in a Variant, and perhaps a status."""

from typing import Any

VALUE_PATHS = ("Value", "Value.Body", "Body")  # a mapping whose `value` is one of these is read by the rules here
STATUS_KEYS = ("Status", "StatusCode")  # the specification's, and what some publishers write


def is_bad(node: Any) -> bool:
    """Whether a DataValue's or a DataSetMessage's status is Bad or Uncertain. A good one is usually left out."""
    if type(node) is not dict:
        return False
    status = node.get("Status") or node.get("StatusCode")
    if type(status) is dict:
        status = status.get("Code", status.get("Symbol"))
    if type(status) is str:
        return status.lower().startswith(("bad", "uncertain", "0x8", "0x4"))
    return type(status) is int and status >> 30 != 0  # the top two of its 32 bits give the severity


def data_value(record: Any) -> Any:
    """The value of a DataValue, of a Variant or of a bare field. None if it is bad."""
    if is_bad(record):
        return None
    while type(record) is dict and ("Value" in record or "Body" in record):
        record = record.get("Value", record.get("Body"))
    return None if type(record) is dict and "Type" in record else record
