"""The life of workloads in Kueue: queued, reserved, admitted, evicted and gone."""

from __future__ import annotations

from msgspec.structs import replace

from planner.admission.assignment import Assignment
from planner.admission.cache import Cache
from planner.admission.demand import WorkloadDemand, as_queued, pricing
from planner.admission.events import Event, EventKind
from planner.admission.holdings import quota_usage, recorded_holding, topology_flavor, topology_request, topology_uses
from planner.admission.info import INVENTED_UID, Eviction, Holding, WorkloadInfo
from planner.admission.queueing import REPLACES_SLICE, not_queued, parked_as_recorded, priority_of, queue_time_of
from planner.admission.queues import QueueNode
from planner.admission.scheduler import Scheduler
from planner.admission.tas.model import PlacementFailure, PlacementRequest, Placements
from planner.kube.meta import Condition, find_condition, is_true
from planner.kube.quantity import Amounts
from planner.kube.queues import LocalQueue
from planner.kube.workloads import ReclaimablePods, Workload
from planner.snapshot.journal import Journal
from planner.snapshot.snapshot import Snapshot


class Kueue:
    """Holds the workloads and queues, and changes them through the journal. Pods and jobs are left to the caller."""

    def __init__(self, snapshot: Snapshot, journal: Journal, now: float) -> None:
        self.journal, self.now = journal, now
        self.cache = Cache(snapshot, journal)
        self.scheduler = Scheduler(self.cache, self.reserve, self.evict)
        self.workloads: dict[str, WorkloadInfo] = {}
        """Every unfinished workload by key."""
        self.events: list[Event] = []
        self.evicted: dict[str, WorkloadInfo] = {}
        """They hold their quota until the caller has stopped their jobs and calls `release`."""
        self.not_admitted: dict[str, WorkloadInfo] = {}
        """They hold quota, and wait for admission checks or topology."""
        self.slices: dict[str, WorkloadInfo] = {}
        """They are to replace the Workload of an elastic job that runs, and are charged only for the extra pods."""
        self.retries: dict[str, None] = {}
        """The ClusterQueues whose trees are due to have their parked workloads retried."""
        self.checks_pass = False
        """Take every admission check to be Ready at once."""
        self.sequence = 0
        self.burst = 0

    def add(self, workload: Workload) -> WorkloadInfo:
        """Add a Workload in the state that its status records, and return it."""
        status, cache, journal = workload.status, self.cache, self.journal
        journal.set(self, "sequence", self.sequence + 1)
        info = WorkloadInfo(
            workload,
            self.demand_of(workload),
            workload.metadata.uid or f"{INVENTED_UID}{self.sequence:012d}",
            priority_of(workload, cache.rules),
            queue_time_of(workload, cache.rules, self.now),
        )
        info.checks = {check.name: check.state for check in status.admission_checks}
        info.is_slice = REPLACES_SLICE in workload.metadata.annotations
        journal.put(self.workloads, info.key, info)
        if status.admission is None or not is_true(status.conditions, "QuotaReserved"):
            if info.is_slice:
                journal.put(self.slices, info.key, info)
            if info.demand.device_refusal:
                info.demand = as_queued(info.demand, workload)
            if status.requeue_state and status.requeue_state.requeue_at:
                info.requeue_at = status.requeue_state.requeue_at.timestamp()
            self.enqueue(info)
            self._status_changed(info.queued_in)
            return info
        info.admitted = is_true(status.conditions, "Admitted")
        info.pods_ready = is_true(status.conditions, "PodsReady")
        if (evicted := find_condition(status.conditions, "Evicted")) and evicted.status == "True":
            info.eviction = Eviction(evicted.reason)
            journal.put(self.evicted, info.key, info)
        if not info.admitted:
            journal.put(self.not_admitted, info.key, info)
        cache.hold(info, recorded_holding(workload, status.admission, info.demand, cache.snapshot, self.now))
        if not workload.spec.active:
            self.evict(info, Eviction("Deactivated"))
            self._recharge(info)
        return info

    def park_as_recorded(self) -> None:
        """Park the workloads that a BestEffortFIFO queue has already tried. A dump does not show who is parked."""
        for queue in self.cache.forest.queues.values():
            if queue.in_child_cohort:
                self.journal.pop(self.retries, queue.name)  # Reading the dump changed no status.
            if not queue.strict:
                parked_as_recorded(queue.state.pending, self.cache.rules)

    def demand_of(self, workload: Workload) -> WorkloadDemand:
        snapshot = self.cache.snapshot
        local_queue = snapshot.all(LocalQueue).get(f"{workload.metadata.namespace}/{workload.spec.queue_name}")
        queue = self.cache.forest.queues.get(local_queue.spec.cluster_queue) if local_queue else None
        if (key := workload.metadata.annotations.get(REPLACES_SLICE)) and workload.status.admission is None:
            old = self.workloads[key].workload if key in self.workloads else snapshot.all(Workload).get(key)
            if old is not None and not old.finished:
                running = tuple(ReclaimablePods(pod_set.name, pod_set.count) for pod_set in old.spec.pod_sets)
                status = replace(workload.status, reclaimable_pods=running)
                workload = replace(workload, status=status)
        demand = pricing(snapshot).demand(workload, queue.prefixes if queue else ())
        # Workloads that share a demand are taken to fit alike, but each slice is bound to the flavors of its own job.
        return replace(demand) if key else demand

    def cluster_queue_of(self, info: WorkloadInfo) -> str:
        """Return the ClusterQueue where it holds quota, else the one that its LocalQueue names, else ""."""
        if info.holding is not None:
            return info.holding.cluster_queue
        local_queue = self.cache.snapshot.all(LocalQueue).get(info.local_queue)
        return local_queue.spec.cluster_queue if local_queue else ""

    def record(self, kind: EventKind, info: WorkloadInfo, reason: str = "", by: WorkloadInfo | None = None) -> None:
        self.journal.append(self.events, Event(kind, info, self.now, info.holding, reason, by))

    def enqueue(self, info: WorkloadInfo, *, even_if_shape_failed: bool = False) -> None:
        if info.holding is None and not info.queued_in and not not_queued(info, self.cache.snapshot, self.now):
            name = self.cluster_queue_of(info)
            self.journal.set(info, "queued_in", name)
            self.cache.state(name).pending.push(info, even_if_shape_failed=even_if_shape_failed)
            self.scheduler.wake(name)

    def dequeue(self, info: WorkloadInfo) -> None:
        if info.queued_in:
            state = self.cache.state(info.queued_in)
            state.pending.remove(info)
            self.journal.pop(state.scanning, info)
            self.scheduler.wake(info.queued_in)
            self.journal.set(info, "queued_in", "")
            self.journal.set(info, "cursor", None)

    def requeue(self, info: WorkloadInfo, *, even_if_shape_failed: bool = False) -> None:
        """Queue a workload that holds no quota afresh, charged by the rules now in force."""
        self.dequeue(info)
        self.journal.set(info, "demand", self.demand_of(info.workload))
        self.journal.set(info, "priority", priority_of(info.workload, self.cache.rules))
        self.journal.set(info, "local_queue", f"{info.namespace}/{info.workload.spec.queue_name}")
        self.enqueue(info, even_if_shape_failed=even_if_shape_failed)

    def update(self, info: WorkloadInfo, workload: Workload) -> None:
        """Take in an edited spec or new reclaimable pods."""
        before = info.workload
        self.journal.set(info, "workload", workload)
        self.record("updated", info)
        if info.holding is None:
            edited = (before.spec, before.metadata.annotations) != (workload.spec, workload.metadata.annotations)
            if edited or before.status.reclaimable_pods != workload.status.reclaimable_pods:
                self.requeue(info)
            return
        if not workload.spec.active:
            self.evict(info, Eviction("Deactivated"))
        priority = priority_of(workload, self.cache.rules)
        old, new = (
            (version.spec.active, version.spec.pod_sets, version.status.reclaimable_pods)
            for version in (before, workload)
        )
        if priority != info.priority or old != new:
            self.cache.rerank(info, priority, info.eviction)
            self.journal.set(info, "demand", self.demand_of(workload))
            self._recharge(info)

    def annotate(self, info: WorkloadInfo, annotations: dict[str, str]) -> None:
        """Replace the annotations, where the change is none that Kueue reacts to."""
        metadata = replace(info.workload.metadata, annotations=annotations)
        self.journal.set(info, "workload", replace(info.workload, metadata=metadata))
        self.record("updated", info)

    def set_condition(self, info: WorkloadInfo, condition: Condition) -> None:
        """Set a condition by which a job's reconciler keeps the workload out of its queue, or lets it back in."""
        status = info.workload.status
        others = (existing for existing in status.conditions if existing.type != condition.type)
        status = replace(status, conditions=(*others, condition))
        self.journal.set(info, "workload", replace(info.workload, status=status))
        self.record("updated", info)
        if info.holding is None:
            self.requeue(info)

    def reserve(self, info: WorkloadInfo, queue: QueueNode, assignment: Assignment) -> None:
        self.dequeue(info)
        self.journal.set(self, "sequence", self.sequence + 1)
        pod_sets = tuple(assignment.pod_sets[at] for at in range(len(assignment.pod_sets)))
        holding = Holding(
            queue.name, pod_sets, assignment.usage, assignment.topology, self.now, self.sequence, self.burst
        )
        self.cache.hold(info, holding)
        self.record("reserved", info)
        self._status_changed(queue.name)
        if queue.usage_based and (configuration := self.cache.rules.admission_fair_sharing):
            requests: Amounts = {}
            for (_, resource), amount in holding.usage.items():
                if resource != "pods":
                    requests[resource] = requests.get(resource, 0) + amount
            self.cache.fair_use.penalize(self.cache.snapshot.all(LocalQueue)[info.local_queue], requests, configuration)
        self.sync_checks(info)

    def sync_checks(self, info: WorkloadInfo) -> None:
        """Admit a workload that holds quota once its checks are Ready and its pods have their domains."""
        holding = info.holding
        queue = self.cache.forest.queues.get(holding.cluster_queue) if holding else None
        if holding is None or queue is None or info.eviction is not None:
            return
        if queue.checks or info.checks:
            flavors = {flavor for flavor, _ in holding.usage}
            applying = [name for name, on in queue.checks.items() if on & flavors or on >= set(queue.flavor_names)]
            states = {name: "Ready" if self.checks_pass else info.checks.get(name, "Pending") for name in applying}
            self.journal.set(info, "checks", states)
        if "Rejected" in info.checks.values() or "Retry" in info.checks.values():
            self.evict(info, Eviction("Deactivated" if "Rejected" in info.checks.values() else "AdmissionCheck"))
        elif info.admitted:
            return
        elif all(state == "Ready" for state in info.checks.values()) and self._has_topology(info, holding, queue):
            self.journal.set(info, "admitted", True)
            self.journal.pop(self.not_admitted, info.key)
            self.record("admitted", info)
            self._status_changed(queue.name)
        elif info.key not in self.not_admitted:
            self.journal.put(self.not_admitted, info.key, info)

    def _has_topology(self, info: WorkloadInfo, holding: Holding, queue: QueueNode) -> bool:
        """Assign delayed topology domains, and tell whether it has them all. Under MultiKueue the worker does this."""
        if not any(pod_set.awaits_topology for pod_set in holding.pod_sets):
            return True
        if queue.multikueue:
            return self.checks_pass
        waiting = {pod_set.name for pod_set in holding.pod_sets if pod_set.awaits_topology}
        placed = self.cache.topology.place(
            [request for request in self.topology_requests(info) if request.name in waiting]
        )
        if isinstance(placed, PlacementFailure):
            return False
        self.move(info, placed)
        return True

    def topology_requests(self, info: WorkloadInfo) -> list[PlacementRequest]:
        """Return the topology requests of a workload that holds quota."""
        asked = {pod_set.name: pod_set for pod_set in info.demand.pod_sets}
        return [
            topology_request(info, asked[pod_set.name], flavor, pod_set.count)
            for pod_set in (info.holding.pod_sets if info.holding else ())
            if (pod_set.domains or pod_set.awaits_topology)
            and pod_set.name in asked
            and (flavor := topology_flavor(pod_set, self.cache.snapshot))
        ]

    def move(self, info: WorkloadInfo, placed: Placements) -> None:
        """Give a workload that holds quota other topology domains."""
        assert info.holding is not None
        pod_sets = tuple(
            replace(
                pod_set, levels=placed[pod_set.name].levels, domains=placed[pod_set.name].counts, awaits_topology=False
            )
            if pod_set.name in placed
            else pod_set
            for pod_set in info.holding.pod_sets
        )
        uses = topology_uses(pod_sets, info.demand, self.cache.snapshot)
        self.replace_holding(info, replace(info.holding, pod_sets=pod_sets, topology=uses))
        self.record("updated", info)

    def replace_holding(self, info: WorkloadInfo, holding: Holding) -> None:
        self._give_back(info)
        self.cache.hold(info, holding)

    def evict(self, info: WorkloadInfo, eviction: Eviction) -> None:
        if info.holding is not None and info.eviction is None:
            self.cache.rerank(info, info.priority, eviction)
            self.journal.put(self.evicted, info.key, info)
            self.record("evicted", info, eviction.reason, self.workloads.get(eviction.by))

    def _recharge(self, info: WorkloadInfo) -> None:
        """Recompute what a reservation counts against quota. Kueue counts nothing for an inactive workload."""
        holding = info.holding
        assert holding is not None
        if info.workload.spec.active:
            uses = topology_uses(holding.pod_sets, info.demand, self.cache.snapshot)
            self.replace_holding(
                info, replace(holding, usage=quota_usage(holding.pod_sets, info.demand), topology=uses)
            )
        else:
            self.replace_holding(info, replace(holding, usage={}, topology=()))
        self._retry_near(info)

    def release(self, info: WorkloadInfo) -> None:
        """Clear the reservation of a workload whose pods are gone, and queue it again."""
        reason = info.eviction.reason if info.eviction else ""
        self.record("released", info, reason)
        self._retry_near(info)
        self._clear(info)
        if reason == "Deactivated" and info.workload.spec.active:
            self.journal.set(info, "workload", info.workload.deactivated())
        if reason == "AdmissionCheck" or (reason == "PodsReadyTimeout" and not self.cache.rules.requeue_by_creation):
            self.journal.set(info, "queue_time", self.now)
        self.requeue(info)

    def remove(self, info: WorkloadInfo, kind: EventKind) -> None:
        """Remove a workload that finished or was deleted, and free its quota."""
        self.record(kind, info)
        self._retry_near(info)
        self.dequeue(info)
        if info.holding is not None:
            self._clear(info)
        self.journal.pop(self.workloads, info.key)
        self.journal.pop(self.slices, info.key)

    def _clear(self, info: WorkloadInfo) -> None:
        self._give_back(info)
        journal = self.journal
        journal.pop(self.evicted, info.key)
        journal.pop(self.not_admitted, info.key)
        for name, value in (("admitted", False), ("pods_ready", False), ("eviction", None), ("checks", {})):
            journal.set(info, name, value)

    def _give_back(self, info: WorkloadInfo) -> None:
        assert info.holding is not None
        state = self.cache.state(info.holding.cluster_queue)
        self.journal.set(state, "generation", state.generation + 1)
        self.scheduler.wake(info.holding.cluster_queue)
        if info.holding.topology:
            self.scheduler.wake_for_nodes()
        self.cache.release(info)

    def _retry_near(self, info: WorkloadInfo) -> None:
        """Retry the workload's cohort tree. Kueue finds it through the LocalQueue, so a stopped one retries nothing."""
        local_queue = self.cache.snapshot.all(LocalQueue).get(info.local_queue)
        if local_queue is not None and local_queue.spec.stop_policy == "None":
            self.retry(local_queue.spec.cluster_queue)

    def _status_changed(self, cluster_queue: str) -> None:
        """Follow a change in a ClusterQueue's counts or usage.

        Kueue then reconciles the Cohorts between the queue and its root, and each of them retries the whole tree.
        """
        if (queue := self.cache.forest.queues.get(cluster_queue)) and queue.in_child_cohort:
            self.retry(cluster_queue)

    def retry(self, cluster_queue: str) -> None:
        """Ask for the parked workloads of a queue's cohort tree to be retried at the next `retry_parked`."""
        if cluster_queue not in self.retries:
            self.journal.put(self.retries, cluster_queue, None)

    def retry_all(self) -> None:
        for members in self.cache.forest.members.values():
            if members:
                self.retry(members[0].name)

    def retry_parked(self) -> None:
        forest = self.cache.forest
        self.journal.set(self, "burst", self.burst + 1)
        for root in {forest.queues[name].root for name in self.journal.drain(self.retries) if name in forest.queues}:
            self.scheduler.retry(forest.members[root])
