"""Whether Kueue manages a job, and in which LocalQueue."""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from planner.kube.core import Namespace
from planner.kube.jobs.kinds import JOB_KINDS
from planner.kube.meta import KubeObject, object_key
from planner.kube.queues import LocalQueue
from planner.kube.selectors import NAME_LABEL
from planner.kube.workloads import Workload
from planner.snapshot.caveats import Caveat
from planner.snapshot.releases import Rule
from planner.snapshot.settings import Settings
from planner.snapshot.snapshot import Snapshot

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_SUSPENDING_PARENT = "kueue.x-k8s.io/pod-suspending-parent"
_MAX_ANCESTORS = 10


class QueueAssignment(Struct, frozen=True):
    queue: str = ""
    unmanaged_because: str = ""
    caveats: tuple[Caveat, ...] = ()
    never_queued_because: str = ""
    """Why Kueue holds the job back and yet makes no Workload for it."""


def management(job: KubeObject, snapshot: Snapshot, settings: Settings) -> QueueAssignment:
    assignment = _assignment(job, snapshot, settings)
    if job.kind != "Pod" or assignment.unmanaged_because or _SUSPENDING_PARENT in job.metadata.annotations:
        return assignment
    integrations = settings.configuration.integrations
    if (options := integrations.pod_options) and not settings.has(Rule.NO_POD_OPTIONS):
        namespace = snapshot.all(Namespace).get(job.namespace)
        if options.pod_selector and not options.pod_selector.matches(job.metadata.labels):
            return QueueAssignment(unmanaged_because="it fails integrations.podOptions.podSelector")
        selector = options.namespace_selector
        known = selector and (namespace or not selector.needs_more_than_name)
        if selector and known and not selector.matches(namespace.labels if namespace else {NAME_LABEL: job.namespace}):
            return QueueAssignment(unmanaged_because="its namespace fails integrations.podOptions.namespaceSelector")
    if settings.origin is not None and "pod" not in integrations.frameworks:
        reason = "pod is not in integrations.frameworks, so Kueue gates the pod and never queues it. Add it there"
        return replace(assignment, never_queued_because=reason)
    return assignment


def _assignment(job: KubeObject, snapshot: Snapshot, settings: Settings) -> QueueAssignment:
    queue = job.metadata.labels.get(QUEUE_LABEL, "")
    if not queue and object_key(job.namespace, "default") in snapshot.all(LocalQueue):
        queue = "default"
    if not queue and not settings.configuration.manage_jobs_without_queue_name:
        return QueueAssignment(unmanaged_because=f"it has no {QUEUE_LABEL} label")
    if (version := (job.raw or {}).get("apiVersion")) == JOB_KINDS[job.kind].not_integrated:
        integrated = JOB_KINDS[job.kind].api_version
        return QueueAssignment(unmanaged_because=f"Kueue integrates the {job.kind} of {integrated}, not of {version}")
    if not _is_enabled(job.kind, settings):
        return QueueAssignment(unmanaged_because=f"{JOB_KINDS[job.kind].framework} is not in integrations.frameworks")
    selector = settings.managed_namespaces
    namespace = snapshot.all(Namespace).get(job.namespace)
    if namespace is None and selector.needs_more_than_name:
        message = (
            f"The snapshot has no Namespace {job.namespace}, whose labels decide whether Kueue manages its jobs. "
            "It is taken to pass managedJobsNamespaceSelector."
        )
        return QueueAssignment(queue, caveats=(Caveat("inferred.namespace", f"Namespace {job.namespace}", message),))
    if not selector.matches(namespace.labels if namespace else {NAME_LABEL: job.namespace}):
        return QueueAssignment(unmanaged_because=f"its namespace {job.namespace} fails managedJobsNamespaceSelector")
    return QueueAssignment(queue)


def _is_enabled(kind: str, settings: Settings) -> bool:
    if settings.origin is None:
        return True
    enabled = settings.configuration.integrations.frameworks
    if kind == "Pod":
        # Every integration that works by gating pods turns on the one for Pods.
        return any(other.framework in enabled for other in JOB_KINDS.values() if not other.suspend)
    return JOB_KINDS[kind].framework in enabled


def managed_ancestor(job: KubeObject, snapshot: Snapshot, settings: Settings) -> str:
    """Return the title of the owner whose Workload covers this job, or "" if there is none."""
    child = job
    for _ in range(_MAX_ANCESTORS):
        owner = child.owner
        # A Deployment has no Workload: each of its pods has one.
        if owner is None or not owner.controller or owner.kind == "Deployment":
            break
        key = object_key(job.namespace, owner.name)
        parent = snapshot.of_kind(owner.kind).get(key)
        if parent is None:
            return f"{owner.kind} {key}" if workload_of(owner.kind, key, snapshot) else ""
        if parent.kind in JOB_KINDS and not management(parent, snapshot, settings).unmanaged_because:
            return parent.title
        child = parent
    return ""


def workload_of(kind: str, key: str, snapshot: Snapshot) -> Workload | None:
    """Return the job's Workload in the snapshot, or None. Of several, return the last by name."""
    return snapshot.derived(_workloads_by_owner, "Workload").get((kind, key))


def _workloads_by_owner(snapshot: Snapshot) -> dict[tuple[str, str], Workload]:
    return {
        (owner.kind, object_key(workload.namespace, owner.name)): workload
        for _, workload in sorted(snapshot.all(Workload).items())
        for owner in workload.metadata.owner_references
    }
