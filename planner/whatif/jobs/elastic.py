"""Resizing an elastic job while it runs. To grow, it queues a new Workload slice, which needs only the extra quota."""

from __future__ import annotations

from collections import Counter

from msgspec.structs import replace

from planner.admission.info import PodSetHolding, WorkloadInfo
from planner.admission.queueing import REPLACES_SLICE
from planner.kube.workloads import Workload
from planner.whatif.jobs.workloads import JobWorkloads


class ElasticJobs:
    def __init__(self, jobs: JobWorkloads) -> None:
        self.jobs, self.kueue, self.journal = jobs, jobs.kueue, jobs.journal

    def resize(self, existing: list[WorkloadInfo], planned: Workload) -> bool:
        """Resize the job's Workloads, and return whether that was possible without stopping it."""
        running = next((info for info in existing if info.holding is not None), None)
        if running is None or _counts(running.workload).keys() != _counts(planned).keys():
            return False
        waiting = [info for info in existing if info is not running]
        self.jobs.edit(running, planned)
        old, new = _counts(running.workload), _counts(planned)
        grows = any(new[name] > old[name] for name in new)
        if grows and waiting:
            self.kueue.update(waiting[0], _resized(waiting[0].workload, new))
        elif grows:
            annotations = planned.metadata.annotations | {REPLACES_SLICE: running.key}
            metadata = replace(planned.metadata, name=f"{running.workload.name}-next", annotations=annotations)
            self.jobs.submit(_resized(replace(running.workload, metadata=metadata, status=planned.status), new))
        else:
            for info in waiting:
                self._drop_slice(info, running)
            self.kueue.update(running, _resized(running.workload, new))
            self.jobs.runner.shrink(running)
        return True

    def join_slices(self) -> bool:
        """Join each admitted slice to the one that it replaces, and return whether there was any to join."""
        joined = False
        for info in list(self.kueue.slices.values()):
            old = self.kueue.workloads.get(info.workload.metadata.annotations[REPLACES_SLICE])
            if old is None:
                continue
            if old.holding is None:
                # The job was evicted, and queues again at its new size.
                self._drop_slice(info, old)
                self.kueue.update(old, _resized(old.workload, _counts(info.workload)))
            elif info.holding is not None and info.admitted:
                self._join(info, old)
            else:
                continue
            joined = True
        return joined

    def _join(self, new: WorkloadInfo, old: WorkloadInfo) -> None:
        assert new.holding is not None
        assert old.holding is not None
        counts, added = _counts(new.workload), {part.name: part for part in new.holding.pod_sets}
        pod_sets = tuple(_grown(part, added[part.name], counts[part.name]) for part in old.holding.pod_sets)
        self._drop_slice(new, old)
        self.kueue.replace_holding(old, replace(old.holding, pod_sets=pod_sets))
        self.kueue.update(old, _resized(old.workload, counts))
        self.jobs.runner.shrink(old)
        self.jobs.runner.start(old)

    def _drop_slice(self, info: WorkloadInfo, kept: WorkloadInfo) -> None:
        self.jobs.end(info, "finished")
        self.jobs.owners.adopt(kept)


def _counts(workload: Workload) -> dict[str, int]:
    return {pod_set.name: pod_set.count for pod_set in workload.spec.pod_sets}


def _resized(workload: Workload, counts: dict[str, int]) -> Workload:
    pod_sets = tuple(replace(pod_set, count=counts[pod_set.name]) for pod_set in workload.spec.pod_sets)
    return replace(workload, spec=replace(workload.spec, pod_sets=pod_sets))


def _grown(old: PodSetHolding, added: PodSetHolding, count: int) -> PodSetHolding:
    source = added if added.count else old
    usage = {name: amount // max(source.count, 1) * count for name, amount in source.usage.items()}
    domains = dict(Counter(old.domains) + Counter(added.domains))
    return PodSetHolding(old.name, count, source.flavors, usage, source.levels, domains)
