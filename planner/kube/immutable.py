"""The fields that the API server and Kueue's webhooks do not let an update change.

The rules are those of Kueue v0.19's CRDs and webhooks, and of Kubernetes 1.34. `validation` has those for one object.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from planner.kube.core import ConfigMap, Job
from planner.kube.dra import ResourceClaimSpec, ResourceClaimTemplate
from planner.kube.jobs.kinds import JOB_KINDS
from planner.kube.jobs.pod_sets import MIN_PARALLELISM
from planner.kube.jobs.shape import ELASTIC, is_elastic
from planner.kube.meta import KubeObject
from planner.kube.pods import Pod, PodSpec
from planner.kube.workloads import Workload

_GATED_BY = "kueue.x-k8s.io/admission-gated-by"

Differs = Callable[[Any, Any], bool]
When = Literal["", "while topologyName is set", "while it holds quota", "while it runs", "while Kueue manages it"]


class UpdateRule(Struct, frozen=True):
    field: str
    differs: Differs
    """Whether the new object changes the field of the old one."""
    when: When = ""
    exception: str = ""
    gate: str = ""
    """The feature gate without which Kueue lets the change pass."""

    def __str__(self) -> str:
        return ", ".join(filter(None, (f"{self.field} is immutable {self.when}".strip(), self.exception)))


def _by(read: Callable[[Any], object]) -> Differs:
    return lambda old, new: read(old) != read(new)


def _attribute(path: str) -> Differs:
    return _by(attrgetter(path))


def _pod_size(spec: PodSpec) -> object:
    containers = [(container.name, container.resources) for container in (*spec.init_containers, *spec.containers)]
    return containers, spec.resources, spec.resource_claims


def _adds(old: Mapping[str, object], new: Mapping[str, object]) -> bool:
    return any(old.get(key) != value for key, value in new.items())


def _adds_node_choice(old: PodSpec, new: PodSpec) -> bool:
    """Return whether `new` adds or changes a node constraint. Kueue adds its own, so removals do not count."""
    return (
        _adds(old.node_selector, new.node_selector)
        or any(toleration not in old.tolerations for toleration in new.tolerations)
        or new.affinity not in (None, old.affinity)
    )


def _template_differs(old: Job, new: Job) -> bool:
    before, after = old.spec.template.spec, new.spec.template.spec
    named = attrgetter("priority_class_name", "runtime_class_name", "scheduler_name")
    return _pod_size(before) != _pod_size(after) or named(before) != named(after)


def _completions_differ(old: Job, new: Job) -> bool:
    may_resize = old.spec.completion_mode == "Indexed" and new.spec.completions == new.spec.parallelism
    # With neither it nor parallelism set, the API server makes it 1.
    defaulted = 1 if old.spec.completions is None and old.spec.parallelism == 1 else old.spec.completions
    return new.spec.completions not in (None, defaulted) and not may_resize


def _resizes_partial_job(old: Job, new: Job) -> bool:
    """Return whether it resizes a Job that may be admitted in part. Kueue may have lowered a dumped one's size."""
    before, after = old.spec.parallelism, new.spec.parallelism
    return MIN_PARALLELISM in old.metadata.annotations and (after < before if old.metadata.uid else after != before)


def _pod_shapes(item: KubeObject) -> object:
    """Return what decides a pod's role in Kueue, for each pod template. Limits are not part of it."""
    specs = (role.template.spec for role in JOB_KINDS[item.kind].shape(item).roles)
    return [
        (
            [
                (container.resources.requests, container.ports)
                for container in (*spec.init_containers, *spec.containers)
            ],
            (spec.resources.requests if spec.resources else None, spec.overhead, spec.resource_claims),
            (spec.node_selector, spec.affinity, spec.tolerations, spec.topology_spread_constraints),
            spec.runtime_class_name,
        )
        for spec in specs
    ]


def _pods_per_workload(item: KubeObject) -> int:
    return sum(role.count for role in JOB_KINDS[item.kind].shape(item).roles)


def _resizes_stateful_set(old: KubeObject, new: KubeObject) -> bool:
    before, after = _pods_per_workload(old), _written(new, "spec", "replicas")
    return bool(before and after and before != after)


def _adds_gate(old: KubeObject, new: KubeObject) -> bool:
    before, after = (
        {gate.strip() for gate in item.metadata.annotations.get(_GATED_BY, "").split(",")} for item in (old, new)
    )
    return bool(after - before - {""})


def _is_ready(rule: UpdateRule) -> UpdateRule:
    """Return the rule for a LeaderWorkerSet, which counts as running only once its operator reports a ready group."""
    if not rule.when:
        return rule
    return UpdateRule(
        rule.field,
        lambda old, new: bool(_written(old, "status", "readyReplicas")) and rule.differs(old, new),
        rule.when,
    )


def _pod_differs(old: Pod, new: Pod) -> bool:
    """Compare only what the new manifest states, as the API server fills in a Pod's requests and its node."""
    return (
        [container.name for container in old.spec.containers] != [container.name for container in new.spec.containers]
        or any(
            _adds(a.resources.limits, b.resources.limits)
            or _adds(a.resources.limits | a.resources.requests, b.resources.requests)
            for a, b in zip(old.spec.containers, new.spec.containers, strict=True)
        )
        or new.spec.node_name not in ("", old.spec.node_name)
        or new.spec.priority_class_name not in ("", old.spec.priority_class_name)
        or (not old.spec.scheduling_gates and _adds(old.spec.node_selector, new.spec.node_selector))
    )


def _pod_sets(workload: Workload) -> object:
    return [(pod_set.name, pod_set.count, _pod_size(pod_set.template.spec)) for pod_set in workload.spec.pod_sets]


def _priority_source(workload: Workload) -> object:
    """Return the priority class, without the name of a WorkloadPriorityClass, which may change."""
    source = workload.spec.priority_class_ref
    return source and (source.kind, source.name if source.kind == "PriorityClass" else "")


def _claim(spec: ResourceClaimSpec) -> object:
    """Return what a claim asks for, with the API server's default for a count that is left out."""
    requests = [
        (request.name, replace(alternative, count=alternative.wanted))
        for request in spec.devices.requests
        for alternative in request.alternatives
    ]
    return requests, spec.devices.constraints


def _written(item: KubeObject, *path: str) -> Any:
    value: Any = item.raw
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _claim_template(template: ResourceClaimTemplate) -> object:
    marks = [_written(template, "spec", "metadata", name) or None for name in ("labels", "annotations")]
    return _claim(template.spec.spec), marks, _written(template, "spec", "spec", "devices", "config") or None


def _frozen_data_differs(old: ConfigMap, new: ConfigMap) -> bool:
    return bool(_written(old, "immutable")) and old.data != new.data


def _selector_differs(old: KubeObject, new: KubeObject) -> bool:
    """Compare the selectors only where both have one, as a capture may leave it out."""
    before, after = (_written(item, "spec", "selector") for item in (old, new))
    return bool(before and after and before != after)


def _label(name: str, refused: Callable[[str, str], object], when: When = "") -> UpdateRule:
    key = f"kueue.x-k8s.io/{name}"

    def differs(old: KubeObject, new: KubeObject) -> bool:
        return bool(refused(old.metadata.labels.get(key, ""), new.metadata.labels.get(key, "")))

    return UpdateRule(f"metadata.labels[{key}]", differs, when)


# Kueue fills in the names "default", so a manifest that lacks one removes nothing.
_QUEUE_AND_PRIORITY = (
    _label("queue-name", lambda old, new: new != old and (new or old != "default"), "while it runs"),
    _label("priority-class", lambda old, new: new and not old, "while it runs"),
    _label("priority-class", lambda old, new: old not in ("", "default") and not new),
)
_GATES = UpdateRule(
    f"metadata.annotations[{_GATED_BY}]", _adds_gate, "while Kueue manages it", "except to remove gates"
)
_JOB_LABELS = (
    *_QUEUE_AND_PRIORITY,
    _GATES,
    _label("max-exec-time-seconds", lambda old, new: new != old, "while it runs"),
    UpdateRule(f"metadata.annotations[{ELASTIC}]", _by(is_elastic), "while Kueue manages it"),
)
_SELECTOR = UpdateRule("spec.selector", _selector_differs)
_SERVING = (
    _GATES,
    _label("queue-name", lambda old, new: old not in ("", "default") and not new, "while Kueue manages it"),
)
RULES: dict[str, tuple[UpdateRule, ...]] = {
    "Topology": (UpdateRule("spec.levels", _attribute("levels")),),
    "ResourceFlavor": (
        UpdateRule("spec.nodeLabels", _attribute("spec.node_labels"), "while topologyName is set"),
        UpdateRule("spec.tolerations", _attribute("spec.tolerations"), "while topologyName is set"),
        UpdateRule("spec.topologyName", _attribute("spec.topology_name"), "while topologyName is set"),
    ),
    "AdmissionCheck": (UpdateRule("spec.controllerName", _attribute("spec.controller_name")),),
    "LocalQueue": (UpdateRule("spec.clusterQueue", _attribute("spec.cluster_queue")),),
    "ClusterQueue": (
        UpdateRule(
            "spec.concurrentAdmissionPolicy", _by(lambda item: _written(item, "spec", "concurrentAdmissionPolicy"))
        ),
    ),
    "Workload": (
        UpdateRule("spec.podSets", _by(_pod_sets), "while it holds quota"),
        UpdateRule("spec.queueName", _attribute("spec.queue_name"), "while it holds quota"),
        UpdateRule("spec.priorityClassRef", _by(_priority_source), "while it holds quota"),
    ),
    "PriorityClass": (
        UpdateRule("value", _attribute("value")),
        UpdateRule("preemptionPolicy", _attribute("preemption_policy")),
    ),
    "ResourceClaimTemplate": (UpdateRule("spec", _by(_claim_template)),),
    "ResourceClaim": (UpdateRule("spec", _by(lambda item: _claim(item.spec))),),
    "ConfigMap": (UpdateRule("data", _frozen_data_differs),),
    "Pod": (UpdateRule("spec", _pod_differs), _label("pod-group-name", lambda old, new: old and new and new != old)),
    "Job": (
        UpdateRule("spec.template", _template_differs),
        UpdateRule(
            "spec.template",
            lambda old, new: _adds_node_choice(old.spec.template.spec, new.spec.template.spec),
            "while it runs",
        ),
        UpdateRule("spec.completions", _completions_differ),
        UpdateRule("spec.parallelism", _resizes_partial_job, "while it runs", "as the Job allows partial admission"),
        UpdateRule("spec.completionMode", _attribute("spec.completion_mode")),
        *_JOB_LABELS,
    ),
    **{kind.name: _JOB_LABELS for kind in JOB_KINDS.values() if kind.suspend and kind.name != "Job"},
    "DaemonSet": (_SELECTOR,),
    "Deployment": (_SELECTOR, *_SERVING, *_QUEUE_AND_PRIORITY),
    "StatefulSet": (
        _SELECTOR,
        UpdateRule("spec.replicas", _resizes_stateful_set, "while Kueue manages it", "except to or from 0"),
        UpdateRule("spec.template.spec", _by(_pod_shapes), "while Kueue manages it"),
        *_SERVING,
        *_QUEUE_AND_PRIORITY,
    ),
    "LeaderWorkerSet": (
        UpdateRule(
            "spec.leaderWorkerTemplate.size",
            _by(_pods_per_workload),
            "while Kueue manages it",
            gate="LWSImmutableGroupSize",
        ),
        UpdateRule("spec.leaderWorkerTemplate", _by(_pod_shapes), "while Kueue manages it"),
        *_SERVING,
        *map(_is_ready, _QUEUE_AND_PRIORITY),
    ),
}


def broken_rules(
    old: KubeObject | None, new: KubeObject, *, running: bool = False, managed: bool = False
) -> list[UpdateRule]:
    """List the rules that forbid updating `old` to `new`. `running` is for a started job or a Workload with quota."""
    if old is None or old is new or type(old) is not type(new):
        return []
    holds = {
        "": True,
        "while topologyName is set": bool(getattr(getattr(old, "spec", None), "topology_name", "")),
        "while it holds quota": running,
        "while it runs": running,
        "while Kueue manages it": managed,
    }
    return [rule for rule in RULES.get(new.kind, ()) if holds[rule.when] and rule.differs(old, new)]
