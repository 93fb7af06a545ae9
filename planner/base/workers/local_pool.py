"""Run tasks in local worker processes."""

from __future__ import annotations

import os
import pickle
import signal
import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ThreadPoolExecutor, wait
from functools import cache
from multiprocessing import resource_tracker
from typing import Any

import loky

from planner.base.workers.pool import DIED, Failure, Results, Tasks, Work, WorkerPool, result_or_failure
from planner.errors import Advice, InputError

MAX_DEFAULT_WORKERS = 8
"""Each worker holds the whole snapshot."""
_IDLE_SECONDS = 60
"""Workers exit after this long without work, so that they do not outlive a parent that was killed."""
_payload = b""
"""In a worker, the pickled `Work`."""


class LocalPool(WorkerPool):
    def __init__(self, workers: int | None, payload: bytes) -> None:
        self._most, self._payload = workers or min(loky.cpu_count(), MAX_DEFAULT_WORKERS), payload
        self._executor: loky.ProcessPoolExecutor | None = None
        self._count = 0

    def _run_once(self, tasks: Tasks) -> Results:
        waiting = deque(tasks)
        while waiting:
            running: dict[Future[Any], int] = {}
            executor = self._started(min(self._most, len(waiting)))
            try:
                while waiting or running:
                    while waiting and len(running) < self._count:
                        future = _submit(executor, _result, tasks[waiting[0]])
                        running[future] = waiting.popleft()
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        yield running[future], future.result()
                        del running[future]
            except BrokenExecutor:
                self.close()
                yield from ((index, DIED) for index in running.values())

    def _started(self, count: int) -> loky.ProcessPoolExecutor:
        """Return an executor with at least so many workers."""
        if self._executor is None or self._count < count:
            self.close()
            self._count = count
            self._executor = loky.ProcessPoolExecutor(
                count, timeout=_IDLE_SECONDS, initializer=_start_worker, initargs=(self._payload,)
            )
            _check_workers(self._executor, count)
        return self._executor

    def close(self) -> None:
        if self._executor is not None:
            self._executor.shutdown(kill_workers=True)
            self._executor = None


def _submit(pool: loky.ProcessPoolExecutor, call: Callable[..., Any], *args: object) -> Future[Any]:
    """Return the call's future. Submitting may start workers, so it is done in a thread that Ctrl-C cannot reach."""
    with ThreadPoolExecutor(1, initializer=_block_interrupts) as thread:
        future: Future[Any] = thread.submit(pool.submit, call, *args).result()
    return future


def _block_interrupts() -> None:
    """Block Ctrl-C in this thread and in the processes that it starts, which cannot yet ignore it while they import."""
    if sys.platform != "win32":
        resource_tracker.ensure_running()  # Starting it later would unblock the signal.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])


def _check_workers(pool: loky.ProcessPoolExecutor, count: int) -> None:
    try:
        for loading in [_submit(pool, _load) for _ in range(count)]:
            loading.result()
    except Exception as error:
        hint = Advice("Use fewer, or set {} to 0 to run in this process.", "workers")
        raise InputError(f"they could not start ({Failure.of(error).message})", field="workers", mend=hint) from error


def _start_worker(payload: bytes) -> None:
    global _payload
    _payload = payload
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    os.dup2(2, 1)  # What a measure prints must not mix with the table.
    sys.stdout = sys.stderr


@cache
def _work() -> Work:
    work: Work = pickle.loads(_payload)
    return work


def _load() -> None:
    _work()


def _result(task: object) -> Any:
    return result_or_failure(_work(), task)
