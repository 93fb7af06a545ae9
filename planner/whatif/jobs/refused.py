"""Jobs that never reach Kueue: the API server refuses the object, or the pods from which Kueue would make Workloads."""

from __future__ import annotations

from bisect import bisect_left

from msgspec.structs import replace

from planner.admission.jobs.plan import JobPlan
from planner.kube.decode import GROUPS, plural
from planner.kube.meta import KubeObject
from planner.kube.quantity import NANO
from planner.kube.workloads import Workload
from planner.placement.pod import pod_needs
from planner.placement.resource_quotas import QuotaExcess, namespace_quotas
from planner.whatif.creation import OWN_WORKLOAD_KINDS
from planner.whatif.jobs.workloads import JobWorkloads


def object_room(jobs: JobWorkloads, namespace: str, kind: str) -> tuple[int, str] | None:
    """Return how many more objects of a kind the ResourceQuotas allow, and why no more. None if they set no count."""
    name = f"count/{plural(kind)}.{GROUPS.get(kind)}"
    quotas = namespace_quotas(jobs.kueue.cache.snapshot).get(namespace, ())
    counting = [quota for quota in quotas if name in quota.spec.hard and not quota.spec.requirements]
    if not counting:
        return None
    tightest = min(counting, key=lambda quota: quota.spec.hard[name])
    most, used = tightest.spec.hard[name].value, _count(jobs, namespace, kind)
    full = QuotaExcess(tightest, name, NANO, max(most, used) * NANO)
    return max(most - used, 0), full.blocker(f"the {kind}").message


def _count(jobs: JobWorkloads, namespace: str, kind: str) -> int:
    """Count the stored objects. Those that have finished are stored too."""
    owners, snapshot = jobs.owners, jobs.kueue.cache.snapshot
    keys = {*snapshot.of_kind(kind), *(key for owner_kind, key in owners.changed if owner_kind == kind)}
    if kind == Workload.KIND:
        keys.update(jobs.kueue.workloads)

    def is_stored(key: str) -> bool:
        if (kind, key) in owners.finished or (kind == Workload.KIND and key in jobs.kueue.workloads):
            return True
        item, outside = owners.get(kind, key), jobs.without_workload.get((kind, key))
        accepted = owners.workloads_of(kind, key) or (outside and not outside.managed)
        return item is not None and bool(item.metadata.uid or accepted)

    return sum(map(is_stored, (key for key in keys if key.startswith(f"{namespace}/"))))


def as_allowed(jobs: JobWorkloads, job: KubeObject, plan: JobPlan) -> JobPlan:
    """Return the plan without the Workloads that would not come to be, and with the reason for that."""
    existing = len(jobs.owners.workloads_of(job.kind, job.key))
    earlier = jobs.without_workload.get((job.kind, job.key))
    is_new = not (job.metadata.uid or existing or (earlier and not earlier.managed))
    if is_new and (room := object_room(jobs, job.namespace, job.kind)) and not room[0]:
        return JobPlan(True, room[1], caveats=plan.caveats)
    if (new := len(plan.workloads) - existing) <= 0:
        return plan
    limits = [object_room(jobs, job.namespace, Workload.KIND)]
    if job.kind in OWN_WORKLOAD_KINDS and not (job.kind == "Pod" and job.metadata.uid):
        limits.append(_room_for_pods(jobs, plan.workloads[-1], new))
    allowed, reason = min(filter(None, limits), default=(new, ""))
    return plan if allowed >= new else replace(plan, workloads=plan.workloads[: existing + allowed], reason=reason)


def _room_for_pods(jobs: JobWorkloads, workload: Workload, copies: int) -> tuple[int, str] | None:
    """Return how many copies of the Workload can have their pods created, and why no more; None if all can."""
    snapshot, creation = jobs.kueue.cache.snapshot, jobs.pods.creation
    pods = [
        (pod_needs(snapshot, workload.namespace, pod_set.template.spec), pod_set.count)
        for pod_set in workload.spec.pod_sets
    ]

    def refusal(times: int) -> str:
        blocker = creation.would_refuse((needs, count * times) for needs, count in pods)
        return blocker.message if blocker else ""

    if not refusal(copies):
        return None
    first = bisect_left(range(copies), True, key=lambda times: bool(refusal(times)))
    return first - 1, refusal(first)
