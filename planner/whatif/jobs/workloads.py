"""Creating, editing and ending the Workloads of jobs, in the ways that all kinds share."""

from collections import Counter
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from planner.admission.events import EventKind
from planner.admission.info import WorkloadInfo
from planner.kube.meta import KubeObject
from planner.kube.workloads import ReclaimablePods, Workload
from planner.snapshot.caveats import Caveat
from planner.whatif.owners import KEPT_BESIDE, Name
from planner.whatif.runner import Runner


class WithoutWorkload(Struct, frozen=True):
    """A job that was submitted and has no Workload."""

    job: KubeObject
    managed: bool
    reason: str


class JobWorkloads:
    def __init__(self, runner: Runner, caveats: list[Caveat]) -> None:
        self.runner, self.caveats = runner, caveats
        self.kueue, self.pods, self.owners, self.journal = runner.kueue, runner.pods, runner.owners, runner.journal
        self.without_workload: dict[Name, WithoutWorkload] = {}

    def submit(self, workload: Workload) -> WorkloadInfo:
        """Create a Workload. Give it an owner if it should have pods."""
        info = self.kueue.add(workload)
        self.owners.adopt(info)
        self.kueue.record("submitted", info)
        if info.holding is not None:
            self.kueue.sync_checks(info)
        return info

    def end(self, info: WorkloadInfo, how: EventKind) -> None:
        """Remove a workload and its pods. `how` is `finished` or `deleted`."""
        self.runner.stop(info)
        self.kueue.remove(info, how)
        self.owners.disown(info)
        self.journal.put(self.owners.changed, ("Workload", info.key), None)
        if how == "finished":
            self.journal.put(self.owners.finished, ("Workload", info.key), None)

    def discard(self, info: WorkloadInfo) -> None:
        """Delete a workload, and the Pods that own it, those that Kueue still gates too."""
        self.end(info, "deleted")
        for owner in info.workload.metadata.owner_references:
            if owner.kind == "Pod":
                self.forget(("Pod", f"{info.namespace}/{owner.name}"))

    def wait(self, job: KubeObject, reason: str) -> None:
        """Note that Kueue holds the job back without a Workload."""
        self.journal.put(self.without_workload, (job.kind, job.key), WithoutWorkload(job, True, reason))

    def edit(self, info: WorkloadInfo, planned: Workload) -> None:
        """Give a Workload the queue, priority and annotations of its edited job, and keep its pod sets."""
        old = info.workload
        spec = replace(planned.spec, pod_sets=old.spec.pod_sets, active=old.spec.active)
        if info.holding is not None:
            spec = replace(spec, queue_name=old.spec.queue_name)
        metadata = replace(old.metadata, annotations=planned.metadata.annotations)
        self.kueue.update(info, replace(old, metadata=metadata, spec=spec))
        if planned.status.reclaimable_pods:
            self.reclaim(info, reclaimed(old) | reclaimed(planned))

    def reclaim(self, info: WorkloadInfo, succeeded: Mapping[str, int]) -> None:
        """Give back the quota of the pods that have succeeded, counted by pod set."""
        entries = tuple(ReclaimablePods(name, count) for name, count in succeeded.items())
        self.kueue.update(info, replace(info.workload, status=replace(info.workload.status, reclaimable_pods=entries)))
        self.runner.shrink(info)

    def forget(self, name: Name) -> None:
        if name[0] in KEPT_BESIDE:
            self.journal.put(self.owners.changed, name, None)
        self.journal.pop(self.owners.finished, name)


def reclaimed(workload: Workload) -> Counter[str]:
    return Counter({entry.name: entry.count for entry in workload.status.reclaimable_pods})
