"""The workloads that wait in one ClusterQueue: the heap, and those parked until a retry event."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heappush
from itertools import chain

from planner.admission import fast_path
from planner.admission.info import WorkloadInfo
from planner.snapshot.journal import Journal

Ranked = tuple[int, float, str, str, WorkloadInfo]
Shape = tuple[int, bytes]
LineKey = tuple[Shape, str]
Lines = dict[LineKey, list[Ranked]]


def ranked(info: WorkloadInfo) -> Ranked:
    return (-info.priority, info.queue_time, info.uid, info.key, info)


def _line_key(info: WorkloadInfo) -> LineKey:
    return ((info.priority, info.demand.shape), info.local_queue)


def _merged(first: Lines, second: Lines) -> Lines:
    """Return the lines of both, in one of the two dicts."""
    if not first:
        return second
    first.update(second)
    return first


class PendingQueue:
    """Keeps the equivalent workloads of a LocalQueue in one sorted line, so that they park and wake together.

    A workload's priority, queue time and demand must not change while it is in here.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._saved_in = -1
        self.heap: Lines = {}
        self._parked: Lines = {}
        self._parked_alone: dict[str, WorkloadInfo] = {}
        self._failed_shapes: set[Shape] = set()
        self.preemptor: WorkloadInfo | None = None
        """The waiting workload that last preempted others."""
        self.sticky: WorkloadInfo | None = None
        self._local_queues: set[str] = set()
        """Every LocalQueue that ever had a workload here."""
        self._fronts: list[tuple[int, float, str, str, LineKey]] | None = None
        """The heap's lines by their first workloads, built on demand. Outdated entries are dropped at the top."""
        self.version = 0
        """Changes when a workload joins or leaves, but not when one is parked or retried."""

    def __iter__(self) -> Iterator[WorkloadInfo]:
        for lines in (self.heap, self._parked):
            for line in lines.values():
                yield from (entry[-1] for entry in line)
        yield from self._parked_alone.values()

    @property
    def has_parked(self) -> bool:
        return bool(self._parked or self._parked_alone or self._failed_shapes)

    def is_parked(self, info: WorkloadInfo) -> bool:
        return info.key in self._parked_alone or _line_key(info) in self._parked

    def parks_only(self, heads: int, by_shape: bool) -> bool:
        """Tell whether it stands as after a retry that parked all of its `heads`, each with its shape or alone."""
        if by_shape:
            return not (self.heap or self._parked_alone) and len(self._failed_shapes) == heads
        return not (self.heap or self._parked or self._failed_shapes)

    def in_order(
        self, local_queue_usage: Callable[[str], float] | None, *, one_per_shape: bool, with_parked: bool
    ) -> list[WorkloadInfo]:
        """Return the heads that `head` would give if each were parked in turn. The sticky one is not put first."""
        lines = [*self.heap.values(), *self._parked.values()] if with_parked else self.heap.values()
        entries = [line[0] for line in lines] if one_per_shape else list(chain.from_iterable(lines))
        if with_parked:
            entries += map(ranked, self._parked_alone.values())
        ordered = [entry[-1] for entry in sorted(entries)]
        if local_queue_usage:
            ordered.sort(key=lambda info: local_queue_usage(info.local_queue))
        if not one_per_shape or (len(self._local_queues) == 1 and not self._parked_alone):
            return ordered
        firsts: dict[Shape, WorkloadInfo] = {}
        for info in ordered:
            firsts.setdefault((info.priority, info.demand.shape), info)
        return list(firsts.values())

    def head(self, local_queue_usage: Callable[[str], float] | None = None) -> WorkloadInfo | None:
        """Return the next workload to try: by LocalQueue usage if given, then sticky, priority, time and UID."""
        if not self.heap:
            return None
        sticky = self.sticky if self.sticky is not None and not self.is_parked(self.sticky) else None
        if local_queue_usage is None:
            return sticky or self._first()
        firsts = [line[0][-1] for line in self.heap.values()] + ([sticky] if sticky else [])
        return min(firsts, key=lambda info: (local_queue_usage(info.local_queue), info is not sticky, ranked(info)[:4]))

    def push(self, info: WorkloadInfo, *, even_if_shape_failed: bool = False) -> None:
        self._save()
        self.version += 1
        self._join_line(info, even_if_shape_failed)

    def remove(self, info: WorkloadInfo) -> None:
        self._save()
        self.version += 1
        if self.preemptor is info:
            self.preemptor = None
        if self.sticky is info:
            self.sticky = None
        if self._parked_alone.pop(info.key, None) is None:
            self._leave_line(info)

    def note_preemptor(self, info: WorkloadInfo) -> None:
        self._save()
        self.preemptor = info

    def make_sticky(self, info: WorkloadInfo) -> None:
        self.note_preemptor(info)
        self.sticky = info

    def park(self, info: WorkloadInfo) -> None:
        self._save()
        self._leave_line(info)
        self._parked_alone[info.key] = info

    def park_shape(self, info: WorkloadInfo) -> None:
        """Park it with every equivalent workload, those that arrive before the next retry event included."""
        self._save()
        shape = (info.priority, info.demand.shape)
        self._failed_shapes.add(shape)
        for local_queue in self._local_queues:
            if line := self.heap.pop((shape, local_queue), None):
                self._parked[shape, local_queue] = line

    def retry(self) -> None:
        self._save()
        self._failed_shapes = set()
        self.heap, self._parked, self._fronts = _merged(self.heap, self._parked), {}, None
        alone, self._parked_alone = self._parked_alone, {}
        for info in alone.values():
            self._join_line(info)

    def _join_line(self, info: WorkloadInfo, even_if_shape_failed: bool = False) -> None:
        key = _line_key(info)
        parked = key in self._parked or (
            key not in self.heap and key[0] in self._failed_shapes and not even_if_shape_failed
        )
        line = (self._parked if parked else self.heap).setdefault(key, [])
        insort(line, ranked(info))
        self._local_queues.add(info.local_queue)
        if line[0][-1] is info:
            self._note_front(key)

    def _leave_line(self, info: WorkloadInfo) -> None:
        key = _line_key(info)
        lines = self.heap if key in self.heap else self._parked
        line = lines[key]
        position = 0 if line[0][-1] is info else bisect_left(line, ranked(info)[:4])
        del line[position]
        if not line:
            del lines[key]
        elif position == 0:
            self._note_front(key)

    def _note_front(self, key: LineKey) -> None:
        if self._fronts is not None and (line := self.heap.get(key)):
            heappush(self._fronts, (*line[0][:4], key))

    def _first(self) -> WorkloadInfo:
        fronts = self._fronts
        if fronts is None or fast_path.USE == "never":
            fronts = self._fronts = [(*line[0][:4], key) for key, line in self.heap.items()]
            heapify(fronts)
        while True:
            line = self.heap.get(fronts[0][4])
            if line and line[0][:4] == fronts[0][:4]:
                return line[0][-1]
            heappop(fronts)

    def _save(self) -> None:
        journal = self._journal
        if self._saved_in != journal.epoch and journal.recording:
            self._saved_in = journal.epoch
            state = {
                "heap": {key: list(line) for key, line in self.heap.items()},
                "_parked": {key: list(line) for key, line in self._parked.items()},
                "_parked_alone": dict(self._parked_alone),
                "_failed_shapes": set(self._failed_shapes),
                "preemptor": self.preemptor,
                "sticky": self.sticky,
                "_fronts": None,
                "version": self.version,
            }
            journal.on_undo(self.__dict__.update, state)
