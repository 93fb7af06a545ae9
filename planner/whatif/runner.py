"""What job controllers and Kueue's node watchers do: start, replace and stop the pods of workloads."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from itertools import islice

from msgspec.structs import replace

from planner.admission.holdings import check_updates
from planner.admission.info import Eviction, PodSetHolding, WorkloadInfo
from planner.admission.jobs.auto_tolerations import adds_tolerations
from planner.admission.jobs.plan import created_template
from planner.admission.jobs.pods import as_created, is_pod_group
from planner.admission.tas.model import PlacementFailure, PodSetPlacement
from planner.admission.tas.node_health import is_tas_pod, is_unhealthy_for
from planner.kube.convert import fingerprint
from planner.kube.core import Node
from planner.kube.jobs.kinds import JOB_KINDS
from planner.kube.jobs.pod_labels import pod_labels
from planner.kube.meta import OwnerReference, is_true
from planner.kube.queues import ResourceFlavor
from planner.kube.selectors import HOSTNAME
from planner.kube.workloads import PodSet
from planner.placement.pod import NEEDS_KINDS, PodNeeds, pod_needs
from planner.placement.pod_rules import Labels
from planner.snapshot.settings import kueue_settings
from planner.snapshot.snapshot import Snapshot
from planner.whatif.labels import workload_pod_labels
from planner.whatif.owners import Owners
from planner.whatif.pod_records import DomainLabels, PodRecord
from planner.whatif.pods import Pods


def _needs_cache(_: Snapshot) -> dict[object, PodNeeds]:
    return {}


class Runner:
    def __init__(self, pods: Pods, owners: Owners) -> None:
        self.pods, self.owners, self.kueue, self.journal = pods, owners, pods.kueue, pods.journal
        self._serial = 0

    def add_pods(self, info: WorkloadInfo, missing: Mapping[str, int]) -> None:
        """Create so many more pods of each pod set, in the topology domains that lack them."""
        for pod_set in info.holding.pod_sets if info.holding else ():
            present = [pod.domain for pod in self.pods.of(info) if pod.pod_set == pod_set.name]
            vacant = self._vacant(pod_set, present)
            for index, domain in enumerate(islice(vacant, missing.get(pod_set.name, 0)), len(present)):
                self._create(
                    info, pod_set.name, self.needs(info, pod_set.name, pod_set.flavors.values()), domain, index=index
                )

    def start(self, info: WorkloadInfo) -> None:
        """Create the missing pods of an admitted workload. A bare Workload has none, nor has one under MultiKueue."""
        holding, owners = info.holding, info.workload.metadata.owner_references
        queue = self.kueue.cache.forest.queues.get(holding.cluster_queue) if holding else None
        if holding is None or not owners or (queue and queue.multikueue):
            return
        for pod_set in holding.pod_sets:
            present = [pod.domain for pod in self.pods.of(info) if pod.pod_set == pod_set.name]
            if names := self._missing_pods(info, pod_set, len(present)):
                needs = self.needs(info, pod_set.name, pod_set.flavors.values())
                vacant = self._vacant(pod_set, present)
                for index, (name, domain) in enumerate(zip(names, vacant, strict=False), len(present)):
                    self._create(info, pod_set.name, needs, domain, name, index=index)

    def shrink(self, info: WorkloadInfo) -> None:
        """Remove the pods that the workload no longer needs: those with no node, then the newest."""
        for pod_set in info.demand.pod_sets:
            pods = [pod for pod in self.pods.of(info) if pod.pod_set == pod_set.name]
            for pod in sorted(pods, key=lambda pod: (not pod.node, pod.order, pod.key))[pod_set.count :]:
                self.pods.remove(pod)

    def _missing_pods(self, info: WorkloadInfo, pod_set: PodSetHolding, present: int) -> list[str]:
        """Return a name for each pod of the set that is yet to start; "" where its controller makes one up."""
        wanted = next((asked.count for asked in info.demand.pod_sets if asked.name == pod_set.name), 0)
        workload, names = info.workload, []
        for owner in workload.metadata.owner_references:
            if owner.kind == "Pod":
                names.append(owner.name)
            elif owner.kind == "StatefulSet" and (
                item := self.owners.get(owner.kind, f"{info.namespace}/{owner.name}")
            ):
                # Its Workload keeps the size that it was created with.
                wanted = min(wanted, JOB_KINDS[item.kind].shape(item).roles[0].count)
        members = self.owners.members(info) if is_pod_group(workload) else {}
        if members or (is_pod_group(workload) and is_true(workload.status.conditions, "WaitingForReplacementPods")):
            names = [pod.name for pod in members.get(pod_set.name, ())]
            wanted = min(wanted, len(names))
        free = [name for name in names if f"{info.namespace}/{name}" not in self.pods.by_key]
        return (free + [""] * wanted)[: max(wanted - present, 0)]

    def start_outside(self, namespace: str, owner: OwnerReference | None, pod_set: PodSet, name: str = "") -> None:
        """Create pods that Kueue does not manage. `name` is for a plain Pod."""
        needs = pod_needs(self.kueue.cache.snapshot, namespace, pod_set.template.spec)
        in_topology = is_tas_pod(pod_set.template.metadata.annotations)
        for index in range(pod_set.count):
            key = f"{namespace}/{name}" if name else self._new_key(namespace, owner.name if owner else "pod")
            pod = PodRecord(
                key, needs.requests, needs.spec.node_name, in_topology=in_topology, owner=owner, needs=needs
            )
            pod.given_labels = pod_labels(namespace, None if name else owner, pod_set, index)
            self.pods.add(pod)

    def stop(self, info: WorkloadInfo) -> None:
        for pod in list(self.pods.of(info)):
            self.pods.remove(pod)

    def replace_pod(self, gone: PodRecord) -> None:
        """Create the replacement of a deleted pod, in the same topology domain."""
        info = gone.workload
        if info is not None and info.holding is not None:
            pod_set = next(pod_set for pod_set in info.holding.pod_sets if pod_set.name == gone.pod_set)
            self._create(
                info,
                pod_set.name,
                self.needs(info, pod_set.name, pod_set.flavors.values()),
                gone.domain,
                labels=gone.labels,
            )
            return
        old = self.pods.needs_of(gone)
        needs = pod_needs(self.kueue.cache.snapshot, old.namespace, replace(old.spec, node_name=""), exists=True)
        key = self._new_key(old.namespace, gone.owner.name if gone.owner else "pod")
        self.pods.add(
            PodRecord(
                key,
                needs.requests,
                in_topology=gone.in_topology,
                owner=gone.owner,
                needs=needs,
                given_labels=gone.labels,
            )
        )

    def needs(self, info: WorkloadInfo, pod_set: str, flavors: Iterable[str]) -> PodNeeds:
        """Return what a pod needs, with the selectors and tolerations that Kueue adds from flavors and checks."""
        snapshot = self.kueue.cache.snapshot
        spec = created_template(info.workload, pod_set, snapshot).spec
        names = tuple(sorted(set(flavors)))
        selector, tolerations = check_updates(info, pod_set)
        known = snapshot.derived(_needs_cache, *NEEDS_KINDS, "ResourceFlavor")
        key = (info.namespace, names, adds_tolerations(snapshot), fingerprint((spec, selector, tolerations)))
        if key not in known:
            for flavor in filter(None, map(snapshot.all(ResourceFlavor).get, names)):
                selector, tolerations = flavor.spec.node_labels | selector, tolerations + flavor.spec.tolerations
            spec = replace(
                spec, node_selector=selector | spec.node_selector, tolerations=spec.tolerations + tolerations
            )
            known[key] = pod_needs(snapshot, info.namespace, as_created(spec, snapshot))
        return known[key]

    def labels(self, info: WorkloadInfo, pod_set: str) -> Labels:
        """Return the labels of the next pod of a pod set to find a node."""
        unbound = (pod for pod in self.pods.of(info) if pod.pod_set == pod_set and not pod.node)
        if pod := min(unbound, key=lambda pod: pod.key, default=None):
            return pod.labels
        owner = info.workload.owner
        plain = self._plain_pod_labels(f"{info.namespace}/{owner.name}") if owner and owner.kind == "Pod" else None
        return plain or workload_pod_labels(info, pod_set, 0)

    def _plain_pod_labels(self, key: str) -> Labels | None:
        """Return the labels of a Pod, which Kueue leaves out of its Workload. They outlast the Pod."""
        pod = self.owners.get("Pod", key) or self.kueue.cache.snapshot.of_kind("Pod").get(key)
        return pod.metadata.labels if pod else None

    def check_hosts(self, hosts: dict[str, Node | None], only: Collection[WorkloadInfo] | None = None) -> None:
        """Move topology workloads off the hosts, given by hostname label, that have failed for them; or evict them."""
        domains = {(host,) for host in hosts}

        def used_by(info: WorkloadInfo) -> set[str]:
            uses = info.holding.topology if info.holding else ()
            return {domain[0] for use in uses for domain in use.counts if domain in domains}

        workloads = self.kueue.workloads.values() if only is None else only
        for info in sorted((info for info in workloads if info.holding and used_by(info)), key=lambda info: info.key):
            if not info.admitted or info.eviction is not None:
                continue
            if failed := sorted(host for host in used_by(info) if self._has_failed(info, host, hosts[host])):
                self._leave(info, failed)

    def _has_failed(self, info: WorkloadInfo, host: str, node: Node | None) -> bool:
        pod_sets = info.holding.pod_sets if info.holding else ()
        there = [pod_set for pod_set in pod_sets if pod_set.levels == (HOSTNAME,) and (host,) in pod_set.domains]
        flavors = self.kueue.cache.snapshot.all(ResourceFlavor)
        tolerations = [
            request.tolerations + flavors[request.flavor].spec.tolerations
            for request in self.kueue.topology_requests(info)
            if any(pod_set.name == request.name for pod_set in there)
        ]
        live = node is not None and any(pod.node == node.name for pod in self.pods.of(info))
        gate = kueue_settings(self.kueue.cache.snapshot).gate
        return bool(there) and is_unhealthy_for(node, tolerations, has_live_pods=live, gate=gate)

    def _leave(self, info: WorkloadInfo, failed: list[str]) -> None:
        kueue, holding = self.kueue, info.holding
        owners = info.workload.metadata.owner_references
        if holding is None or (len(owners) == 1 and owners[0].kind == "Pod"):
            return
        current = {
            pod_set.name: PodSetPlacement(pod_set.levels, pod_set.domains)
            for pod_set in holding.pod_sets
            if pod_set.domains
        }
        if len(failed) == 1:
            placed = kueue.cache.topology.replace_node(kueue.topology_requests(info), current, failed[0])
            if not isinstance(placed, PlacementFailure):
                kueue.move(info, placed)
                self._follow_domains(info)
                return
            if not kueue_settings(kueue.cache.snapshot).gate("TASFailedNodeReplacementFailFast"):
                return
        kueue.evict(info, Eviction("NodeFailures"))

    def _follow_domains(self, info: WorkloadInfo) -> None:
        for pod_set in info.holding.pod_sets if info.holding else ():
            vacant = Counter(self._domains(pod_set))
            misplaced = []
            for pod in sorted(self.pods.of(info), key=lambda pod: pod.key):
                if pod.pod_set == pod_set.name and pod.domain:
                    if vacant[pod.domain] > 0:
                        vacant[pod.domain] -= 1
                    elif not pod.node:
                        misplaced.append(pod)
            for pod, domain in zip(misplaced, vacant.elements(), strict=False):
                self.pods.remove(pod)
                self._create(
                    info,
                    pod_set.name,
                    self.needs(info, pod_set.name, pod_set.flavors.values()),
                    domain,
                    labels=pod.labels,
                )

    def _vacant(self, pod_set: PodSetHolding, present: list[DomainLabels]) -> Iterable[DomainLabels]:
        """Return the topology domain of each pod that is not yet present."""
        domains = self._domains(pod_set)
        return (Counter(domains) - Counter(present)).elements() if present else domains

    @staticmethod
    def _domains(pod_set: PodSetHolding) -> list[DomainLabels]:
        """Return the topology domain of each pod. A pod that the assignment leaves out stays gated."""
        if not pod_set.levels:
            return [()] * pod_set.count
        return [
            tuple(zip(pod_set.levels, domain, strict=False))
            for domain, count in pod_set.domains.items()
            for _ in range(count)
        ]

    def _create(
        self,
        info: WorkloadInfo,
        pod_set: str,
        needs: PodNeeds,
        domain: DomainLabels,
        name: str = "",
        *,
        index: int = 0,
        labels: Labels | None = None,
    ) -> None:
        owner = info.workload.owner
        assert owner is not None
        key = f"{info.namespace}/{name}" if name else self._new_key(info.namespace, owner.name)
        pod = PodRecord(key, needs.requests, workload=info, pod_set=pod_set, domain=domain, owner=owner, needs=needs)
        pod.in_topology, pod.index = bool(domain), index
        pod.given_labels = self._plain_pod_labels(key) if name else labels
        self.pods.add(pod)

    def _new_key(self, namespace: str, prefix: str) -> str:
        while True:
            self.journal.set(self, "_serial", self._serial + 1)
            key = f"{namespace}/{prefix}-p{self._serial}"
            if key not in self.pods.by_key and self.owners.get("Pod", key) is None:
                return key
