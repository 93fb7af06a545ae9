"""What becomes of a job once it is submitted: Workloads for Kueue, pods outside Kueue, or nothing."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from planner.admission.jobs.management import QUEUE_LABEL, managed_ancestor, management, workload_of
from planner.admission.jobs.pods import (
    FAST_ADMISSION,
    GROUP_NAME,
    GROUP_TOTAL,
    POD_SET_LABEL,
    SINGLE_POD,
    as_created,
    counts_in_group,
    group_total,
    pod_group_name,
    role_of,
)
from planner.admission.jobs.priority import PRIORITY_LABEL, workload_priority
from planner.admission.jobs.topology import TOPOLOGY_ANNOTATIONS, check_groups, topology_request
from planner.admission.jobs.webhooks import TIME_LIMIT, check_job, prebuilt_workload
from planner.errors import InputError, suggest
from planner.kube.jobs.exclusive_topology import with_exclusive_topology
from planner.kube.jobs.kinds import JOB_KINDS, job_finished
from planner.kube.jobs.pod_sets import MAX_COPIES
from planner.kube.jobs.shape import ELASTIC, POD_INDEXES, JobShape, Role, pod_role
from planner.kube.meta import KubeObject, ObjectMeta, OwnerReference, object_key
from planner.kube.pods import Pod, PodTemplate, TemplateMeta
from planner.kube.validation.basics import (
    MAX_POD_SETS,
    check_count,
    check_object_name,
    check_pod_spec,
    check_size,
    check_unique,
)
from planner.kube.validation.pod_rules import check_pod_rules
from planner.kube.workloads import PodSet, ReclaimablePods, TopologyRequest, Workload, WorkloadSpec, WorkloadStatus
from planner.snapshot.caveats import Caveat
from planner.snapshot.settings import Settings, kueue_settings
from planner.snapshot.snapshot import Snapshot

_COPIED_ANNOTATIONS = ("kueue.x-k8s.io/admission-gated-by", ELASTIC)


class JobPlan(Struct, frozen=True):
    managed: bool
    reason: str = ""
    """Why Kueue does not manage the job, or why it creates no Workload for it."""
    workloads: tuple[Workload, ...] = ()
    """As Kueue would create them: no uid, timestamps or status."""
    outside: tuple[PodSet, ...] = ()
    """The pods that an unmanaged job starts at once."""
    caveats: tuple[Caveat, ...] = ()
    per_pod: bool = False
    """Whether Kueue ignores the job and queues its pods, as it would plain Pods."""


def replaces_deleted_pods(kind: str) -> bool:
    """Return whether an owner of this kind makes a new pod for one that is evicted or deleted."""
    return kind not in ("", "Pod", "Workload", "Node")


def plan_job(job: KubeObject, snapshot: Snapshot) -> JobPlan:
    """Return what submitting the job leads to. A Pod of a group is planned alone: see `plan_pod_group`."""
    if isinstance(job, Pod) and (pod_group_name(job) or GROUP_TOTAL in job.metadata.annotations):
        return plan_pod_group([job], snapshot)
    settings = kueue_settings(snapshot)
    try:
        if job.kind not in JOB_KINDS:
            raise InputError(
                "it is not a kind of job that is modelled", field="kind", mend=suggest(job.kind, JOB_KINDS)
            )
        kind = JOB_KINDS[job.kind]
        if (needed := kind.runtime_of(job)) is None:
            return _plan(job, kind.shape(job), snapshot, settings)
        if runtime := snapshot.of_kind(needed[0]).get(needed[1]):
            return _plan(job, kind.shape(job, runtime), snapshot, settings)
        return _without_runtime(job, *needed, snapshot)
    except InputError as error:
        raise error.within(file=job.source, object=job.title) from None


def _without_runtime(job: KubeObject, kind: str, key: str, snapshot: Snapshot) -> JobPlan:
    """Refuse the job, as its webhook does, unless the runtime may exist outside the snapshot."""
    if snapshot.lists(kind) and not job.metadata.uid:
        hint = suggest(key, snapshot.of_kind(kind)) or "Apply the runtime before the job."
        raise InputError(f"there is no {kind} {key}", field="spec.runtimeRef", mend=hint)
    message = f"{job.title} was left out: its pods are defined by {kind} {key}, which the snapshot lacks. Add that."
    return JobPlan(False, f"the snapshot lacks its {kind}", caveats=(Caveat("missing.skipped", job.title, message),))


def created_template(workload: Workload, pod_set: str, snapshot: Snapshot) -> PodTemplate:
    """Return the template from which a pod set's pods are created. For most kinds it is the one in the Workload."""
    owner = workload.owner or OwnerReference()
    kind = JOB_KINDS.get(owner.kind)
    job = snapshot.of_kind(owner.kind).get(object_key(workload.namespace, owner.name))
    if job and kind and kind.charges_differ:
        with suppress(InputError):  # A dumped job whose pods its operator cannot create either.
            for role in kind.shape(job).roles:
                if role.name == pod_set:
                    return _before_admission(job, role, snapshot)
    template = next(
        one_pod_set.created or one_pod_set.template
        for one_pod_set in workload.spec.pod_sets
        if one_pod_set.name == pod_set
    )
    return with_exclusive_topology(template, job, pod_set) if job else template


def plan_pod_group(pods: Iterable[Pod], snapshot: Snapshot) -> JobPlan:
    """Return the plan for the Pods that share a namespace and a group name: one Workload, with that name."""
    settings = kueue_settings(snapshot)
    members = sorted(filter(counts_in_group, pods), key=lambda pod: pod.name)
    if not members:
        return JobPlan(True, "no pod of the group can run")
    first = pod = members[0]
    try:
        for pod in members:
            check_pod_spec(pod.spec, "spec")
            check_pod_rules(pod.spec, "spec")
        pod = first
        if management(first, snapshot, settings).unmanaged_because:
            return _plan(first, JobShape(_group_roles(members, snapshot)), snapshot, settings)
        total = group_total(first)
        check_object_name(pod_group_name(first), f"metadata.labels[{GROUP_NAME}]")
        for pod in members:
            if (group_total(pod), pod.metadata.labels.get(QUEUE_LABEL)) != (
                total,
                first.metadata.labels.get(QUEUE_LABEL),
            ):
                return JobPlan(True, f"the pods {first.name} and {pod.name} differ in queue or total count")
        pod = first
        if first.metadata.annotations.get(FAST_ADMISSION) == "true":
            roles: tuple[Role, ...] = (replace(_group_roles([first], snapshot)[0], count=total),)
        elif len(members) < total:
            return JobPlan(True, f"the pod group {pod_group_name(first)} has {len(members)} of its {total} pods")
        else:
            roles = _group_roles(members[:total], snapshot)
        return _plan(first, JobShape(roles), snapshot, settings, members[:total])
    except InputError as error:
        raise error.within(file=pod.source, object=pod.title) from None


def _group_roles(pods: Sequence[Pod], snapshot: Snapshot) -> tuple[Role, ...]:
    by_role: dict[str, list[Pod]] = {}
    for pod in pods:
        by_role.setdefault(role_of(pod, snapshot), []).append(pod)
    return tuple(pod_role(alike[0], name, len(alike)) for name, alike in sorted(by_role.items()))


def _plan(
    job: KubeObject, shape: JobShape, snapshot: Snapshot, settings: Settings, group: Sequence[Pod] = ()
) -> JobPlan:
    for role in shape.roles:
        check_count(role.count, role.field.rstrip("."))
        check_pod_spec(role.template.spec, f"{role.field}spec")
        # The API server has accepted a dumped job, by the rules of its own version.
        if not job.metadata.uid:
            check_pod_rules(role.template.spec, f"{role.field}spec")
    if not group and (ancestor := managed_ancestor(job, snapshot, settings)):
        return JobPlan(True, f"the Workload of {ancestor} covers it")
    if shape.skipped:
        return JobPlan(False, shape.skipped)
    managed = management(job, snapshot, settings)
    starts_pods = job.kind != "Pod" and not shape.suspended and not job_finished(job)
    if managed.unmanaged_because and starts_pods and (plan := _plan_pods(job, shape, snapshot, settings)):
        return plan
    if job.kind == "Deployment" and not managed.unmanaged_because:
        job = _with_labels_of_pods(job, shape.roles[0], managed.queue)
        managed = replace(managed, queue=job.metadata.labels.get(QUEUE_LABEL, ""))
    caveats = (*managed.caveats, *_warnings(job, shape))
    if managed.unmanaged_because:
        outside = () if shape.suspended or job_finished(job) else _pods_outside(job, shape, snapshot)
        return JobPlan(False, managed.unmanaged_because, outside=outside, caveats=caveats)
    check_job(job, shape, settings)
    if managed.queue:
        check_object_name(managed.queue, f"metadata.labels[{QUEUE_LABEL}]")
    pod_sets = _pod_sets(job, shape, snapshot, settings)
    if reason := managed.never_queued_because or _no_workload_because(job, shape, group):
        return JobPlan(True, reason, caveats=caveats)
    named = (role.template.spec.priority_class_name for role in shape.roles)
    priority = workload_priority(job, shape.priority_class or next(filter(None, named), ""), snapshot, settings)
    if priority.value is None and priority.reference:
        kind, name = priority.reference.kind, priority.reference.name
        if not snapshot.lists(kind):
            message = f"The snapshot lists no {kind}, so jobs that name one get no Workload here. Add them to the dump."
            caveats += (Caveat("missing.job_reference", kind, message),)
        return JobPlan(True, f"its {kind} {name} is not in the snapshot, so Kueue creates no Workload", caveats=caveats)
    limit = re.fullmatch(r"0*([1-9][0-9]{0,9})", job.metadata.labels.get(TIME_LIMIT, ""))
    seconds = int(limit[1]) if limit else None
    spec = WorkloadSpec(
        pod_sets, managed.queue, priority.value, priority.reference, maximum_execution_time_seconds=seconds
    )
    done = tuple(ReclaimablePods(role.name.lower(), role.succeeded) for role in shape.roles if role.succeeded)
    workloads = tuple(
        Workload(metadata=metadata, spec=spec, status=WorkloadStatus(reclaimable_pods=done), source=job.source)
        for metadata in _metadata(job, shape, settings, group)
    )
    return JobPlan(True, workloads=workloads, caveats=caveats)


def _with_labels_of_pods(deployment: KubeObject, role: Role, queue: str) -> KubeObject:
    """Return the Deployment with the labels that Kueue reads: its pods', to which it passes queue and priority."""
    passed = {QUEUE_LABEL: queue, PRIORITY_LABEL: deployment.metadata.labels.get(PRIORITY_LABEL, "")}
    labels = role.template.metadata.labels | {key: value for key, value in passed.items() if value}
    return replace(deployment, metadata=replace(deployment.metadata, labels=labels))


def _plan_pods(job: KubeObject, shape: JobShape, snapshot: Snapshot, settings: Settings) -> JobPlan | None:
    """Return the plan for an unmanaged job whose pods Kueue takes as plain Pods; None if it takes none."""
    copies, plans, free = 1 if shape.copies is None else shape.copies, [], []
    groups: dict[str, list[Pod]] = {}
    for role in shape.roles:
        marks = role.template.metadata
        metadata = ObjectMeta(job.name, job.namespace, labels=marks.labels, annotations=marks.annotations)
        pod = Pod(metadata=metadata, spec=role.template.spec, source=job.source)
        if management(pod, snapshot, settings).unmanaged_because:
            free.append(role)
            continue
        check_count(count := role.count * copies, role.field.rstrip("."), most=MAX_COPIES)
        if group := pod_group_name(pod):
            groups.setdefault(group, []).extend([pod] * count)
        else:
            alone = replace(role, name="main", count=1, indexes=POD_INDEXES, min_count=None, succeeded=0)
            plans.append((_plan(pod, JobShape((alone,)), snapshot, settings), count))
    plans += [(plan_pod_group(pods, snapshot), 1) for pods in groups.values()]
    if not plans:
        return None
    owner = OwnerReference(job.kind, job.name, job.metadata.uid, JOB_KINDS[job.kind].api_version, controller=True)
    workloads = []
    for number, workload in enumerate(planned for plan, count in plans for planned in plan.workloads * count):
        metadata = replace(workload.metadata, owner_references=(owner,))
        if workload.name not in groups:
            annotations = metadata.annotations | {SINGLE_POD: "true"}
            metadata = replace(metadata, name=_workload_name(job, f"-{number}"), annotations=annotations)
        workloads.append(replace(workload, metadata=metadata))
    return JobPlan(
        True,
        "" if workloads else next((plan.reason for plan, _ in plans if plan.reason), "it is scaled to 0"),
        tuple(workloads),
        _pods_outside(job, replace(shape, roles=tuple(free)), snapshot),
        tuple(caveat for plan, _ in plans for caveat in plan.caveats),
        per_pod=True,
    )


def _no_workload_because(job: KubeObject, shape: JobShape, group: Sequence[Pod]) -> str:
    if all(map(job_finished, group or (job,))):
        return "it has finished"
    if shape.copies == 0:
        return "it is scaled to 0"
    if prebuilt := prebuilt_workload(job):
        return f"it uses the prebuilt Workload {prebuilt}"
    return ""


def _pods_outside(job: KubeObject, shape: JobShape, snapshot: Snapshot) -> tuple[PodSet, ...]:
    copies = 1 if shape.copies is None else shape.copies
    for role in shape.roles:
        check_count(role.count * copies, "spec.replicas")
    return tuple(
        PodSet(
            with_exclusive_topology(
                replace(role.template, spec=as_created(role.template.spec, snapshot)), job, role.name
            ),
            role.name.lower(),
            role.count * copies,
            topology_request=TopologyRequest(sub_group_count=copies) if copies > 1 else role.indexes,
        )
        for role in shape.roles
        if role.count * copies
    )


def _pod_sets(job: KubeObject, shape: JobShape, snapshot: Snapshot, settings: Settings) -> tuple[PodSet, ...]:
    check_size(shape.roles, "pod sets", least=1, most=MAX_POD_SETS)
    check_unique((role.name.lower() for role in shape.roles), "pod set names")
    pod_sets = []
    for role in shape.roles:
        created = role.template if role.charged else None
        role = replace(role, template=role.charged or role.template)
        template, request = _before_admission(job, role, snapshot), None
        if settings.gate("TopologyAwareScheduling"):
            field = f"{role.field}metadata.annotations"
            request = topology_request(template.metadata.annotations, role.indexes, role.count, field)
        if JOB_KINDS[job.kind].from_pods:
            # Kueue keeps only the spec. The labels stay here because affinity and spread select by them.
            template = PodTemplate(TemplateMeta(template.metadata.labels), as_created(template.spec, snapshot))
        min_count = role.min_count if settings.gate("PartialAdmission") else None
        pod_sets.append(PodSet(template, role.name.lower(), role.count, min_count, request, created=created))
    if job.kind != "Pod":
        check_groups(pod_sets)
    return tuple(pod_sets)


def _before_admission(job: KubeObject, role: Role, snapshot: Snapshot) -> PodTemplate:
    """Return the role's template without the node selectors and tolerations that Kueue added on admission."""
    template = role.template
    if POD_SET_LABEL not in template.metadata.labels or not (workload := workload_of(job.kind, job.key, snapshot)):
        return template
    for pod_set in workload.spec.pod_sets:
        if pod_set.name == role.name.lower():
            original = pod_set.template.spec
            spec = replace(
                template.spec,
                node_selector=original.node_selector,
                tolerations=original.tolerations,
                scheduling_gates=original.scheduling_gates,
            )
            return PodTemplate(pod_set.template.metadata, spec)
    return template


def _metadata(job: KubeObject, shape: JobShape, settings: Settings, group: Sequence[Pod]) -> list[ObjectMeta]:
    own = job.metadata
    owners = [
        OwnerReference(
            owner.kind, owner.name, owner.metadata.uid, JOB_KINDS[owner.kind].api_version, controller=not group
        )
        for owner in group or (job,)
    ]
    copied = settings.configuration.integrations.label_keys_to_copy
    labels = {key: own.labels[key] for key in copied if key in own.labels}
    annotations = {key: own.annotations[key] for key in _COPIED_ANNOTATIONS if key in own.annotations}
    if group:
        names = [pod_group_name(group[0])]
        annotations["kueue.x-k8s.io/is-group-workload"] = "true"
    elif shape.copies is None:
        names = [_workload_name(job, "")]
    else:
        names = [_workload_name(job, f"-{copy}") for copy in range(shape.copies)]
    shared = ObjectMeta(namespace=own.namespace, labels=labels, annotations=annotations, owner_references=tuple(owners))
    return [replace(shared, name=name) for name in names]


def _workload_name(job: KubeObject, copy: str) -> str:
    """Return a name in Kueue's form. Kueue's suffix hashes the job's uid, which a manifest does not have yet."""
    suffix = hashlib.sha256(f"{job.title}\n{copy}".encode()).hexdigest()[:5]
    return f"{job.kind.lower()}-{job.name[:220]}{copy}-{suffix}"


def _warnings(job: KubeObject, shape: JobShape) -> list[Caveat]:
    """Return caveats for likely mistakes that leave the manifest readable."""
    messages = list(shape.warnings)
    if job.kind != "Pod" and not TOPOLOGY_ANNOTATIONS.isdisjoint(job.metadata.annotations):
        messages.append("has a topology annotation on itself, which Kueue ignores. Move it to the pod template.")
    for role in shape.roles:
        for label in (QUEUE_LABEL, PRIORITY_LABEL):
            if label in role.template.metadata.labels and label not in job.metadata.labels:
                messages.append(f"has {label} on a pod template only, where it is not read here. Put it on the job.")
    return [Caveat("warning.job", job.title, f"{job.title} {message}") for message in dict.fromkeys(messages)]
