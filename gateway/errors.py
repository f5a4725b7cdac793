"""The errors that are somebody's to mend, as opposed to bugs."""

from pydantic import ValidationError


class UserError(Exception):
    """A mistake in a command, setting or file. The message says what, where and what to do."""


class BadMessageError(Exception):
    """A message that cannot be used. It is counted under `reason`, a word from a small fixed set."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


def explain(error: ValidationError) -> str:
    """pydantic's findings on one line, without the input, which may hold a password."""
    findings = []
    for item in error.errors()[:5]:
        place = ".".join(str(part) for part in item["loc"])
        problem = item["msg"].removeprefix("Value error, ")
        if item["type"] == "extra_forbidden":
            problem = "unknown key"
        findings.append(f"{place}: {problem}" if place else problem)
    return "; ".join(findings)
