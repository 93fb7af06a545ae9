"""Wall time, CPU time and peak memory, of a call or of a whole command."""

from __future__ import annotations

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

Answer = TypeVar("Answer")
_RSS_PER_MB = 10**6 if sys.platform == "darwin" else 10**6 / 1024


class Measurement(NamedTuple):
    wall: float
    cpu: float
    peak_mb: float
    """Of the whole process, with whatever was loaded before the clock started."""
    note: str = ""
    file_mb: float = 0

    def noting(self, note: str) -> Measurement:
        return self._replace(note=note)


def timed(work: Callable[[], Answer]) -> tuple[Measurement, Answer]:
    wall, cpu = time.perf_counter(), time.process_time()
    answer = work()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return Measurement(wall, cpu, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _RSS_PER_MB), answer


def timed_python(*arguments: object, repeat: int = 1) -> tuple[Measurement, str]:
    """The quickest of some runs of Python, and what it printed."""
    return min(_run([sys.executable, *map(str, arguments)]) for _ in range(repeat))


def _run(command: list[str]) -> tuple[Measurement, str]:
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=out, stderr=err)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        if process.returncode:
            raise RuntimeError(f"status {process.returncode}: {err.read().strip().rpartition(chr(10))[2]}")
        return Measurement(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / _RSS_PER_MB), out.read()
