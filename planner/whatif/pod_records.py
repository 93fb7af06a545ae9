"""The engine's records of pods and of the device claims that they hold."""

from __future__ import annotations

from collections.abc import Collection
from typing import Protocol

from msgspec import Struct

from planner.admission.info import INVENTED_UID, WorkloadInfo
from planner.admission.kueue import Kueue
from planner.kube.dra import AllocationResult, DeviceClaim, DeviceResult
from planner.kube.meta import OwnerReference
from planner.kube.pods import Pod, PodSpec
from planner.kube.quantity import Amounts
from planner.placement.pod import PodNeeds
from planner.placement.pod_counts import Neighbour
from planner.placement.pod_rules import Labels
from planner.whatif.labels import workload_pod_labels

DomainLabels = tuple[tuple[str, str], ...]


class ClaimRecord(Struct, eq=False):
    """A ResourceClaim that has devices."""

    key: str
    devices: DeviceClaim
    allocation: AllocationResult
    shared: bool
    """Pods name it directly, so it outlives them."""
    entry: str = ""
    """Its name in the pod's `resourceClaims`."""
    users: dict[str, None] = {}

    @property
    def results(self) -> tuple[DeviceResult, ...]:
        return self.allocation.devices.results


class PodRecord(Struct, eq=False, gc=False):
    """A pod that has not ended. Changed only through the journal. Nothing that it holds may refer back to it."""

    key: str
    requests: Amounts
    """Excludes the `pods` resource. Pods of one shape share the dict."""
    node: str = ""
    workload: WorkloadInfo | None = None
    """None outside Kueue."""
    pod_set: str = ""
    domain: DomainLabels = ()
    in_topology: bool = False
    """Topology-aware scheduling counts it through its Workload, not on its node."""
    owner: OwnerReference | None = None
    recorded: Pod | None = None
    """The object in the snapshot; None for a pod that the engine created."""
    needs: PodNeeds | None = None
    """Worked out for recorded pods only when they have to be placed."""
    claims: tuple[ClaimRecord, ...] = ()
    order: int = 0
    index: int = 0
    """Its number in its pod set."""
    given_labels: Labels | None = None
    """Worked out for a workload's pods only when some rule reads labels."""

    @property
    def namespace(self) -> str:
        return self.key.partition("/")[0]

    @property
    def labels(self) -> Labels:
        if self.recorded is not None:
            return self.recorded.metadata.labels
        if self.given_labels is None:
            self.given_labels = workload_pod_labels(self.workload, self.pod_set, self.index) if self.workload else {}
        return self.given_labels

    @property
    def spec(self) -> PodSpec:
        source = self.recorded or self.needs
        assert source is not None
        return source.spec

    def as_neighbour(self) -> Neighbour:
        terminating = self.recorded is not None and self.recorded.metadata.deletion_timestamp is not None
        return Neighbour(self.node, self.key.partition("/")[0], self.labels, self.spec, terminating)

    @property
    def results(self) -> tuple[DeviceResult, ...]:
        """The DRA devices that it uses. Those of a shared claim show for each of its pods."""
        return tuple(result for claim in self.claims for result in claim.results)

    @property
    def predicted(self) -> bool:
        """Whether its node, or its lack of one, is predicted and not read from the snapshot."""
        return not self.is_real or (self.recorded is not None and self.recorded.spec.node_name != self.node)

    @property
    def is_real(self) -> bool:
        """False for a pod that the engine created, in this world or in the one that its snapshot came from."""
        return self.recorded is not None and not self.recorded.metadata.uid.startswith(INVENTED_UID)


class PodIndex(Protocol):
    """What the parts that `Pods` is made of use of it."""

    kueue: Kueue
    by_key: dict[str, PodRecord]
    touched: list[PodRecord]

    def of(self, info: WorkloadInfo) -> Collection[PodRecord]: ...

    def try_again(self) -> None: ...
