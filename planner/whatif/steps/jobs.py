"""Steps that submit jobs, or round the existing ones up to size classes."""

import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from typing import Any

import msgspec

from planner.admission.jobs.management import QUEUE_LABEL
from planner.admission.jobs.pods import GROUP_NAME
from planner.admission.jobs.priority import PRIORITY_LABEL
from planner.errors import InputError, suggest
from planner.kube.core import PriorityClass
from planner.kube.decode import GROUPS, is_namespaced
from planner.kube.jobs.copies import renamed_job
from planner.kube.jobs.kinds import JOB_KINDS
from planner.kube.made_objects import job_of_cron_job
from planner.kube.meta import Manifest
from planner.kube.queues import KUEUE_API, ClusterQueue, LocalQueue, WorkloadPriorityClass
from planner.kube.strict import require
from planner.sizing.catalogue import Catalogue, default_catalogue
from planner.sizing.workload import UNCONSTRAINED, Shape, SizeClass
from planner.sizing.workload_shapes import round_up
from planner.snapshot.caveats import Caveat
from planner.snapshot.snapshot import Snapshot
from planner.text import counted, listed
from planner.topology.levels import levels
from planner.whatif.actions import ApplyObject, RequeueWorkloads
from planner.whatif.export import cleaned, is_dumped, marked_as_partial
from planner.whatif.steps.base import Context, Expansion, Step, find
from planner.whatif.steps.basic import check_workload_ids
from planner.whatif.steps.editing import applying, unused_names
from planner.whatif.steps.manifests import applied, section, title_of

MAX_JOBS = 100_000
PROPOSAL = Caveat(
    "proposal.size_classes", "size classes", "Workload size classes are this planner's own, and no part of Kueue."
)
_COMPANIONS = GROUPS.keys() - {*JOB_KINDS, "CronJob", "Workload"} | {"Service", "Secret", "PersistentVolumeClaim"}
"""Kinds that come with a job and are applied once, however many copies of it there are."""
_GENERATED_LABELS = ("controller-uid", "job-name")
_NO_SHAPE = Shape()
_PLACEMENT = ("topology", "preferred_topology", "node_selector", "tolerations")


class Submit(Shape, Step, frozen=True, kw_only=True):
    KEY = "submit"

    count: int = 1
    name: str = ""
    """The jobs are called this with -1, -2 and so on."""
    queue: str = ""
    """A LocalQueue, with or without its namespace, or a ClusterQueue."""
    namespace: str = ""
    priority: str = ""
    """A WorkloadPriorityClass, a PriorityClass or a number."""
    size_class: str = ""
    catalogue: Catalogue | None = None
    manifest: tuple[dict[str, Any], ...] = ()

    def __post_init__(self) -> None:
        require(1 <= self.count <= MAX_JOBS, "count", f"{self.count} is out of range", f"Submit 1 to {MAX_JOBS}.")
        named = re.fullmatch(r"([a-z0-9][-a-z0-9.]{0,55})?", self.name)
        hint = "Use up to 56 lower-case letters, digits and dashes."
        require(named, "name", f"{self.name!r} cannot name a job", hint)
        require(self.size_class or not self.catalogue, "size_class", "it is missing", "Name one of the catalogue's.")
        self._check_one_shape(list(self._stated))
        if self.manifest:
            require(all(isinstance(one.get("kind"), str) for one in self.manifest), "manifest.kind", "it is missing")
            require(self._jobs, "manifest", "it holds no job", "Use `apply` for other kinds.")
            return
        shape = self.shape
        hint = "Give gpus, cpu, memory or resources, or a size_class or a manifest."
        require(shape.requests or shape.uses_dra, "", "the jobs ask for nothing", hint)

    def check_written(self, written: Mapping[str, Any]) -> None:
        # Only here can a stated `pods: 1` or `gpus: 0` be told from the default.
        if self.manifest or self.size_class:
            keys = [name for name in ("pods", "gpus") if name in written]
            self._check_one_shape(
                [name for name in keys if self.manifest or getattr(self.shape, name) != getattr(self, name)]
            )

    def _check_one_shape(self, stated: list[str]) -> None:
        """Raise an InputError for stated keys that the manifest or the size class gives."""
        if self.manifest:
            extra = [*stated, *(["size_class"] if self.size_class else [])]
            require(not extra, listed(extra), "the manifest gives the shape", "Leave this out, or the manifest.")
        elif self.size_class:
            extra = [name for name in stated if name not in _PLACEMENT]
            require(not extra, listed(extra), "the size class gives this", "Leave this out, or the size class.")

    @property
    def _stated(self) -> dict[str, Any]:
        """The fields of the shape that were given."""
        values = ((name, getattr(self, name)) for name in Shape.__struct_fields__)
        return {name: value for name, value in values if value != getattr(_NO_SHAPE, name)}

    @property
    def shape(self) -> Shape:
        if not self.size_class:
            return Shape(**self._stated)
        size = (self.catalogue or default_catalogue()).named(self.size_class)
        levels = {"topology": "", "preferred_topology": ""} if self.topology or self.preferred_topology else {}
        selector = {"node_selector": size.node_selector | self.node_selector}
        fields: dict[str, Any] = msgspec.structs.asdict(size) | levels | self._stated | selector
        return type(size)(**fields)

    @property
    def _jobs(self) -> list[Manifest]:
        return [manifest for manifest in self.manifest if manifest["kind"] not in _COMPANIONS]

    def describe(self) -> str:
        if self.manifest:
            what = f"{self.count} x {listed(map(title_of, self._jobs))}"
        else:
            what = f"{counted(self.count, 'job')} of {self.size_class or self.shape.summary()}"
        stated = {"priority": self.priority, "topology": self.topology if self.size_class else ""}
        details = "".join(f", {name} {value}" for name, value in stated.items() if value)
        return f"submit {what}" + (f" to {self.queue}" if self.queue else "") + details

    def expand(self, context: Context) -> Expansion:
        label, pod_class, created = _priority(context.snapshot, self.priority)
        if self.manifest:
            require(not pod_class, "priority", "a PriorityClass goes in the manifest", "Name a WorkloadPriorityClass.")
            manifests, caveats = self._copies(context, label)
        else:
            manifests, caveats = self._shaped(context)
        expansion = applying(context, ((manifest, "") for manifest in (*created, *manifests)))
        return replace(expansion, caveats=(*expansion.caveats, *caveats))

    def _shaped(self, context: Context) -> tuple[list[Manifest], tuple[Caveat, ...]]:
        queue, caveats = local_queue(context.snapshot, self.queue, self.namespace)
        prefix = self.name or self.size_class or "job"
        (*templates, job), inferred = job_of(context, self.shape, queue, prefix, self.priority)
        names = islice(unused_names(context, "Job", queue.namespace, f"{prefix}-"), self.count)
        caveats += (PROPOSAL, *inferred) if self.size_class else ()
        return [*templates, *(renamed_job(job, name) for name in names)], caveats

    def _copies(self, context: Context, label: str) -> tuple[list[Manifest], tuple[Caveat, ...]]:
        queue, caveats = local_queue(context.snapshot, self.queue, self.namespace) if self.queue else (None, ())
        manifests = [_one_run(manifest) for manifest in deepcopy(self.manifest)]
        jobs = [manifest for manifest in manifests if manifest["kind"] not in _COMPANIONS]
        copies = [manifest for manifest in manifests if manifest["kind"] in _COMPANIONS]
        if namespace := queue.namespace if queue else self.namespace:
            for manifest in manifests:
                if manifest["kind"] not in GROUPS or is_namespaced(manifest["kind"]):
                    section(manifest, "metadata")["namespace"] = namespace
        for index, job in enumerate(map(_as_new, jobs)):
            metadata = job["metadata"]
            grouped = self.count > 1 and GROUP_NAME in (metadata.get("labels") or ())
            hint = "Submit a Job instead."
            require(not grouped, "count", "copies of a pod group would all join that one group", hint)
            if job["kind"] == "Workload":
                section(job, "spec").update({"queueName": queue.name} if queue else {})
                require(not label, "priority", "a Workload states its own", "Set it in the manifest.")
            elif added := {
                key: value for key, value in ((QUEUE_LABEL, queue and queue.name), (PRIORITY_LABEL, label)) if value
            }:
                section(metadata, "labels").update(added)
            own = str(metadata.get("name") or metadata.pop("generateName", "job")).rstrip("-")[:56]
            prefix = (f"{self.name}-{index + 1}" if len(jobs) > 1 else self.name) if self.name else own
            names = unused_names(context, job["kind"], str(metadata.get("namespace") or "default"), f"{prefix}-")
            copies += [renamed_job(job, name) for name in islice(names, self.count)]
        return copies, caveats


def _one_run(manifest: Manifest) -> Manifest:
    """Return a CronJob's Job, and any other manifest as it is."""
    if manifest["kind"] != "CronJob":
        return manifest
    return job_of_cron_job(manifest, str(section(manifest, "metadata").get("name") or "job"))


def _as_new(job: Manifest) -> Manifest:
    """Return the job without its owners, status and generated fields, ready to be submitted again."""
    section(job, "metadata").pop("ownerReferences", None)
    job = cleaned(marked_as_partial(job) if is_dumped(job) else job)
    if job["kind"] == "Job" and not section(job, "spec").get("manualSelector"):
        job["spec"].pop("selector", None)
        for holder in (job, section(job, "spec", "template")):
            labels = (holder.get("metadata") or {}).get("labels") or {}
            for key in [key for key in labels if key.removeprefix("batch.kubernetes.io/") in _GENERATED_LABELS]:
                del labels[key]
    return job


def job_of(
    context: Context, shape: Shape, queue: LocalQueue, prefix: str, priority: str = ""
) -> tuple[list[Manifest], tuple[Caveat, ...]]:
    """Return the manifests of one job of this shape, the Job last, and what was inferred for it.

    A size class that states no topology asks for `unconstrained` in a queue that would never admit it otherwise.
    """
    snapshot, cluster_queue = context.snapshot, queue.spec.cluster_queue
    label, pod_class, _ = _priority(snapshot, priority)
    place = next(unused_names(context, "Job", queue.namespace, f"{prefix}-")), queue.namespace, queue.name
    template = next(unused_names(context, "ResourceClaimTemplate", queue.namespace, f"{prefix}-gpus-"))
    caveats: tuple[Caveat, ...] = ()
    if isinstance(shape, SizeClass) and not (shape.topology or shape.preferred_topology):
        objects = (applied(manifest).object for manifest in shape.manifests(*place, claim_template=template))
        if context.needs_topology(objects, cluster_queue):
            message = (
                f"{cluster_queue} admits {shape.name} only if it asks for topology, "
                f"so it was submitted as `{UNCONSTRAINED}`."
            )
            caveats = (Caveat("inferred.topology_request", "topology", message),)
            shape = msgspec.structs.replace(shape, topology=UNCONSTRAINED)
    manifests = shape.manifests(
        *place,
        priority_class=label,
        pod_priority_class=pod_class,
        claim_template=template,
        level_label=lambda level: level if "/" in level else levels(snapshot).label(level),
    )
    return manifests, caveats


def local_queue(snapshot: Snapshot, name: str, namespace: str = "") -> tuple[LocalQueue, tuple[Caveat, ...]]:
    """Return the LocalQueue with this name or key, or one that feeds the ClusterQueue with this name."""
    if (by_key := snapshot.all(LocalQueue).get(name)) and namespace in ("", by_key.namespace):
        return by_key, ()
    queues = [queue for _, queue in sorted(snapshot.all(LocalQueue).items()) if namespace in ("", queue.namespace)]
    named = [queue for queue in queues if name in ("", queue.name, queue.key)]
    feeding = [queue for queue in queues if queue.spec.cluster_queue == name]
    if len(named) == 1:
        return named[0], ()
    if feeding:
        message = f"Several LocalQueues feed {name}; the jobs go to {feeding[0].key}. Name one to choose."
        caveat = Caveat("inferred.local_queue", f"ClusterQueue {name}", message)
        return feeding[0], (caveat,) if len(feeding) > 1 else ()
    if named:
        hint = f"Name one of {listed((queue.key for queue in named), 8)}."
        raise InputError("several LocalQueues could be meant", field="queue", mend=hint)
    where = f" in the namespace {namespace}" if namespace else ""
    if name in snapshot.all(ClusterQueue):
        raise InputError(f"no LocalQueue{where} feeds {name}", field="queue", mend="Apply one first.")
    known = {*snapshot.all(LocalQueue), *snapshot.all(ClusterQueue), *(queue.name for queue in queues)}
    raise InputError(f"there is no queue {name!r}{where}", field="queue", mend=suggest(name, known))


def _priority(snapshot: Snapshot, priority: str) -> tuple[str, str, list[Manifest]]:
    """Return the WorkloadPriorityClass name, the PriorityClass name, and any class to create for a number."""
    classes = snapshot.all(WorkloadPriorityClass)
    if not priority or priority in classes:
        return priority, "", []
    if priority in snapshot.all(PriorityClass):
        return "", priority, []
    if not re.fullmatch(r"-?[0-9]{1,10}", priority):
        hint = suggest(priority, [*classes, *snapshot.all(PriorityClass)]) or "Give a number instead."
        raise InputError(f"there is no priority class {priority!r}", field="priority", mend=hint)
    if alike := sorted(name for name, one in classes.items() if one.value == int(priority)):
        return alike[0], "", []
    name = f"priority-{priority.replace('-', 'minus-')}"
    created = {"apiVersion": KUEUE_API, "kind": "WorkloadPriorityClass", "metadata": {"name": name}}
    require(name not in classes, "priority", f"{name} exists with another value", "Name a class instead.")
    return name, "", [{**created, "value": int(priority)}]


class RoundUp(Step, frozen=True, kw_only=True):
    KEY = "round_up"

    catalogue: Catalogue | None = None
    cluster_queues: tuple[str, ...] = ()
    workloads: tuple[str, ...] = ()
    existing: bool = True
    """False to round only the jobs that arrive in a replay."""

    def describe(self) -> str:
        where = f" of {listed(self.cluster_queues)}" if self.cluster_queues else ""
        everything = "the workloads" if self.existing else "the arriving jobs"
        return f"round {listed(self.workloads) or everything}{where} up to size classes"

    def expand(self, context: Context) -> Expansion:
        snapshot = context.snapshot
        for name in self.cluster_queues:
            find(snapshot, ClusterQueue, name, "cluster_queues")
        if not self.existing:
            require(not self.workloads, "workloads", "they exist already", "Leave out `workloads` or `existing`.")
            return Expansion((), ("Only jobs that arrive in a replay are rounded up.",), (PROPOSAL,))
        check_workload_ids(context, self.workloads)
        feeds = {key: queue.spec.cluster_queue for key, queue in snapshot.all(LocalQueue).items()}
        chosen = [
            (id, workload)
            for id, workload in context.unfinished_workloads()
            if (not self.workloads or id in self.workloads)
            and (
                not self.cluster_queues
                or feeds.get(f"{workload.namespace}/{workload.spec.queue_name}") in self.cluster_queues
            )
        ]
        rounding = round_up(snapshot, chosen, self.catalogue or default_catalogue())
        caveats = [PROPOSAL]
        if unheld := rounding.unheld:
            message = f"No size class holds {listed(unheld)}, so {counted(len(unheld), 'workload')} stayed unchanged."
            caveats.append(Caveat("warning.no_size_class", "size classes", message))
        requeue = [RequeueWorkloads(workloads=frozenset(rounding.changed))] if rounding.changed else []
        note = (
            f"Rounding pads {counted(len(rounding.changed), 'workload')} by {rounding.summary()} in all. "
            "Their owners would have to submit them again with the new sizes."
        )
        return Expansion((*map(ApplyObject, rounding.changed.values()), *requeue), (note,), tuple(caveats))
