"""Wait for storage that is full or unreachable for a while."""

import time
from collections.abc import Callable

from bq.console import say
from bq.errors import BqError

WAIT_SECONDS = 600  # well below the half hour after which workers give up on each other


class OutageError(BqError):
    """Storage fails in a way that may pass."""


def patiently[T](attempt: Callable[[], T]) -> T:
    deadline, pause = time.monotonic() + WAIT_SECONDS, 0.0
    while True:
        try:
            return attempt()
        except OutageError as error:
            if time.monotonic() >= deadline:
                raise
            if not pause:
                say(f"storage: {error}; trying again for {WAIT_SECONDS // 60} minutes")
        pause = min(pause + 1, 10)
        time.sleep(pause)
