"""What the API server and the controllers add to manifests, once it is known who is admitted and where pods run."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from data.generate.objects import DRA, DRIVER, HOSTNAME, KUEUE, PRIORITIES, Manifest, Submission, manifest, pod_spec

Usage = Mapping[tuple[str, str], tuple[str, str]]
"""By flavor and resource: the total reserved, and how much of it is borrowed."""

DAEMONS = {
    "kube-proxy": ("kube-system", "100m", "128Mi"),
    "node-exporter": ("monitoring", "100m", "180Mi"),
    "dcgm-exporter": ("gpu-operator", "100m", "256Mi"),
}
_IN_USE = ["kueue.x-k8s.io/resource-in-use"]
_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_TOKEN_SOURCES = [
    {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
    {"configMap": {"items": [{"key": "ca.crt", "path": "ca.crt"}], "name": "kube-root-ca.crt"}},
]
_LOST_NODE_TOLERATIONS = [
    {"effect": "NoExecute", "key": f"node.kubernetes.io/{state}", "operator": "Exists", "tolerationSeconds": 300}
    for state in ("not-ready", "unreachable")
]


class Seat(NamedTuple):
    """Where one pod runs. An empty node means that it is unschedulable."""

    node: str
    devices: Sequence[str] = ()


@dataclass(frozen=True)
class Admitted:
    at: float
    flavor: str
    usage: Mapping[str, str]
    seats: Sequence[Seat]
    claimed: Manifest | None = None
    """The `devices` of its claim template."""


@dataclass(frozen=True)
class Waiting:
    message: str
    requests: Mapping[str, str]
    """Empty if Kueue refused it before it reached a queue."""


@lru_cache(maxsize=1024)
def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def condition(kind: str, holds: bool, at: float, reason: str = "", message: str = "") -> Manifest:
    told = {key: text for key, text in (("message", message), ("reason", reason)) if text}
    return {"lastTransitionTime": moment(at), **told, "status": str(holds), "type": kind}


def owned_by(owner: Manifest) -> list[Manifest]:
    names = {"kind": owner["kind"], "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"]}
    return [{"apiVersion": owner["apiVersion"], "blockOwnerDeletion": True, "controller": True, **names}]


def _topology_assignment(seats: Sequence[Seat]) -> Manifest:
    hosts = [seat.node for seat in seats]
    names = sorted(set(hosts))
    values = {"individual": {"roots": names}} if len(names) > 1 else {"universal": names[0]}
    counts = [hosts.count(name) for name in names]
    pods = {"individual": counts} if len(set(counts)) > 1 else {"universal": counts[0]}
    return {
        "levels": [HOSTNAME],
        "slices": [{"domainCount": len(names), "podCounts": pods, "valuesPerLevel": [values]}],
    }


class Server:
    """UIDs and generated names depend only on the seed and the object, so two dumps of one cluster share them."""

    def __init__(self, seed: int, now: float) -> None:
        self.seed, self.now = seed, now

    def digest(self, *names: object) -> bytes:
        return hashlib.blake2b(f"{self.seed}{names}".encode(), digest_size=32).digest()

    def suffix(self, *names: object) -> str:
        return "".join([_LETTERS[byte % len(_LETTERS)] for byte in self.digest(*names)[:5]])

    def stored(self, item: Manifest, created: float, **body: Manifest) -> Manifest:
        metadata = item["metadata"]
        text = self.digest(item["kind"], metadata.get("namespace"), metadata["name"]).hex()
        uid = f"{text[:8]}-{text[8:12]}-4{text[13:16]}-a{text[17:20]}-{text[20:32]}"
        stamps = {"creationTimestamp": moment(created), "resourceVersion": str(int(created) % 10**8), "uid": uid}
        return item | body | {"metadata": metadata | stamps}

    def node(self, item: Manifest, created: float, lost_at: float | None = None) -> Manifest:
        name, heard = item["metadata"]["name"], {"lastHeartbeatTime": moment(lost_at or self.now)}
        conditions = [
            condition("MemoryPressure", False, created, "KubeletHasSufficientMemory"),
            condition("DiskPressure", False, created, "KubeletHasNoDiskPressure"),
            condition("PIDPressure", False, created, "KubeletHasSufficientPID"),
            condition("Ready", True, created, "KubeletReady", "kubelet is posting ready status"),
        ]
        if lost_at is not None:
            silent = "NodeStatusUnknown", "Kubelet stopped posting node status."
            conditions = [
                condition(each["type"], False, lost_at, *silent) | {"status": "Unknown"} for each in conditions
            ]
        status = item["status"] | {
            "addresses": [
                {"address": self._address(name), "type": "InternalIP"},
                {"address": name, "type": "Hostname"},
            ],
            "conditions": [heard | each for each in conditions],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
            "nodeInfo": {
                "architecture": "amd64",
                "containerRuntimeVersion": "containerd://2.1.4",
                "kubeletVersion": "v1.36.2",
                "machineID": self.digest(name).hex()[:32],
                "operatingSystem": "linux",
                "osImage": "Ubuntu 24.04.3 LTS",
            },
        }
        return self.stored(item, created, status=status)

    def _address(self, name: str) -> str:
        return "10.{}.{}.{}".format(*self.digest(name)[:3])

    def pod(self, name: str, team: str, spec: Manifest, node: str, created: float, **metadata: object) -> Manifest:
        volume = f"kube-api-access-{self.suffix(team, name)}"
        mounts = [{"mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "name": volume, "readOnly": True}]
        defaults = {"imagePullPolicy": "IfNotPresent", "terminationMessagePath": "/dev/termination-log"}
        container = spec["containers"][0]
        spec = {"dnsPolicy": "ClusterFirst", "priority": 0, "schedulerName": "default-scheduler", **spec}
        spec |= {
            "containers": [container | defaults | {"volumeMounts": mounts}],
            "serviceAccountName": "default",
            "terminationGracePeriodSeconds": 30,
            "tolerations": [*spec.get("tolerations", ()), *_LOST_NODE_TOLERATIONS],
            "volumes": [{"name": volume, "projected": {"defaultMode": 420, "sources": _TOKEN_SOURCES}}],
        }
        status: Manifest
        if node:
            spec["nodeName"] = node
            state = {"running": {"startedAt": moment(created)}}
            running = {"containerID": f"containerd://{self.digest(name, team).hex()}", "image": container["image"]}
            kinds = ("Initialized", "Ready", "ContainersReady", "PodScheduled")
            status = {
                "conditions": [{"lastProbeTime": None, **condition(kind, True, created)} for kind in kinds],
                "containerStatuses": [running | {"name": "main", "ready": True, "restartCount": 0, "state": state}],
                "hostIP": self._address(node),
                "phase": "Running",
                "podIP": self._address(volume),
                "qosClass": "Burstable",
                "startTime": moment(created),
            }
        else:
            refused = condition("PodScheduled", False, created, "Unschedulable", "no nodes are available for the pod")
            status = {"conditions": [refused], "phase": "Pending", "qosClass": "Burstable"}
        return self.stored(manifest("v1", "Pod", name, team, metadata=metadata, spec=spec, status=status), created)

    def daemon_pod(
        self, daemon: str, needs: tuple[str, str, str], node: str, created: float, suffix: str = ""
    ) -> Manifest:
        """Random suffixes collide among thousands of nodes, so a large fleet gives its own."""
        team, cpu, memory = needs
        owner = self.stored(manifest("apps/v1", "DaemonSet", daemon, team), 0)
        spec = pod_spec(f"system/{daemon}:1.0", {"cpu": cpu, "memory": memory})
        spec |= {"priority": 2000001000, "priorityClassName": "system-node-critical", "restartPolicy": "Always"}
        spec["tolerations"] = [{"operator": "Exists"}]
        name = f"{daemon}-{suffix or self.suffix(daemon, node)}"
        return self.pod(name, team, spec, node, created, labels={"app": daemon}, ownerReferences=owned_by(owner))

    def submitted(self, work: Submission, created: float, decision: Admitted | Waiting) -> Iterator[Manifest]:
        """The Job, its Workload, and any pods and claims."""
        job = self.stored(work.job(), created)
        uid = job["metadata"]["uid"]
        labels = {"batch.kubernetes.io/controller-uid": uid, "batch.kubernetes.io/job-name": work.name}
        workload = self._workload(work, job, created, decision)
        job["spec"] |= {"backoffLimit": 6, "completionMode": "NonIndexed", "suspend": isinstance(decision, Waiting)}
        job["spec"]["selector"] = {"matchLabels": {"batch.kubernetes.io/controller-uid": uid}}
        if isinstance(decision, Waiting):
            job["spec"]["template"]["metadata"]["labels"] = labels
            job["status"] = {"conditions": [condition("Suspended", True, created, "JobSuspended", "Job suspended")]}
            yield from (job, workload)
            return
        labels |= {"kueue.x-k8s.io/local-queue-name": work.queue, "kueue.x-k8s.io/podset": "main"}
        annotations = work.annotations | {"kueue.x-k8s.io/workload": workload["metadata"]["name"]}
        job["spec"]["template"]["metadata"] = {"annotations": annotations, "labels": labels}
        ready = sum(1 for seat in decision.seats if seat.node)
        job["status"] = {"active": work.pods, "ready": ready, "startTime": moment(decision.at)}
        yield from (job, workload)
        metadata = {"annotations": annotations, "labels": labels, "ownerReferences": owned_by(job)}
        for index, seat in enumerate(decision.seats):
            spec = work.spec
            if work.topology:
                spec = spec | {"nodeSelector": spec["nodeSelector"] | {HOSTNAME: seat.node}}
            name = f"{work.name}-{self.suffix(uid, index)}"
            pod = self.pod(name, work.team, spec, seat.node, decision.at, generateName=f"{work.name}-", **metadata)
            if decision.claimed:
                yield self._claim(pod, decision.claimed, seat, decision.at)
            yield pod

    def _workload(self, work: Submission, job: Manifest, created: float, decision: Admitted | Waiting) -> Manifest:
        uid = job["metadata"]["uid"]
        pod_set = {
            "count": work.pods,
            "name": "main",
            "template": {"metadata": {"annotations": work.annotations} if work.topology else {}, "spec": work.spec},
            "topologyRequest": {"podIndexLabel": "batch.kubernetes.io/job-completion-index", **work.topology},
        }
        spec = {
            "active": True,
            "podSets": [pod_set],
            "priority": PRIORITIES[work.priority],
            "priorityClassRef": {"group": "kueue.x-k8s.io", "kind": "WorkloadPriorityClass", "name": work.priority},
            "queueName": work.queue,
        }
        status: Manifest
        if isinstance(decision, Waiting):
            reason = "Pending" if decision.requests else "Inadmissible"
            status = {"conditions": [condition("QuotaReserved", False, created, reason, decision.message)]}
            if decision.requests:
                status["resourceRequests"] = [{"name": "main", "resources": decision.requests}]
        else:
            flavors = dict.fromkeys(decision.usage, decision.flavor)
            assignment = {"count": work.pods, "flavors": flavors, "name": "main", "resourceUsage": decision.usage}
            if work.topology:
                assignment["topologyAssignment"] = _topology_assignment(decision.seats)
            reserved = f"Quota reserved in ClusterQueue {work.team}"
            status = {
                "admission": {"clusterQueue": work.team, "podSetAssignments": [assignment]},
                "conditions": [
                    condition("QuotaReserved", True, decision.at, "QuotaReserved", reserved),
                    condition("Admitted", True, decision.at, "Admitted", "The workload is admitted"),
                ],
            }
        metadata = {"finalizers": _IN_USE, "labels": {"kueue.x-k8s.io/job-uid": uid}, "ownerReferences": owned_by(job)}
        name = f"job-{work.name}-{uid[:5]}"
        return self.stored(
            manifest(KUEUE, "Workload", name, work.team, metadata=metadata, spec=spec, status=status), created
        )

    def _claim(self, pod: Manifest, devices: Manifest, seat: Seat, created: float) -> Manifest:
        """Also names the claim in the pod's status."""
        owner = pod["metadata"]
        name = f"{owner['name']}-gpu-{self.suffix(owner['uid'])}"
        pod["status"]["resourceClaimStatuses"] = [{"name": "gpu", "resourceClaimName": name}]
        status = {}
        if seat.node:
            results = [{"device": each, "driver": DRIVER, "pool": seat.node, "request": "gpu"} for each in seat.devices]
            term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [seat.node]}]}
            status = {
                "allocation": {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [term]}},
                "reservedFor": [{"name": owner["name"], "resource": "pods", "uid": owner["uid"]}],
            }
        metadata = {"annotations": {"resource.kubernetes.io/pod-claim-name": "gpu"}, "ownerReferences": owned_by(pod)}
        claim = manifest(DRA, "ResourceClaim", name, owner["namespace"], metadata=metadata, spec={"devices": devices})
        return self.stored(claim, created, status=status)

    def cluster_queue(self, queue: Manifest, created: float, usage: Usage, admitted: int, pending: int) -> Manifest:
        def entry(flavor: str, resource: str) -> Manifest:
            total, borrowed = usage.get((flavor, resource), ("0", "0"))
            return {"borrowed": borrowed, "name": resource, "total": total}

        flavors = [
            {
                "name": each["name"],
                "resources": [entry(each["name"], resource) for resource in group["coveredResources"]],
            }
            for group in queue["spec"]["resourceGroups"]
            for each in group["flavors"]
        ]
        status = {
            "admittedWorkloads": admitted,
            "conditions": [condition("Active", True, created, "Ready", "Can admit new workloads")],
            "flavorsReservation": flavors,
            "flavorsUsage": flavors,
            "pendingWorkloads": pending,
            "reservingWorkloads": admitted,
        }
        return self.stored(queue, created, status=status)
