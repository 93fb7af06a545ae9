"""Small clusters, written as {"block/rack/host": GPUs}."""

from msgspec.structs import replace

from planner.admission.tas.attempt import Attempt
from planner.admission.tas.cache import TopologyCache
from planner.admission.tas.diagnosis import pods_per_domain
from planner.admission.tas.model import PlacementFailure, PlacementRequest, TopologyUse
from planner.kube.decode import to_object
from planner.kube.selectors import HOSTNAME as HOST
from planner.kube.workloads import SliceConstraint, TopologyRequest
from planner.snapshot.snapshot import Snapshot
from tests.builders import manifest

GPU = "nvidia.com/gpu"
LEVELS = ("block", "rack", HOST)


def node_at(path, gpus=4, *, name=None, labels=None, ready="True", allocatable=None, **spec):
    values = path.split("/")
    labels = {level: value for level, value in zip(LEVELS, values, strict=True) if value} | (labels or {})
    status = {
        "allocatable": {GPU: str(gpus), "pods": "110", **(allocatable or {})},
        "conditions": [{"type": "Ready", "status": ready}] if ready else [],
    }
    return to_object(manifest("v1", "Node", name or values[-1], labels=labels, uid="1", spec=spec, status=status))


def flavor(name, **spec):
    return to_object({"kind": "ResourceFlavor", "metadata": {"name": name}, "spec": {"topologyName": "tree", **spec}})


def gates(**values):
    return to_object({"kind": "Configuration", "apiVersion": "config.kueue.x-k8s.io/v1beta2", "featureGates": values})


def snapshot_of(hosts, *more, levels=LEVELS):
    spec = {"levels": [{"nodeLabel": level} for level in levels]}
    topology = to_object({"kind": "Topology", "metadata": {"name": "tree"}, "spec": spec})
    return Snapshot([topology, flavor("gpu"), *(node_at(path, gpus) for path, gpus in hosts.items()), *more])


def cache_of(hosts, *more, levels=LEVELS):
    return TopologyCache(snapshot_of(hosts, *more, levels=levels))


def pods(count, *, gpus=1, name="main", on="gpu", slices=(), group=None, **asked):
    """One-GPU pods. With no topology keyword the request is implied."""
    filters = {key: asked.pop(key) for key in ("node_selector", "affinity", "tolerations") if key in asked}
    layers = tuple(SliceConstraint(*layer) for layer in slices)
    request = TopologyRequest(podset_slice_required_topology_constraints=layers, pod_set_group_name=group, **asked)
    return PlacementRequest(name, on, count, {GPU: gpus}, request, not request.explicit, **filters)


def use(on="gpu", **hosts):
    return TopologyUse(on, {GPU: 1}, {(host,): count for host, count in hosts.items()})


def outcome(found, name="main"):
    """Pods by domain, or the reason for the failure."""
    if isinstance(found, PlacementFailure):
        return found.reason
    return {"/".join(domain): count for domain, count in found[name].counts.items()}


def capacity_by_level(cache, request, *, empty=False):
    """Return, for each level, the pods that fit in each domain."""
    if request.topology_request is None or not request.topology_request.explicit:
        request = replace(request, implied=True)
    room = Attempt(cache._capacity(request.flavor), request, empty=empty).room()
    return {name: pods_per_domain(room, level) for level, name in enumerate(cache.levels(request.flavor))}
