"""Slow work off the service's thread."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def in_background(work: Callable[[], T]) -> Future[T]:
    """Whatever `work` raises is raised again by the future's `result`, so no thread dies unnoticed.

    Unlike an executor's, the thread is a daemon: a lookup that hangs, or a long fit, cannot hold up the exit.
    """
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome
