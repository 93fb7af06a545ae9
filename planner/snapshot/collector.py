"""Keeping Python's cycle collector out of bulk work."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_BULK = 100_000


@contextmanager
def collector_paused() -> Iterator[None]:
    """Building a fleet's objects makes no garbage, yet each collection would walk all of them again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            # One full pass now, rather than one per generation in the middle of the next few answers.
            if gc.get_count()[0] > max(_BULK, gc.get_threshold()[0]):
                gc.collect()
            gc.enable()


def collect_rarely() -> None:
    """For a process that answers one command and ends."""
    gc.set_threshold(20_000_000)
