"""Scaling and rolling out the kinds that run until they are deleted: Deployments, StatefulSets, LeaderWorkerSets."""

from __future__ import annotations

import re
from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from planner.admission.info import WorkloadInfo
from planner.admission.jobs.plan import JobPlan, plan_job
from planner.admission.queueing import ON_HOLD, is_scaled_to_zero
from planner.kube.jobs.kinds import JOB_KINDS
from planner.kube.jobs.rollout import RolloutLimits, deployment_spec, revision, rollout_limits, same_revision
from planner.kube.meta import Condition, KubeObject, object_key
from planner.kube.workloads import Workload
from planner.snapshot.caveats import Caveat
from planner.whatif.jobs.workloads import JobWorkloads

OLD_REVISION = "planner/old-revision"
"""Marks the Workload of a pod that a rollout is to replace. It holds the revision of the pod's template."""
_GROUP_INDEX = re.compile(r"-(\d+)-[0-9a-f]{5}(?:-n)*$")


class Rollout(Struct, frozen=True):
    replicas: int
    limits: RolloutLimits | None
    """None for the Recreate strategy."""
    workload: Workload
    """That of a new pod."""


class Serving:
    def __init__(self, jobs: JobWorkloads) -> None:
        self.jobs, self.kueue, self.owners, self.journal = jobs, jobs.kueue, jobs.owners, jobs.journal
        self._rollouts: dict[str, Rollout] = {}
        """The unfinished ones, by the Deployment's key."""

    def update(self, old: KubeObject | None, new: KubeObject, plan: JobPlan) -> bool:
        """Apply an edit to the Workloads that the object has, and return whether that is all there is to do."""
        existing = self.owners.workloads_of(new.kind, new.key)
        if not (existing and plan.managed):
            return False
        if new.kind == "Deployment" and plan.workloads:
            self._update_deployment(old, new, plan)
        elif new.kind == "StatefulSet" and len(existing) == 1 and not plan.per_pod:
            self._update_stateful_set(new, existing[0], plan)
        elif new.kind == "LeaderWorkerSet" and plan.workloads and not plan.per_pod:
            self._update_groups(new, existing, plan)
        else:
            return False
        return True

    def resume_rollouts(self) -> None:
        """Take up the rollouts that were under way when the snapshot was taken."""
        snapshot = self.kueue.cache.snapshot
        for key, deployment in snapshot.of_kind("Deployment").items():
            existing = self.owners.workloads_of("Deployment", key)
            hashes = {info: self._template_hash(info) for info in sorted(existing, key=lambda info: info.queue_time)}
            *_, newest = [value for value in hashes.values() if value] or [""]
            for info in existing:
                if hashes[info] not in ("", newest) and not _is_old(info):
                    self._mark(info, hashes[info])
            if any(map(_is_old, existing)) and (plan := plan_job(deployment, snapshot)).workloads:
                self._begin(deployment, plan)

    def roll(self) -> bool:
        """Take each rollout one step further, and return whether any pod was created or deleted."""
        before = len(self.kueue.events)
        for key, rollout in sorted(self._rollouts.items()):
            self._step(key, rollout)
        return len(self.kueue.events) > before

    def _update_deployment(self, old: KubeObject | None, new: KubeObject, plan: JobPlan) -> None:
        existing, current = self.owners.workloads_of(new.kind, new.key), revision(new)
        previous = revision(old) if old else current
        if old is None and not any(self._same_requests(info, plan.workloads[0]) for info in existing):
            previous = "unknown"
        if previous != current and same_revision(previous, current):
            message = (
                f"Images and commands are not read from a dump, so those of {new.title} are taken to be unchanged. "
                "New ones would start a rollout, which needs quota for its surge pods."
            )
            self.journal.append(self.jobs.caveats, Caveat("warning.job", new.title, message))
        paused = deployment_spec(new).paused
        # The controller scales the pods that it has before it looks at their template.
        if not same_revision(previous, current) or paused:
            if len({info.workload.metadata.annotations.get(OLD_REVISION) for info in existing}) == 1:
                self._scale(existing, len(plan.workloads), _another(existing[0].workload, plan.workloads[0]))
            for info in self.owners.workloads_of(new.kind, new.key):
                mark = info.workload.metadata.annotations.get(OLD_REVISION, previous)
                self._mark(info, "" if same_revision(mark, current) else mark)
        self.journal.pop(self._rollouts, new.key)
        if rollout := self._begin(new, plan):
            self._step(new.key, rollout)

    def _begin(self, deployment: KubeObject, plan: JobPlan) -> Rollout | None:
        spec = deployment_spec(deployment)
        if spec.paused:
            return None
        limits = None if spec.strategy.type == "Recreate" else rollout_limits(spec)
        self.journal.put(self._rollouts, deployment.key, Rollout(len(plan.workloads), limits, plan.workloads[0]))
        return self._rollouts[deployment.key]

    def _step(self, key: str, rollout: Rollout) -> None:
        """Do what one pass of Kubernetes' Deployment controller does."""
        existing = self.owners.workloads_of("Deployment", key)
        old, new = [info for info in existing if _is_old(info)], [info for info in existing if not _is_old(info)]
        if not old or rollout.limits is None:
            self.journal.pop(self._rollouts, key)
            self._scale(old, 0, rollout.workload)
            if existing:
                self._scale(new, rollout.replicas, rollout.workload)
            return
        wanted = min(max(rollout.replicas + rollout.limits.surge - len(old), len(new)), rollout.replicas)
        if wanted != len(new):
            self._scale(new, wanted, rollout.workload)
            return
        spare = len(old) + sum(map(self._is_available, new)) - (rollout.replicas - rollout.limits.unavailable)
        if spare > 0:
            self._scale(old, max(len(old) - spare, 0), rollout.workload)
            if not new and spare >= len(old):
                self.journal.pop(self._rollouts, key)
                self._scale([], rollout.replicas, rollout.workload)

    def _scale(self, pods: list[WorkloadInfo], wanted: int, workload: Workload) -> None:
        """Add pods, or delete them in a ReplicaSet's order: those with no node, on crowded nodes, then the newest."""
        nodes = {info: next((pod.node for pod in self.jobs.pods.of(info)), "") for info in pods}
        crowd = Counter(nodes.values())

        def order(info: WorkloadInfo) -> tuple[object, ...]:
            return not self._is_available(info), not info.admitted, crowd[nodes[info]], info.queue_time, info.uid

        for info in sorted(pods, key=order)[wanted:]:
            self.jobs.discard(info)
        stem = _GROUP_INDEX.sub("", workload.name)
        suffix, number = workload.name[-5:], 0
        for _ in range(wanted - len(pods)):
            # A name that the snapshot has would make the new pod pass for the old one.
            while self._is_taken(object_key(workload.namespace, name := f"{stem}-{number}-{suffix}")):
                number += 1
            self.jobs.submit(replace(workload, metadata=replace(workload.metadata, name=name)))

    def _is_taken(self, key: str) -> bool:
        return key in self.kueue.workloads or ("Workload", key) in self.owners.changed

    def _is_available(self, info: WorkloadInfo) -> bool:
        return info.admitted and all(pod.node for pod in self.jobs.pods.of(info))

    def _template_hash(self, info: WorkloadInfo) -> str:
        owner = info.workload.owner
        pod = self.owners.get("Pod", object_key(info.namespace, owner.name)) if owner else None
        return pod.metadata.labels.get("pod-template-hash", "") if pod else ""

    def _mark(self, info: WorkloadInfo, old_revision: str) -> None:
        metadata = info.workload.metadata
        annotations = {key: value for key, value in metadata.annotations.items() if key != OLD_REVISION}
        annotations |= {OLD_REVISION: old_revision} if old_revision else {}
        if annotations != metadata.annotations:
            self.kueue.annotate(info, annotations)

    def _update_stateful_set(self, item: KubeObject, info: WorkloadInfo, plan: JobPlan) -> None:
        """Put its Workload on hold at 0 replicas, and queue it again above. The Workload never changes its size."""
        replicas, count = JOB_KINDS[item.kind].shape(item).roles[0].count, info.workload.spec.pod_sets[0].count
        if not replicas and info.holding is not None:
            self.jobs.runner.stop(info)
            self.kueue.set_condition(info, Condition("QuotaReserved", "False", ON_HOLD))
            self.kueue.release(info)
        elif replicas > count and is_scaled_to_zero(info.workload):
            self.jobs.end(info, "finished")
            reason = f"its Workload is for {count} pods and ends as out of sync. Delete it and create it again"
            self.jobs.wait(item, reason)
        elif replicas:
            self._edit_in_place(item, info, plan)
            if is_scaled_to_zero(info.workload):
                self.kueue.set_condition(info, Condition("QuotaReserved", "False", "PendingEvaluation"))

    def _update_groups(self, item: KubeObject, existing: list[WorkloadInfo], plan: JobPlan) -> None:
        """Keep a Workload for each group of a LeaderWorkerSet. Scaling down removes the last groups."""
        missing = dict(enumerate(plan.workloads))
        for position, info in enumerate(existing):
            index = _GROUP_INDEX.search(info.workload.name)
            if missing.pop(int(index[1]) if index else position, None):
                self._edit_in_place(item, info, plan)
            else:
                self.jobs.discard(info)
        for workload in missing.values():
            self.jobs.submit(workload)

    def _edit_in_place(self, item: KubeObject, info: WorkloadInfo, plan: JobPlan) -> None:
        for planned in plan.workloads[:1]:
            if not self._same_requests(info, planned):
                message = f"Kueue keeps the Workloads of {item.title} as they are, so its quota stays the same."
                self.journal.append(self.jobs.caveats, Caveat("warning.job", item.title, message))
            self.jobs.edit(info, planned)

    def _same_requests(self, info: WorkloadInfo, planned: Workload) -> bool:
        asked = self.kueue.demand_of(planned).pod_sets
        return [(part.count, part.raw) for part in asked] == [(part.count, part.raw) for part in info.demand.pod_sets]


def _is_old(info: WorkloadInfo) -> bool:
    return OLD_REVISION in info.workload.metadata.annotations


def _another(existing: Workload, planned: Workload) -> Workload:
    """Return the Workload of one more pod like an existing one."""
    annotations = planned.metadata.annotations | existing.metadata.annotations
    return replace(planned, metadata=replace(planned.metadata, annotations=annotations), spec=existing.spec)
