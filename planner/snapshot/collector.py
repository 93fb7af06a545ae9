"""Keeping Python's cycle collector out of bulk work.

A full pass costs in proportion to the objects that the collector tracks, so the numerous records, which form no cycles,
are structs with `gc=False`. `gc.freeze` is only for our own processes: in a notebook it would also freeze the user's
objects, and a cluster that is loaded again would never be freed.
"""

from __future__ import annotations

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_BULK = 100_000
_BLOCKS_PER_NEW_OBJECT = 25
"""With more memory blocks than this for each new object, the new ones are a small part of the heap."""


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause garbage collection. Loading a fleet makes no garbage, yet each collection would walk all of it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            # One pass now, rather than one per generation in the middle of the next few answers. It takes in the
            # old objects only after such growth that Python would soon walk them anyway.
            if (new := gc.get_count()[0]) > max(_BULK, gc.get_threshold()[0]):
                gc.collect(2 if new * _BLOCKS_PER_NEW_OBJECT > sys.getallocatedblocks() else 1)
            gc.enable()


def collect_rarely() -> None:
    """Make garbage collection rare, for a process that answers one command and ends."""
    gc.set_threshold(20_000_000)
    atexit.register(gc.freeze)
