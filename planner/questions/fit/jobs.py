"""The jobs that headroom is measured with, their LocalQueues, and the result of submitting one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec.structs import replace

from planner.admission.events import Event
from planner.admission.explain import Refusal
from planner.admission.info import WorkloadInfo
from planner.admission.jobs.management import QUEUE_LABEL
from planner.admission.jobs.plan import JobPlan, plan_job, plan_pod_group
from planner.admission.jobs.pods import GROUP_NAME, pod_group_name
from planner.errors import InputError, suggest
from planner.kube.dra import ResourceClaimTemplate
from planner.kube.jobs.copies import as_copy, selects_pods
from planner.kube.jobs.exclusive_topology import with_exclusive_topology
from planner.kube.jobs.kinds import JOB_KINDS, is_job_kind
from planner.kube.made_objects import job_of_cron_job
from planner.kube.meta import KubeObject, Manifest, OwnerReference
from planner.kube.pods import Pod
from planner.kube.queues import KUEUE_API, ClusterQueue, LocalQueue
from planner.kube.selectors import NAME_LABEL
from planner.kube.storage import StatefulSetVolumes
from planner.kube.workloads import Workload, WorkloadStatus
from planner.sizing.catalogue import Catalogue
from planner.sizing.workload import UNCONSTRAINED
from planner.snapshot.causes import POD_RULE_CAUSES, REFUSAL_CAUSES, VOLUME_CAUSES, Blocker, Cause
from planner.snapshot.caveats import Caveat
from planner.topology.levels import levels
from planner.whatif.actions import ApplyObject
from planner.whatif.steps.editing import applying
from planner.whatif.steps.jobs import PROPOSAL, Submit
from planner.whatif.steps.manifests import checked_object, title_of
from planner.whatif.verdicts import Verdicts
from planner.whatif.volumes import stateful_set_volumes, with_new_claims
from planner.whatif.world import World

_CLAIM_KINDS = ("ResourceClaimTemplate", "ResourceClaim", "PersistentVolumeClaim")
_ASSUMED_QUEUE = "assumed-for-headroom"


@dataclass(frozen=True)
class Probe:
    """One kind of job, not yet given a queue."""

    name: str
    step: dict[str, Any]
    """The fields of the `submit` step that submits one."""
    namespace: str = ""
    local_queue: str = ""
    """Where its manifest sends it."""
    file: str = ""

    @property
    def topology(self) -> str:
        """The level that a size class requires or prefers."""
        if "catalogue" not in self.step:
            return ""
        size = self.step["catalogue"].named(self.name)
        return str(self.step["topology"] or size.topology or size.preferred_topology)


@dataclass(frozen=True)
class Probes:
    jobs: tuple[Probe, ...]
    setting: tuple[tuple[Manifest, str], ...] = ()
    """What came with the manifests, such as a priority class, and is applied once beforehand."""


def class_probes(catalogue: Catalogue, names: Sequence[str] = (), topology: str = "") -> Probes:
    """Return a Probe for each size class. `topology` replaces the classes' own."""
    chosen = [catalogue.named(name).name for name in dict.fromkeys(names)] or catalogue.names
    step = {"catalogue": catalogue, "topology": topology}
    return Probes(tuple(Probe(name, {"size_class": name, **step}) for name in chosen))


def manifest_probes(manifests: Sequence[tuple[Manifest, str]]) -> Probes:
    """Return a Probe for each job or group of Pods. Each manifest comes with the file that it was read from."""
    jobs: dict[str, list[tuple[Manifest, str]]] = {}
    claims, setting = [], []
    for manifest, file in manifests:
        metadata = manifest["metadata"] if isinstance(manifest.get("metadata"), dict) else {}
        name = str(metadata.get("name") or metadata.get("generateName") or "job").rstrip("-")
        # Checked as written, so that an error names the user's object and not a copy of it.
        item = checked_object({**manifest, "metadata": {**metadata, "name": name}}, file)
        if item is not None and item.kind == "CronJob":
            manifest = job_of_cron_job(manifest, name)
            item = checked_object(manifest, file)
        if item is not None and (is_job_kind(item.kind) or isinstance(item, Workload)):
            group = item.metadata.labels.get(GROUP_NAME) if isinstance(item, Pod) else None
            name = group or (f"{item.kind} {item.key}" if name in jobs else name)
            if name in jobs and not group:
                raise InputError("it is given twice", file=file, object=item.title, mend="Keep one.")
            jobs.setdefault(name, []).append((manifest, file))
        elif manifest["kind"] in _CLAIM_KINDS:
            claims.append(manifest)
        else:
            setting.append((manifest, file))
    if not jobs:
        held = f", only {title_of(manifests[0][0])}" if manifests else ""
        hint = "Give a Job, JobSet, RayJob, Pod, Workload or the like."
        file = manifests[0][1] if manifests else ""
        raise InputError(f"the manifest holds no job of a kind that is modelled{held}", file=file, mend=hint)
    return Probes(tuple(_manifest_probe(name, parts, claims) for name, parts in jobs.items()), tuple(setting))


def _manifest_probe(name: str, parts: list[tuple[Manifest, str]], claims: list[Manifest]) -> Probe:
    job, file = parts[0]
    metadata = job.get("metadata") or {}
    queue = (metadata.get("labels") or {}).get(QUEUE_LABEL) or (job.get("spec") or {}).get("queueName") or ""
    step = {"manifest": (*claims, *(manifest for manifest, _ in parts))}
    return Probe(name, step, str(metadata.get("namespace") or "default"), str(queue), file)


class TargetQueue(NamedTuple):
    cluster_queue: str
    local_queues: tuple[LocalQueue, ...]
    """Those that could be used, the ones that Kueue takes work from first."""

    def local_queue_for(self, probe: Probe) -> LocalQueue | None:
        """Return the job's own LocalQueue, else one in its namespace, else the first."""
        own = [queue for queue in self.local_queues if queue.namespace == probe.namespace]
        named = [queue for queue in own if queue.name == probe.local_queue]
        return next(iter((*named, *own, *self.local_queues)), None)


def prepare(world: World, probes: Probes, queues: Sequence[str]) -> tuple[list[TargetQueue], list[Caveat]]:
    """Apply what the jobs need, and return the queues to try, with caveats. Call it inside a trial."""
    caveats = [PROPOSAL] if any("size_class" in probe.step for probe in probes.jobs) else []
    if probes.setting:
        expansion = applying(world, probes.setting)
        world.step(expansion.actions)
        caveats += expansion.caveats
    snapshot = world.snapshot
    if not snapshot.all(ClusterQueue):
        caveats.append(
            Caveat("missing.objects", "ClusterQueue", "The snapshot has no ClusterQueue, so nothing is admitted.")
        )
    elif not snapshot.all(LocalQueue):
        assumed = [(_assumed_queue(world, queue), "") for _, queue in sorted(snapshot.all(ClusterQueue).items())]
        world.step(applying(world, assumed).actions)
        message = "The snapshot has no LocalQueue, so one is assumed for each ClusterQueue, with nothing waiting in it."
        caveats.append(Caveat("inferred.local_queue", "LocalQueue", message))
    return _targets(world, queues), caveats


def _assumed_queue(world: World, queue: ClusterQueue) -> Manifest:
    selector = queue.spec.namespace_selector
    named = [selector.match_labels.get(NAME_LABEL, "")] if selector else []
    named += [name for rule in (selector.match_expressions if selector else ()) for name in rule.values]
    candidates = [*sorted(world.snapshot.of_kind("Namespace")), *filter(None, named)]
    candidates.sort(key=lambda name: name.startswith(("kube-", "kueue-")))
    namespace = next(
        (name for name in ("default", *candidates) if world.kueue.cache.selects(selector, name)), "default"
    )
    metadata = {"name": f"{_ASSUMED_QUEUE}.{queue.name}"[:63].rstrip("-."), "namespace": namespace}
    return {"apiVersion": KUEUE_API, "kind": "LocalQueue", "metadata": metadata, "spec": {"clusterQueue": queue.name}}


def _targets(world: World, names: Sequence[str]) -> list[TargetQueue]:
    cluster_queues, local_queues = world.snapshot.all(ClusterQueue), world.snapshot.all(LocalQueue)
    feeding: dict[str, list[LocalQueue]] = {name: [] for name in sorted(cluster_queues)}
    for _, queue in sorted(local_queues.items()):
        feeding.get(queue.spec.cluster_queue, []).append(queue)
    found: dict[object, TargetQueue] = {}
    for name in names or feeding:
        if name in feeding:
            selector = cluster_queues[name].spec.namespace_selector
            selected = [queue for queue in feeding[name] if world.kueue.cache.selects(selector, queue.namespace)]
            usable = [queue for queue in selected if queue.spec.stop_policy == "None"]
            found[name] = TargetQueue(name, tuple(usable or selected or feeding[name]))
            continue
        named = [queue for key, queue in sorted(local_queues.items()) if name in (key, queue.name)]
        if not named:
            hint = suggest(name, [*cluster_queues, *local_queues])
            raise InputError(f"there is no queue {name!r}", field="queues", mend=hint)
        found |= {(queue.key,): TargetQueue(queue.spec.cluster_queue, (queue,)) for queue in named}
    return list(found.values())


def missing_level(world: World, probe: Probe) -> str:
    """Return why the cluster lacks the size class's topology level, or "". Other classes are still answered."""
    level = probe.topology
    if level not in ("", UNCONSTRAINED, probe.step.get("topology")) and "/" not in level:
        try:
            levels(world.snapshot).label(level)
        except InputError as error:
            return str(error)
    return ""


def plan_for(world: World, probe: Probe, queue: LocalQueue, priority: str) -> JobPlan:
    """Return the Workloads that Kueue would make of the job. It applies claim templates: call it inside a trial."""
    try:
        expansion = Submit(queue=queue.key, priority=priority, **probe.step).expand(world)
        objects = [action.object for action in expansion.actions if isinstance(action, ApplyObject)]
        jobs = [item for item in objects if is_job_kind(item.kind) or isinstance(item, Workload)]
        world.execute(ApplyObject(item) for item in objects if not any(item is job for job in jobs))
        world.execute(map(ApplyObject, _runtimes_from_home(world, probe, jobs)))
        plan = _plan(world, jobs)
    except InputError as error:
        raise (error if error.field == "priority" else error.within(file=probe.file, object=probe.name)) from None
    world.execute(map(ApplyObject, _templates_from_home(world, probe, plan.workloads)))
    return plan


def _plan(world: World, jobs: list[KubeObject]) -> JobPlan:
    first = jobs[0]
    if isinstance(first, Workload):
        return JobPlan(True, workloads=(first,))
    if isinstance(first, Pod) and pod_group_name(first):
        return plan_pod_group([job for job in jobs if isinstance(job, Pod)], world.snapshot)
    plan = plan_job(first, world.snapshot)
    if templates := stateful_set_volumes(first):
        return replace(plan, workloads=tuple(_with_new_claims(workload, templates) for workload in plan.workloads))
    return replace(plan, workloads=tuple(_exclusive(workload, first) for workload in plan.workloads))


def _exclusive(workload: Workload, job: KubeObject) -> Workload:
    """Return the Workload with the affinity that the job's annotations add, as its copies have no job to ask."""
    pod_sets = (
        replace(pod_set, template=with_exclusive_topology(pod_set.template, job, pod_set.name))
        for pod_set in workload.spec.pod_sets
    )
    return replace(workload, spec=replace(workload.spec, pod_sets=tuple(pod_sets)))


def _with_new_claims(workload: Workload, templates: StatefulSetVolumes) -> Workload:
    """Return a StatefulSet's Workload with an ephemeral volume for each claim template, as each copy needs its own."""
    (pod_set,) = workload.spec.pod_sets
    spec = with_new_claims(pod_set.template.spec, templates)
    pod_set = replace(pod_set, template=replace(pod_set.template, spec=spec))
    return replace(workload, spec=replace(workload.spec, pod_sets=(pod_set,)))


def _runtimes_from_home(world: World, probe: Probe, jobs: list[KubeObject]) -> list[KubeObject]:
    """Return a copy of the TrainingRuntime that a job names, for the other namespace in which it is tried."""
    job = jobs[0]
    kind, key = (JOB_KINDS[job.kind].runtime_of(job) if is_job_kind(job.kind) else None) or ("", "")
    runtime = world.snapshot.of_kind(kind).get(f"{probe.namespace}/{key.partition('/')[2]}")
    if runtime is None or runtime.key == key:
        return []
    return [replace(runtime, metadata=replace(runtime.metadata, namespace=job.namespace, uid=""))]


def _templates_from_home(world: World, probe: Probe, workloads: Iterable[Workload]) -> list[ResourceClaimTemplate]:
    """Return copies of a job's claim templates for the other namespace that it is tried in."""
    known, copies = world.snapshot.all(ResourceClaimTemplate), {}
    given = {
        manifest["metadata"].get("name")
        for manifest in probe.step.get("manifest", ())
        if manifest["kind"] in _CLAIM_KINDS
    }
    for workload in workloads:
        for pod_set in workload.spec.pod_sets if workload.namespace != probe.namespace else ():
            for name in {claim.resource_claim_template_name for claim in pod_set.template.spec.resource_claims} - given:
                if template := known.get(f"{probe.namespace}/{name}"):
                    metadata = replace(template.metadata, namespace=workload.namespace, uid="")
                    copies[name] = replace(template, metadata=metadata)
    return [copies[name] for name in sorted(copies)]


def submit(world: World, workloads: Sequence[Workload], number: int, *, pods: bool = True) -> list[WorkloadInfo]:
    """Submit one more copy of a job, a second after the last, settle the world, and return its Workloads."""
    world.set_time(world.now + 1)
    copies = [world.jobs.submit(_copy(world, workload, number, pods)) for workload in workloads]
    world.settle()
    return copies


_NO_STATUS = WorkloadStatus()


def _copy(world: World, workload: Workload, number: int, pods: bool) -> Workload:
    # No real object has a name with this in it.
    name = f"{workload.name}#{number}"
    owners = (OwnerReference("Job", name, controller=True),) if pods else ()
    if pods and workload.owner and (world.pods.counts.has_terms or selects_pods(workload)):
        owner, spec = as_copy(workload, f"{workload.owner.name}#{number}")
        owners, workload = (owner,), replace(workload, spec=spec)
    metadata = replace(workload.metadata, name=name, owner_references=owners, uid="", creation_timestamp=None)
    return replace(workload, metadata=metadata, status=_NO_STATUS)


def has_full_quota(info: WorkloadInfo) -> bool:
    if info.holding is None or info.eviction is not None:
        return False
    return all(
        held.count >= asked.count for held, asked in zip(info.holding.pod_sets, info.demand.pod_sets, strict=True)
    )


def why_no_quota(world: World, info: WorkloadInfo) -> Blocker:
    if info.holding is not None:
        held, asked = (sum(pod_set.count for pod_set in side.pod_sets) for side in (info.holding, info.demand))
        return Blocker("partial_admission", f"Kueue admits the next one with only {held} of its {asked} pods")
    if (refused := info.demand.device_refusal) and refused.unlisted_kind:
        return Blocker("unknown", f"the snapshot lacks {refused.unlisted_kind} objects: {refused.message}")
    refusal = Verdicts(world).refusal(info)
    if not refusal.blockers:
        return Blocker("flavor_topology", "no flavor can be assigned to it")
    # A quota of 0 is how a resource group says that a flavor is not meant for a resource: it is no near miss.
    refusal = Refusal(tuple(sorted(refusal.blockers, key=lambda blocker: blocker.maximum == 0)), refusal.never)
    first = refusal.blockers[0]
    return Blocker(first.cause, refusal.message, flavor=first.flavor, resource=first.resource)


def why_not_running(world: World, info: WorkloadInfo) -> Blocker | None:
    """Return why a workload that holds quota does not run, or None if it does."""
    verdicts = Verdicts(world)
    if not info.admitted:
        return Blocker("admission_check" if info.checks else "unknown", verdicts.reason(info))
    placement = verdicts.placement(info)
    if placement.status in ("placed", "no_pods"):
        return None
    if placement.blocker is None:
        return Blocker("unknown", placement.reason or "its pods are starting")
    groups: dict[str, Cause] = {"no_node": "nodes", **dict.fromkeys(REFUSAL_CAUSES, "pod_refused")}
    groups |= dict.fromkeys((*POD_RULE_CAUSES, *VOLUME_CAUSES), "nodes")
    cause, flavors = groups.get(placement.cause, "devices"), ", ".join(flavors_of(info))
    return placement.blocker._replace(cause=cause, detail=placement.reason, flavor=flavors)


def flavors_of(info: WorkloadInfo) -> list[str]:
    return sorted({flavor for flavor, _ in info.holding.usage}) if info.holding else []


def borrows(world: World, info: WorkloadInfo) -> bool:
    """Return whether its queue is now above its nominal quota in something that the workload holds."""
    assert info.holding is not None
    queue = world.queues[info.holding.cluster_queue]
    return any(amount and queue.borrows(pair) for pair, amount in info.holding.usage.items())


class Since:
    """What has happened in the world since this was made."""

    def __init__(self, world: World) -> None:
        self._world, self._events, self._pods = world, len(world.kueue.events), len(world.pods.touched)

    @property
    def events(self) -> list[Event]:
        return self._world.kueue.events[self._events :]

    @property
    def victims(self) -> set[str]:
        """The workloads that Kueue or kube-scheduler preempted, and the pods outside Kueue that the latter did."""
        pods = self._world.pods
        gone = (
            pod for pod in pods.touched[self._pods :] if pod.workload is None and pods.by_key.get(pod.key) is not pod
        )
        hit = (event.info.key for event in self.events if event.kind in ("evicted", "pods_preempted"))
        return {*hit, *(f"Pod {pod.key}" for pod in gone)}
