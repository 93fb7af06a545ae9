"""Reading the pods, claims and clock of a snapshot into the engine."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import datetime
from itertools import chain
from operator import attrgetter, itemgetter

from msgspec import Struct

from planner.admission.info import INVENTED_UID, WorkloadInfo
from planner.admission.jobs.pods import ADMISSION_GATE, POD_SET_LABEL, as_created
from planner.admission.tas.model import with_pod_slot
from planner.admission.tas.node_health import is_tas_pod
from planner.kube.convert import fingerprint
from planner.kube.dra import ResourceClaim
from planner.kube.pods import Pod, PodSpec
from planner.kube.quantity import Amounts
from planner.kube.requests import pod_requests
from planner.kube.workloads import Workload
from planner.placement.pod import PodNeeds, pod_needs
from planner.snapshot.snapshot import Snapshot
from planner.whatif.creation import NOT_CREATED
from planner.whatif.owners import Owners
from planner.whatif.pod_records import ClaimRecord, PodRecord
from planner.whatif.pods import Pods

WORKLOAD_ANNOTATION = "kueue.x-k8s.io/workload"
_NAMING_LABELS = ("kueue.x-k8s.io/prebuilt-workload-name", "kueue.x-k8s.io/pod-group-name")
_NO_CLASSES = Snapshot()
TIMELESS = 946_684_800.0
"""The clock of a design, which has no timestamps: the start of 2000."""


def latest_time(snapshot: Snapshot) -> float:
    """Return the moment of the capture, else the latest time that any object records."""
    objects = chain.from_iterable(snapshot.of_kind(kind).values() for kind in snapshot.kinds)
    conditions = chain.from_iterable(map(attrgetter("status.conditions"), snapshot.all(Workload).values()))
    created = map(attrgetter("metadata.creation_timestamp"), objects)
    changed = map(attrgetter("last_transition_time"), conditions)
    latest: datetime | None = max(
        filter(None, chain([snapshot.provenance.captured_at], created, changed)), default=None
    )
    return latest.timestamp() if latest else TIMELESS


def read_pods(snapshot: Snapshot, pods: Pods, owners: Owners) -> list[Pod]:
    """Register the snapshot's pods and claims, and return the pods that have yet to reach Kueue's queues."""
    _read_claims(snapshot, pods)
    shapes = _PodShapes()
    nodes: defaultdict[tuple[_PodShape, bool], list[str]] = defaultdict(list)
    needs: dict[tuple[str, bytes], PodNeeds] = {}
    with_workloads = {info.workload.metadata.namespace for info in owners.kueue.workloads.values()}
    unsubmitted, refused = [], []
    for key, pod in snapshot.all(Pod).items():
        if pod.status.terminated:
            continue
        metadata, spec, node = pod.metadata, pod.spec, pod.spec.node_name
        info = workload_of(key, pod, owners) if metadata.namespace in with_workloads else None
        if not node and info is None and (not metadata.uid or _awaits_workload(pod, snapshot)):
            unsubmitted.append(pod)
            continue
        if info is not None and not info.admitted:
            # Unbound, it is gated until admission; bound, it outlived its reservation.
            if not node:
                continue
            info = None
        if not node and metadata.deletion_timestamp:
            continue
        shape = shapes.of(spec)
        record = PodRecord(key, shape.requests, node, info, owner=pod.owner, recorded=pod)
        if info is not None:
            _place_in_workload(record, pod, info)
        if spec.resource_claims or pod.status.resource_claim_statuses or pod.status.extended_resource_claim_status:
            _attach_claims(record, pod, pods)
        if metadata.annotations:
            record.in_topology = is_tas_pod(metadata.annotations)
            if NOT_CREATED in metadata.annotations and metadata.uid.startswith(INVENTED_UID):
                record.recorded, record.given_labels = None, metadata.labels
                refused.append((int(metadata.annotations[NOT_CREATED]), record, pod))
                continue
        if node:
            nodes[shape, record.in_topology].append(node)
            if spec.affinity and spec.has_pod_affinity:
                pods.counts.add(record.as_neighbour())
        else:
            if (same := (pod.namespace, fingerprint(spec))) not in needs:
                needs[same] = pod_needs(snapshot, pod.namespace, spec, exists=True)
            record.needs = needs[same]
            created = metadata.creation_timestamp
            record.order = int(created.timestamp()) - 2**40 if created else 0
        pods.register(record)
    _count_on_nodes(pods, nodes)
    _add_refused(snapshot, pods, refused)
    return sorted(unsubmitted, key=lambda pod: pod.key)


class _PodShape(Struct, eq=False):
    requests: Amounts


class _PodShapes:
    """Works out the requests of pods, once for all that ask for the same."""

    def __init__(self) -> None:
        self._by_content: dict[bytes, _PodShape] = {}
        self._by_identity: dict[tuple[int, ...], _PodShape] = {}

    def of(self, spec: PodSpec) -> _PodShape:
        # Pods that were read from JSON share these parts, so most need no fingerprint.
        parts = id(spec.containers), id(spec.init_containers), id(spec.resources), id(spec.overhead)
        if (shape := self._by_identity.get(parts)) is None:
            content = fingerprint((spec.containers, spec.init_containers, spec.resources, spec.overhead))
            if content not in self._by_content:
                # A hand-written pod may have limits alone.
                self._by_content[content] = _PodShape(pod_requests(as_created(spec, _NO_CLASSES)))
            shape = self._by_identity[parts] = self._by_content[content]
        return shape


def _count_on_nodes(pods: Pods, nodes: Mapping[tuple[_PodShape, bool], list[str]]) -> None:
    """Count what the bound pods take. `nodes` has each pod's node, by its shape and whether it is in a topology."""
    totals: tuple[defaultdict[str, Amounts], ...] = (defaultdict(dict), defaultdict(dict))
    for (shape, in_topology), names in nodes.items():
        taken = with_pod_slot(shape.requests).items()
        for node, count in Counter(names).items():
            total = totals[in_topology][node]
            for resource, amount in taken:
                total[resource] = total.get(resource, 0) + amount * count
    for in_topology in (False, True):
        for node, total in totals[in_topology].items():
            pods.count(node, total, in_topology)


def _add_refused(snapshot: Snapshot, pods: Pods, refused: list[tuple[int, PodRecord, Pod]]) -> None:
    """Ask again, in their order, for the pods that the API server refused in the world that this snapshot is of."""
    needs: dict[tuple[str, bytes], PodNeeds] = {}
    for _, record, pod in sorted(refused, key=itemgetter(0)):
        if (same := (pod.namespace, fingerprint(pod.spec))) not in needs:
            needs[same] = pod_needs(snapshot, pod.namespace, pod.spec)
        record.needs, record.requests = needs[same], needs[same].requests
        pods.add(record)


def _awaits_workload(pod: Pod, snapshot: Snapshot) -> bool:
    gated = any(gate.name == ADMISSION_GATE for gate in pod.spec.scheduling_gates)
    return gated and snapshot.lists("Workload") and pod.metadata.deletion_timestamp is None


def workload_of(key: str, pod: Pod, owners: Owners) -> WorkloadInfo | None:
    metadata, workloads = pod.metadata, owners.kueue.workloads
    if name := metadata.annotations.get(WORKLOAD_ANNOTATION):  # noqa: SIM102
        if info := workloads.get(f"{metadata.namespace}/{name}"):
            return info
    if metadata.owner_references and metadata.owner_references[0].kind == "DaemonSet":
        return None
    for label in _NAMING_LABELS:
        if label in metadata.labels and (info := workloads.get(f"{metadata.namespace}/{metadata.labels[label]}")):
            return info
    for kind, owner in (("Pod", key), *owners.ancestors(metadata.namespace, pod.owner, metadata.labels)):
        # A Deployment's workloads each belong to one pod, not to its siblings.
        found = [] if kind in ("Deployment", "ReplicaSet") else owners.workloads_of(kind, owner)
        if found:
            return found[0]
    return None


def _place_in_workload(record: PodRecord, pod: Pod, info: WorkloadInfo) -> None:
    pod_sets = info.holding.pod_sets if info.holding else ()
    named = pod.metadata.labels.get(POD_SET_LABEL) or pod.metadata.annotations.get("kueue.x-k8s.io/role-hash")
    found = next((pod_set for pod_set in pod_sets if pod_set.name == named), None)
    if found is None and pod_sets:
        alike = {pod_set.name for pod_set in info.demand.pod_sets if pod_set.raw == record.requests}
        found = next((pod_set for pod_set in pod_sets if pod_set.name in alike), pod_sets[0])
    if found is not None:
        record.pod_set = found.name
        selector = pod.spec.node_selector
        if found.levels and all(level in selector for level in found.levels):
            record.domain = tuple((level, selector[level]) for level in found.levels)


def _read_claims(snapshot: Snapshot, pods: Pods) -> None:
    for key, claim in snapshot.all(ResourceClaim).items():
        if claim.status.allocation is not None:
            shared = claim.owner is None or claim.owner.kind != "Pod"
            pods.hold_claim(ClaimRecord(key, claim.spec.devices, claim.status.allocation, shared))


def _attach_claims(record: PodRecord, pod: Pod, pods: Pods) -> None:
    named = {
        claim.resource_claim_name: claim.name
        for claim in (*pod.spec.resource_claims, *pod.status.resource_claim_statuses)
    }
    if extended := pod.status.extended_resource_claim_status:
        named[extended.resource_claim_name] = ""
    for name, entry in named.items():
        if claim := pods.claims.get(f"{pod.namespace}/{name}"):
            claim.users[record.key] = None
            claim.entry = entry
            record.claims += (claim,)
