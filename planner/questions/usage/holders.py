"""Which node, pod and workload of a snapshot the labels of a series stand for."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TypeVar

from planner.kube.core import Node
from planner.kube.meta import object_key
from planner.kube.pods import Pod
from planner.kube.queues import LocalQueue
from planner.kube.workloads import Workload
from planner.snapshot.devices.index import device_index
from planner.snapshot.snapshot import Snapshot
from planner.sources.metrics.series import MeasuredGpu, Series
from planner.topology.fleet import fleet
from planner.topology.holdings import Held
from planner.topology.resources import is_gpu_resource

Value = TypeVar("Value")
_POD_SUFFIX = re.compile(r"(-(\d+|[b-df-hj-np-tv-xz2-9]{5,10}|workers?|master|launcher|head|node))*")
"""What controllers add to a job's name: indexes, roles and random letters, which are never vowels."""


class Holders:
    """The pods that hold GPUs in a snapshot, found by what an exporter says about them."""

    def __init__(self, snapshot: Snapshot, held: Mapping[str, Sequence[Held]]) -> None:
        self.snapshot, self.fleet = snapshot, fleet(snapshot)
        self._on_node = held
        self._pods = snapshot.all(Pod)
        self._nodes: dict[str, str] = {}
        self.by_pod: dict[str, list[Held]] = {}
        self.host: dict[str, str] = {}
        """Where each pod's GPUs are listed in the fleet."""
        for node, own in held.items():
            for occupant in own:
                self.by_pod.setdefault(occupant.holding.pod, []).append(occupant)
                self.host.setdefault(occupant.holding.pod, node)

    def node(self, device: MeasuredGpu) -> str:
        """Return a device's node. The label may hold its name, with or without a domain, or the exporter's pod."""
        if (name := device.node) not in self._nodes:
            nodes, host = self.snapshot.all(Node), name.partition(":")[0].lower()
            exporter = self._pods_by_name.get(name) if name not in nodes else None
            self._nodes[name] = (
                (name if name in nodes else "")
                or (exporter.spec.node_name if exporter else "")
                or (host if host in nodes else self._nodes_by_host.get(host.partition(".")[0]))
                or name
            )
        return self._nodes[name]

    def pod(self, series: Series) -> str:
        """Return the pod that a series names, unless it asks for no GPUs, as the exporter itself does."""
        key = object_key(series.namespace, series.pod)
        if series.pod and not series.namespace and (only := self._pods_by_name.get(series.pod)):
            key = only.key
        if key in self.by_pod or (pod := self._pods.get(key)) is None:
            return key if series.pod else ""
        containers = (*pod.spec.containers, *pod.spec.init_containers)
        asked = (
            name for container in containers for name in (*container.resources.requests, *container.resources.limits)
        )
        claims = pod.spec.resource_claims or pod.status.extended_resource_claim_status
        return key if claims or any(map(is_gpu_resource, asked)) else ""

    def sole_holder(self, device: MeasuredGpu) -> str:
        """Return the pod that DRA gave the GPU to, or that holds all of the node's."""
        if not device.mig and (pod := self._by_uuid.get(device.uuid.lower())):
            return pod
        held = self._on_node.get(node := self.node(device), ())
        whole = held and sum(occupant.gpus for occupant in held) == self.fleet.nodes[node].installed
        return held[0].holding.pod if whole and len({occupant.holding.pod for occupant in held}) == 1 else ""

    def started(self, key: str) -> float:
        """Return when the pod started. Earlier samples are of an earlier pod of the same name."""
        pod = self._pods.get(key)
        moment = pod and (pod.status.start_time or pod.metadata.creation_timestamp)
        return moment.timestamp() if moment else -math.inf

    def owner(self, key: str, workload: str | None) -> str:
        """Return what a person would stop: the job behind the Workload, or the pod's controller."""
        item = (
            self._by_job.get(workload or "") or self.snapshot.all(Workload).get(workload or "") or self._pods.get(key)
        )
        return f"{item.owner.kind}/{item.owner.name}" if item and item.owner else ""

    def former_owners(self, key: str) -> tuple[str | None, str | None]:
        """Return the Workload and ClusterQueue of a pod that holds nothing now, as far as names tell."""
        if held := self.by_pod.get(key):
            return held[0].holding.workload or "", held[0].holding.queue
        namespace, prefix = key.partition("/")[0], key
        while prefix and _POD_SUFFIX.fullmatch(key, len(prefix)):
            if workload := self._by_job.get(prefix):
                local = self.snapshot.all(LocalQueue).get(object_key(namespace, workload.spec.queue_name))
                queue = workload.status.admission or (local.spec if local else None)
                name = prefix if len(workload.metadata.owner_references) == 1 else workload.key
                return name, queue.cluster_queue if queue else None
            prefix = prefix.rpartition("-")[0]
        return None, self._only_queue.get(namespace)

    @cached_property
    def _pods_by_name(self) -> dict[str, Pod]:
        return _unambiguous((pod.name, pod) for pod in self._pods.values())

    @cached_property
    def _nodes_by_host(self) -> dict[str, str]:
        return _unambiguous(
            (host.partition(".")[0], name)
            for name, node in self.snapshot.all(Node).items()
            for host in (name, node.metadata.labels.get("kubernetes.io/hostname", name))
            if not host.partition(".")[0].isdecimal()
        )

    @cached_property
    def _by_uuid(self) -> dict[str, str]:
        devices = device_index(self.snapshot)
        return _unambiguous(
            (str(uuid).lower(), pod)
            for pod, held in self.by_pod.items()
            for result in held[0].holding.results
            if not result.admin_access and (device := devices.device(result.id)) and (uuid := device.attribute("uuid"))
        )

    @cached_property
    def _by_job(self) -> dict[str, Workload]:
        return {
            object_key(workload.namespace, owner.name): workload
            for _, workload in sorted(self.snapshot.all(Workload).items())
            for owner in workload.metadata.owner_references
        }

    @cached_property
    def _only_queue(self) -> dict[str, str]:
        return _unambiguous(
            (local.namespace, local.spec.cluster_queue) for local in self.snapshot.all(LocalQueue).values()
        )


def _unambiguous(pairs: Iterable[tuple[str, Value]]) -> dict[str, Value]:
    found: dict[str, Value] = {}
    twice = {name for name, value in pairs if found.setdefault(name, value) != value}
    return {name: value for name, value in found.items() if name not in twice}
