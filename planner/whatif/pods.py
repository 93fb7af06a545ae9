"""The pods that run or wait, the nodes and devices that they hold, and the loop that places them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

from planner.admission.info import WorkloadInfo
from planner.admission.kueue import Kueue
from planner.admission.tas.model import with_pod_slot
from planner.kube.core import PriorityClass
from planner.kube.dra import AllocationResult, DeviceResult
from planner.kube.quantity import Amounts
from planner.kube.taints import Taint, Toleration, first_untolerated
from planner.placement.nodes import Binding, NodeChoice, Resident, pods_to_preempt
from planner.placement.pod import PodNeeds, pod_needs
from planner.placement.pod_counts import DomainPodCounts
from planner.placement.pod_rules import Labels, pod_rules
from planner.placement.usage import DeviceUsage
from planner.placement.volume_filters import VolumeFilters
from planner.placement.volumes import Volumes
from planner.snapshot.devices.index import device_index
from planner.snapshot.nodes import NodeLoad, node_index
from planner.snapshot.releases import Rule
from planner.snapshot.snapshot import Snapshot
from planner.whatif import volumes
from planner.whatif.budgets import Budgets
from planner.whatif.creation import PodCreation
from planner.whatif.pod_records import ClaimRecord, DomainLabels, PodRecord


def _resident(pod: PodRecord) -> Resident[PodRecord]:
    if pod.recorded is None:
        return Resident(pod.needs.priority if pod.needs else 0, 2**40 + pod.order, pod.key, pod.requests, pod)
    started = pod.recorded.status.start_time or pod.recorded.metadata.creation_timestamp
    return Resident(pod.recorded.spec.priority or 0, started.timestamp() if started else 0, pod.key, pod.requests, pod)


def _labelled(needs: PodNeeds, labels: frozenset[tuple[str, str]]) -> PodNeeds:
    return replace(needs, rules=pod_rules(needs.namespace, needs.spec, dict(labels)))


class Pods:
    def __init__(self, kueue: Kueue) -> None:
        self.kueue, self.journal = kueue, kueue.journal
        self.by_key: dict[str, PodRecord] = {}
        self.by_node: dict[str, dict[str, PodRecord]] = {}
        self.by_workload: dict[str, dict[str, PodRecord]] = {}
        self.unbound: dict[str, PodRecord] = {}
        self.claims: dict[str, ClaimRecord] = {}
        self.allocated_shared: dict[str, AllocationResult] = {}
        self.load = NodeLoad()
        self.devices = DeviceUsage()
        self.counts = DomainPodCounts(lambda: (pod.as_neighbour() for pod in self.by_key.values() if pod.node))
        self.volumes = Volumes(
            kueue.cache.snapshot,
            self.journal,
            kueue.now,
            lambda: ((pod.node, self.volume_claims(pod)) for pod in self.by_key.values() if pod.node),
        )
        self.creation = PodCreation(self)
        self.policy = "spread"
        self.touched: list[PodRecord] = []
        """Every pod that was created, bound or removed since the snapshot."""
        self.searches = 0
        """The number of node searches so far."""
        self._untried: dict[str, PodRecord] = {}
        self._room_changed = False
        self._awaits_pods = False
        """Some waiting pod has affinity or spread constraints, which the next pod to be bound may meet."""
        self._labelled = lru_cache(maxsize=4096)(_labelled)
        self._created = 0

    def of(self, info: WorkloadInfo) -> Collection[PodRecord]:
        return self.by_workload.get(info.key, {}).values()

    def on(self, node: str) -> Collection[PodRecord]:
        return self.by_node.get(node, {}).values()

    def register(self, pod: PodRecord) -> None:
        """Index a pod, without counting what it holds."""
        put = self.journal.put
        if pod.needs is not None:
            pod.needs = self._with_own_claims(pod, pod.needs)
        put(self.by_key, pod.key, pod)
        if pod.workload is not None:
            put(self.by_workload.setdefault(pod.workload.key, {}), pod.key, pod)
        if pod.node:
            put(self.by_node.setdefault(pod.node, {}), pod.key, pod)
        else:
            put(self.unbound, pod.key, pod)
            put(self._untried, pod.key, pod)

    def add(self, pod: PodRecord) -> None:
        self.journal.set(self, "_created", self._created + 1)
        pod.order = self._created
        self.creation.request(pod)
        self.register(pod)
        self.journal.append(self.touched, pod)
        if pod.node:
            self._occupy(pod, 1)

    def remove(self, pod: PodRecord) -> None:
        journal = self.journal
        journal.pop(self.by_key, pod.key)
        self.creation.forget(pod)
        journal.append(self.touched, pod)
        if pod.workload is not None:
            journal.pop(self.by_workload[pod.workload.key], pod.key)
        for claim in pod.claims:
            journal.pop(claim.users, pod.key)
            if not claim.users:
                self.release_claim(claim)
        if any(volume.ephemeral for volume in pod.spec.volumes):
            volumes.delete_ephemeral_claims(self.volumes, pod.key, self.volume_claims(pod))
            self.try_again()
        if not pod.node:
            journal.pop(self.unbound, pod.key)
            journal.pop(self._untried, pod.key)
            return
        journal.pop(self.by_node[pod.node], pod.key)
        self._occupy(pod, -1)
        self.try_again()
        if not pod.in_topology:
            self.kueue.cache.note_freed()
            self._retry_topology_queues(pod.node)

    def try_again(self) -> None:
        """Mark the unplaced pods for another attempt, as room may have become free."""
        if not self._room_changed:
            self.journal.set(self, "_room_changed", True)

    def count(self, node: str, taken: Amounts, in_topology: bool, times: int = 1) -> None:
        """Count what pods take from a node, their `pods` slots included."""
        self.load.add(node, taken, times)
        if not in_topology:
            self.kueue.cache.topology.add_foreign(node, taken, times)

    def hold_claim(self, claim: ClaimRecord) -> None:
        self.journal.put(self.claims, claim.key, claim)
        if claim.shared:
            self.journal.put(self.allocated_shared, claim.key, claim.allocation)
        self.devices.hold(claim.results)
        self.journal.on_undo(self.devices.release, claim.results)

    def release_claim(self, claim: ClaimRecord) -> None:
        if self.journal.pop(self.claims, claim.key):
            self.journal.pop(self.allocated_shared, claim.key)
            self.devices.release(claim.results)
            self.journal.on_undo(self.devices.hold, claim.results)
            self.try_again()

    def needs_of(self, pod: PodRecord) -> PodNeeds:
        if pod.needs is None:
            assert pod.recorded is not None
            snapshot = self.kueue.cache.snapshot
            pod.needs = pod_needs(snapshot, pod.recorded.namespace, pod.recorded.spec, exists=True)
        return self.with_labels(pod.needs, lambda: pod.labels)

    def with_labels(self, needs: PodNeeds, labels: Callable[[], Labels]) -> PodNeeds:
        """Return the needs with those labels that some rule reads. Pods that agree in them share the result."""
        if not (needs.rules.reads or self.counts.reads):
            return needs
        read = frozenset(
            pair for pair in labels().items() if pair[0] in needs.rules.reads or pair[0] in self.counts.reads
        )
        return self._labelled(needs, read) if read else needs

    def choice(self, needs: PodNeeds, domain: DomainLabels = ()) -> NodeChoice:
        """Return a search for a node in the current state. The search changes nothing."""
        self.searches += 1
        snapshot, shared, mounts = self.kueue.cache.snapshot, self.allocated_shared, self.volume_filters(needs)
        return NodeChoice(snapshot, self.load, self.devices, needs, dict(domain), shared, self.counts, mounts)

    def volume_filters(
        self, needs: PodNeeds, snapshot: Snapshot | None = None, *, empty: bool = False
    ) -> VolumeFilters | None:
        """Return what the pod's claims ask of the snapshot's nodes, or None. With `empty`, as if no pods ran."""
        if not needs.spec.has_volume_claims:
            return None
        return VolumeFilters(self.volumes, needs.namespace, needs.spec, snapshot or self.volumes.snapshot, empty=empty)

    def volume_claims(self, pod: PodRecord) -> tuple[str, ...]:
        """Return the keys of the PersistentVolumeClaims that the pod mounts."""
        spec = pod.needs.spec if pod.needs else pod.spec
        if not spec.has_volume_claims:
            return ()
        owned = volumes.owned_claims(self.volumes.loaded, pod.key) if pod.recorded else ()
        return tuple(dict.fromkeys((*spec.volume_claims(pod.key.partition("/")[0]), *owned)))

    def doubt(self, needs: PodNeeds) -> str:
        """Say why a node that we find may not do for the pod; empty if it will."""
        if needs.unmodelled:
            return f"the model does not cover {' and '.join(needs.unmodelled)}"
        if self.lacks_namespaces(needs):
            return "the snapshot lacks Namespace objects"
        filters = self.volume_filters(needs)
        return f"the snapshot lacks {filters.lacking} objects" if filters and filters.lacking else ""

    def lacks_namespaces(self, needs: PodNeeds) -> bool:
        """Tell whether the pod's node depends on namespace labels that the snapshot does not have."""
        if self.kueue.cache.snapshot.lists("Namespace") or not (self.counts.has_terms or needs.spec.has_pod_affinity):
            return False
        filters = self.choice(needs).pod_filters
        return filters is not None and filters.reads_namespace_labels

    def place(self, preempt: Callable[[PodRecord, list[PodRecord]], None]) -> None:
        """Place waiting pods one by one, by priority and then age. `preempt` deletes a pod's victims."""
        self.creation.retry()
        while self._untried or self._room_changed:
            self._place_waiting(preempt)
            self.creation.retry()

    def victims_for(self, pod: PodRecord) -> list[PodRecord]:
        """Return the pods of lower priority that kube-scheduler would delete to make room for this one."""
        needs, classes = self.needs_of(pod), self.kueue.cache.snapshot.all(PriorityClass).values()
        if needs.priority <= min([0, *(priority_class.value for priority_class in classes)]) or self.doubt(needs):
            return []
        return pods_to_preempt(
            self.choice(needs, pod.domain),
            lambda node: map(_resident, self.on(node)),
            PodRecord.as_neighbour,
            self.volume_claims,
            Budgets(self).violated_by,
        )

    def _with_own_claims(self, pod: PodRecord, needs: PodNeeds) -> PodNeeds:
        """Return the needs with the claims that a StatefulSet and the pod's ephemeral volumes give it."""
        spec, owner = needs.spec, pod.owner
        if owner and owner.kind == "StatefulSet" and pod.recorded is None:
            name = f"{needs.namespace}/{owner.name}"
            if templates := volumes.stateful_set_volumes(self.kueue.cache.snapshot.of_kind("StatefulSet").get(name)):
                pods = self.of(pod.workload) if pod.workload else self.by_key.values()
                siblings = (other for other in pods if other.owner and other.owner.name == owner.name)
                mounted = (key for other in siblings for key in self.volume_claims(other))
                spec = volumes.with_replica_claims(self.volumes, name, spec, mounted, templates)
        if any(volume.ephemeral for volume in spec.volumes):
            spec = volumes.with_ephemeral_claims(self.volumes, pod.key, spec)
        return needs if spec is needs.spec else replace(needs, spec=spec)

    def _place_waiting(self, preempt: Callable[[PodRecord, list[PodRecord]], None]) -> None:
        untried = self.journal.drain(self._untried)
        waiting = self.unbound if self._room_changed else untried
        if self._room_changed:
            self.journal.set(self, "_room_changed", False)
            self.journal.set(self, "_awaits_pods", False)
        hopeless = set()
        created = (pod for pod in waiting.values() if pod.key not in self.creation.held)
        for pod in sorted(created, key=lambda pod: (-self.needs_of(pod).priority, pod.order, pod.key)):
            needs = self.needs_of(pod)
            # The real scheduler left it pending, perhaps for the very constraint that we cannot judge.
            if (needs, pod.domain) in hopeless or (pod.is_real and self.doubt(needs)):
                continue
            if self.unbound.get(pod.key) is not pod:
                continue
            binding = self.choice(needs, pod.domain).choose(self.policy)
            # Where the real scheduler did not preempt for a pod, something that we cannot see held it back.
            if binding is None and not pod.is_real and (victims := self.victims_for(pod)):
                preempt(pod, victims)
                binding = self.choice(needs, pod.domain).choose(self.policy)
            if binding:
                self._bind(pod, binding)
            else:
                hopeless.add((needs, pod.domain))
                if needs.rules.waits_for_pods:
                    self.journal.set(self, "_awaits_pods", True)

    def _bind(self, pod: PodRecord, binding: Binding) -> None:
        journal = self.journal
        journal.pop(self.unbound, pod.key)
        journal.set(pod, "node", binding.node)
        journal.put(self.by_node.setdefault(pod.node, {}), pod.key, pod)
        journal.append(self.touched, pod)
        self._occupy(pod, 1)
        needs = self.needs_of(pod)
        if filters := self.volume_filters(needs):
            filters.bind(pod.node)
        if not (binding.allocations or needs.spec.resource_claims):
            return
        shared = (f"{needs.namespace}/{entry.resource_claim_name}" for entry in needs.spec.resource_claims)
        claims = [self.claims[key] for key in shared if key in self.claims]
        for claim, allocation in binding.allocations:
            key = claim.shared_key or f"{pod.key}-{claim.name}"
            claims.append(ClaimRecord(key, claim.devices, allocation, bool(claim.shared_key), claim.name))
            self.hold_claim(claims[-1])
        for record in claims:
            journal.put(record.users, pod.key, None)
        journal.set(pod, "claims", tuple(claims))

    def _occupy(self, pod: PodRecord, times: int) -> None:
        self._count_pod(pod, times)
        self.journal.on_undo(self._count_pod, pod, -times)
        if self._awaits_pods:
            self.try_again()

    def _count_pod(self, pod: PodRecord, times: int) -> None:
        self.count(pod.node, with_pod_slot(pod.requests), pod.in_topology, times)
        if self.counts.needs_to_see(pod.spec):
            self.counts.add(pod.as_neighbour(), times)
        if self.volumes.counts_mounts:
            self.volumes.mounts.add(pod.node, self.volume_claims(pod), times)

    def _retry_topology_queues(self, node: str) -> None:
        cache = self.kueue.cache
        index = node_index(cache.snapshot)
        flavors = set(cache.topology.flavors_on(index.nodes[index.position[node]])) if node in index.position else None
        if flavors:
            self.kueue.scheduler.wake_for_nodes()
            for flavor in flavors if Rule.RETRY_WHEN_OTHER_POD_ENDS in cache.rules.of_release else ():
                for name in cache.forest.by_topology_flavor.get(flavor, set()).difference(self.kueue.retries):
                    self.kueue.retry(name)


def evicts(taints: Iterable[Taint], tolerations: Sequence[Toleration]) -> bool:
    """Return whether one of the taints evicts a pod with these tolerations."""
    lasting = [toleration for toleration in tolerations if toleration.toleration_seconds is None]
    return first_untolerated((taint for taint in taints if taint.effect == "NoExecute"), lasting) is not None


def evicted_from_devices(pods: Pods, snapshot: Snapshot) -> list[PodRecord]:
    """Return the pods that hold a device whose taints evict them."""
    index = device_index(snapshot)
    users = {
        user
        for claim in pods.claims.values()
        for result in claim.results
        if (device := index.device(result.id)) and evicts(device.spec.taints, _tolerations(claim, result))
        for user in claim.users
    }
    return [pods.by_key[key] for key in sorted(users)]


def _tolerations(claim: ClaimRecord, result: DeviceResult) -> Sequence[Toleration]:
    name, _, alternative = result.request.partition("/")
    options = (option for request in claim.devices.requests if request.name == name for option in request.alternatives)
    return next((option.tolerations for option in options if option.name == alternative), ())
