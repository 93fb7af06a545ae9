"""The one engine: a cluster that can be changed, settled, read and put back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from planner.admission import watch
from planner.admission.explain import Explainer
from planner.admission.info import Eviction, WorkloadInfo
from planner.admission.jobs.auto_tolerations import adds_tolerations
from planner.admission.jobs.plan import plan_job
from planner.admission.kueue import Kueue
from planner.admission.queues import Forest, QueueNode
from planner.admission.rules import Rules
from planner.admission.tas.closed_flavors import closed_flavors
from planner.admission.tas.node_health import prompts_health_check
from planner.kube.core import Job, Node
from planner.kube.dra import ResourceClaim
from planner.kube.jobs.kinds import is_job_kind, job_finished
from planner.kube.meta import KubeObject
from planner.kube.queues import ClusterQueue
from planner.kube.selectors import HOSTNAME
from planner.kube.storage import STORAGE_KINDS
from planner.kube.workloads import Workload
from planner.sizing.catalogue import Catalogue
from planner.snapshot.caveats import Caveat
from planner.snapshot.collector import collector_paused
from planner.snapshot.design import is_design
from planner.snapshot.devices.index import device_index
from planner.snapshot.journal import Journal
from planner.snapshot.releases import Rule
from planner.snapshot.settings import kueue_settings
from planner.snapshot.snapshot import Snapshot
from planner.topology.fleet import fleet
from planner.topology.resources import is_gpu_resource
from planner.whatif.actions import (
    Action,
    ApplyObject,
    DeleteObject,
    EvictForTaints,
    EvictPods,
    FinishObject,
    RequeueWorkloads,
    SetPacking,
    SetVersion,
    WakeQueues,
)
from planner.whatif.budgets import Budgets
from planner.whatif.jobs.controllers import CONTROLLED_KINDS, after_apply, after_delete
from planner.whatif.jobs.lifecycle import Jobs
from planner.whatif.jobs.workloads import WithoutWorkload
from planner.whatif.missing_pods import add_refused_pods
from planner.whatif.owners import KEPT_BESIDE, Name, Owners
from planner.whatif.pod_records import PodRecord
from planner.whatif.pods import Pods, evicted_from_devices, evicts
from planner.whatif.recorded import latest_time, read_pods
from planner.whatif.runner import Runner
from planner.whatif.updates import applied, check_update, user_of, why_recreated
from planner.whatif.upgrading import following_image, time_out_stuck, with_version

_NOT_DRAINED = ("DaemonSet", "Node")


def _is_owned_by(pod: PodRecord, kinds: tuple[str, ...]) -> bool:
    return pod.owner is not None and pod.owner.kind in kinds


class World:
    """Starts as the snapshot was read. Change it only inside `trial()`, unless it is yours alone."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.loaded = snapshot
        self.journal = Journal()
        self.caveats: list[Caveat] = []
        self.roundings: tuple[tuple[Catalogue, tuple[str, ...]], ...] = ()
        """The size classes for jobs that arrive in a replay, each with its ClusterQueues, or none for all."""
        self.is_design = is_design(snapshot)
        self.pods_known = self.is_design or snapshot.lists("Pod")
        self.budgets_known = self.is_design or snapshot.lists("PodDisruptionBudget")
        with collector_paused():
            self.kueue = Kueue(snapshot, self.journal, latest_time(snapshot))
            self.owners = Owners(self.kueue)
            self.pods = Pods(self.kueue)
            self.runner = Runner(self.pods, self.owners)
            self.jobs = Jobs(self.runner, self.caveats)
            self.kueue.scheduler.all_pods_ready = self._all_pods_ready
            self._events_seen = 0
            self._to_start: dict[str, WorkloadInfo] = {}
            self._hosts_to_check: dict[str, Node | None] = {}
            self._draining: list[PodRecord] = []
            self._terminating: dict[Name, None] = {}
            self._read(snapshot)

    @property
    def snapshot(self) -> Snapshot:
        """Nodes, queues and configuration as they are now. Its Jobs, Workloads and Pods are as loaded."""
        return self.kueue.cache.snapshot

    @property
    def forest(self) -> Forest:
        """The ClusterQueues and cohorts, as trees of quota."""
        return self.kueue.cache.forest

    @property
    def queues(self) -> Mapping[str, QueueNode]:
        return self.forest.queues

    @property
    def rules(self) -> Rules:
        return self.kueue.cache.rules

    def queue_of(self, info: WorkloadInfo) -> QueueNode | None:
        """Return the workload's ClusterQueue; None if it reaches none."""
        return self.queues.get(self.kueue.cluster_queue_of(info))

    @property
    def now(self) -> float:
        return self.kueue.now

    def trial(self) -> AbstractContextManager[None]:
        return self.journal.trial()

    def has(self, kind: str, key: str) -> bool:
        if kind == "Workload" and self.owners.find(key):
            return True
        return bool(
            self.owners.get(kind, key)
            or (kind == "Pod" and key in self.pods.by_key)
            or (kind, key) in self.owners.finished
            or self.owners.workloads_of(kind, key)
        )

    def unfinished_workloads(self) -> Iterator[tuple[str, Workload]]:
        return ((self.owners.id_of(info), info.workload) for _, info in sorted(self.kueue.workloads.items()))

    def gpu_pods_on(self, nodes: frozenset[str]) -> Iterator[tuple[str, str | None, str]]:
        for pod in self._pods_on(nodes, only_gpu_pods=True):
            yield pod.key, self.owners.id_of(pod.workload) if pod.workload else None, pod.node

    def unmanaged_pods_on(self, nodes: frozenset[str]) -> list[str]:
        def has_controller(pod: PodRecord) -> bool:
            written = pod.recorded or self.owners.get("Pod", pod.key)
            return bool(written.owner and written.owner.controller if written else pod.owner)

        return [pod.key for pod in self._pods_on(nodes, only_gpu_pods=False) if not has_controller(pod)]

    def why_drain_waits(self, nodes: frozenset[str], cordons: Iterable[Action]) -> str:
        budgets = Budgets(self.pods)
        if not any(map(budgets.of, self._pods_on(nodes, only_gpu_pods=False))):
            return ""
        with self.trial():
            self.step([*cordons, EvictPods(nodes, within_budgets=True)])
            left = (pod for pod in self._pods_on(nodes, only_gpu_pods=False) if not _is_owned_by(pod, _NOT_DRAINED))
            return Budgets(self.pods).why_kept(list(left))

    def needs_topology(self, objects: Iterable[KubeObject], cluster_queue: str) -> bool:
        queue = self.queues.get(cluster_queue)
        if queue is None or queue.topology_only or not queue.topology_levels:
            return False
        *templates, job = objects
        with self.trial():
            self.execute(map(ApplyObject, templates))
            workloads = plan_job(job, self.snapshot).workloads
            if not closed_flavors(self.kueue, workloads, cluster_queue):
                return False
            return any(
                Explainer(self.kueue, self.owners.id_of).never(self.jobs.submit(workload)) for workload in workloads
            )

    def set_time(self, now: float) -> None:
        self.journal.set(self.kueue, "now", now)

    def step(self, actions: Iterable[Action]) -> None:
        """Run one step of a scenario: advance the clock a second, execute the actions, and settle."""
        self.set_time(self.now + 1)
        self.execute(actions)
        self.settle()

    def execute(self, actions: Iterable[Action]) -> None:
        """Execute the actions. Consecutive object changes are batched, so that the quota trees are rebuilt once."""
        batch: dict[Name, KubeObject | None] = {}
        for action in actions:
            if isinstance(action, ApplyObject) and action.object.kind not in KEPT_BESIDE:
                item, name = action.object, (action.object.kind, action.object.key)
                old = batch[name] if name in batch else self.owners.get(*name)
                self._check_update(old, item)
                batch[name] = item = applied(old, item)
                if is_job_kind(item.kind):
                    self._change(batch)
                    self.jobs.apply(item, old)
                elif item.kind in CONTROLLED_KINDS:
                    self._change(batch)
                    self.execute(after_apply(old, item, self.owners))
            elif isinstance(action, DeleteObject) and action.kind not in KEPT_BESIDE:
                if action.kind in CONTROLLED_KINDS:
                    self._change(batch)
                    self.execute(after_delete(action.kind, action.key, self.owners))
                self._delete_contents(action.kind, action.key)
                batch[action.kind, action.key] = None
            else:
                self._change(batch)
                self._execute(action)
        self._change(batch)

    def settle(self) -> None:
        """Run until nothing changes, in a real cluster's order: scheduling cycles, then jobs, then retries."""
        kueue = self.kueue
        kueue.scheduler.evictions.clear()
        while True:
            if kueue.retries and Rule.BATCHED_RETRIES not in self.rules.of_release:
                kueue.retry_parked()
            kueue.scheduler.run()
            if hosts := self.journal.drain(self._hosts_to_check):
                self.runner.check_hosts(hosts)
            if kueue.slices and self.jobs.elastic.join_slices():
                continue
            if kueue.evicted:
                for _, info in sorted(kueue.evicted.items()):
                    self.jobs.stop_evicted(info)
                continue
            self._run_pods()
            self.jobs.add_refused_replicas()
            if kueue.scheduler.is_awake or (kueue.scheduler.blocked and self._all_pods_ready()):
                continue
            if kueue.retries:
                kueue.retry_parked()
                for _, info in sorted(kueue.not_admitted.items()):
                    kueue.sync_checks(info)
            elif self.jobs.serving.roll():
                continue
            elif gone := [name for name in self._terminating if not self._in_use(name)]:
                self._change(dict.fromkeys(gone))
            elif not self._go_on_draining():
                if self._draining:
                    self.journal.set(self, "_draining", [])
                return

    def _read(self, snapshot: Snapshot) -> None:
        kueue = self.kueue
        for _, workload in sorted(snapshot.all(Workload).items()):
            if not workload.finished:
                self.owners.adopt(kueue.add(workload))
        kueue.park_as_recorded()
        unsubmitted: list[KubeObject] = list(read_pods(snapshot, self.pods, self.owners))
        hosts = {node.metadata.labels.get(HOSTNAME, name): node for name, node in self.snapshot.all(Node).items()}
        for info in kueue.workloads.values():
            if info.admitted and self.pods_known and not info.pods_ready and info.key not in self.pods.by_workload:
                self._to_start[info.key] = info
            for node in info.workload.status.unhealthy_nodes:
                self._hosts_to_check[node.name] = hosts.get(node.name)
        if self.pods_known:
            add_refused_pods(self.runner)
        adds_tolerations(self.snapshot)  # Worked out now, so that every trial shares it.
        for kind in filter(is_job_kind, snapshot.kinds):
            for key, job in snapshot.of_kind(kind).items() if kind != "Pod" else ():
                suspended = isinstance(job, Job) and job.spec.suspend
                if job.metadata.uid and not (suspended and snapshot.lists("Workload")):
                    continue
                if self.owners.workloads_of(kind, key) or job_finished(job):
                    continue
                if job.metadata.uid:
                    reason = "the snapshot has no Workload for it"
                    self.jobs.without_workload[kind, key] = WithoutWorkload(job, True, reason)
                else:
                    unsubmitted.append(job)
        for kind in CONTROLLED_KINDS:
            for _, item in sorted(snapshot.of_kind(kind).items()):
                if not item.metadata.uid:
                    self.execute(after_apply(None, item, self.owners))
        for job in sorted(unsubmitted, key=lambda job: (job.key, job.kind)):
            self.jobs.apply(job)
        self.jobs.serving.resume_rollouts()

    def _check_update(self, old: KubeObject | None, new: KubeObject) -> None:
        if old is not None:
            running = is_job_kind(old.kind) and self.jobs.is_running(old)
            managed = is_job_kind(old.kind) and self.jobs.is_managed(old)
            check_update(old, new, running=running, managed_by=kueue_settings(self.snapshot) if managed else None)
            if message := why_recreated(old, new):
                self.journal.append(self.caveats, Caveat("warning.edited", new.title, message))

    def _execute(self, action: Action) -> None:
        match action:
            case ApplyObject(object=Workload() as workload):
                # The edit of a job's Workload stands for submitting the job again.
                if (info := self.kueue.workloads.get(workload.key)) and not info.workload.owner:
                    check_update(info.workload, workload, running=info.holding is not None)
                self.jobs.apply(workload)
            case ApplyObject(object=item):
                old = self.owners.get(item.kind, item.key)
                self._check_update(old, item)
                self.jobs.apply(applied(old, item), old)
            case DeleteObject(kind=kind, key=key):
                if kind == "Pod" and key in self.pods.by_key:
                    self._check_host_of(self.pods.by_key[key])
                self.jobs.delete(kind, key)
            case FinishObject(kind=kind, key=key):
                self.jobs.finish(kind, key)
            case EvictPods(nodes=nodes, within_budgets=True) if self.snapshot.of_kind("PodDisruptionBudget"):
                there = self._pods_on(nodes, only_gpu_pods=False)
                self.journal.set(self, "_draining", [pod for pod in there if not _is_owned_by(pod, _NOT_DRAINED)])
                self._go_on_draining()
            case EvictPods(nodes=nodes, only_gpu_pods=only_gpu_pods):
                self._evict(self._pods_on(nodes, only_gpu_pods), spared=_NOT_DRAINED)
            case EvictForTaints(nodes=nodes, taints=taints):
                there = self._pods_on(nodes, only_gpu_pods=False)
                self._evict([pod for pod in there if evicts(taints, self.pods.needs_of(pod).spec.tolerations)])
            case RequeueWorkloads():
                self._requeue(action)
            case WakeQueues():
                self.kueue.retry_all()
            case SetPacking(policy=policy):
                self.journal.set(self.pods, "policy", policy)
            case SetVersion(version=version):
                self._follow(with_version(self.snapshot, version), [])

    def _evict(self, pods: list[PodRecord], spared: tuple[str, ...] = ("Node",)) -> None:
        """Delete the pods, except those whose owner is of a spared kind. A static pod's owner is its Node."""
        for pod in pods:
            if pod.key in self.pods.by_key and not _is_owned_by(pod, spared):
                self._check_host_of(pod)
                self.jobs.delete_pod(pod)

    def _go_on_draining(self) -> bool:
        """Evict the pods that their budgets now allow, up to the first node that keeps one. Tell whether any went."""
        if not self._draining:
            return False
        left = sorted((pod for pod in self._draining if self.pods.by_key.get(pod.key) is pod), key=attrgetter("node"))
        budgets, evicted = Budgets(self.pods), []
        for _, pods in groupby(left, attrgetter("node")):
            evicted += (allowed := budgets.evict(there := list(pods)))
            if len(allowed) < len(there):
                break
        self._evict(evicted)
        return bool(evicted)

    def _pods_on(self, nodes: frozenset[str], only_gpu_pods: bool) -> list[PodRecord]:
        pods = sorted((pod for node in nodes for pod in self.pods.on(node)), key=lambda pod: pod.key)
        if not only_gpu_pods:
            return pods
        hardware = fleet(self.snapshot)
        return [
            pod
            for pod in pods
            if any(amount and is_gpu_resource(resource) for resource, amount in pod.requests.items())
            or (pod.claims and (hardware.gpus_held(pod.node, {}, pod.results) or self._lost_devices(pod)))
        ]

    def _lost_devices(self, pod: PodRecord) -> bool:
        """Return whether a device that the pod holds is no longer published, as after a repartition."""
        index = device_index(self.snapshot)
        return any(index.device(result.id) is None for result in pod.results)

    def _check_host_of(self, pod: PodRecord) -> None:
        """Schedule a health check of the pod's node, as Kueue does when a topology pod is deleted."""
        if pod.node and pod.domain and pod.domain[-1][0] == HOSTNAME:
            self.journal.put(self._hosts_to_check, pod.domain[-1][1], self.snapshot.all(Node).get(pod.node))

    def _requeue(self, action: RequeueWorkloads) -> None:
        kueue = self.kueue
        named = None if action.workloads is None else filter(None, map(self.owners.find, action.workloads))
        for info in sorted(kueue.workloads.values() if named is None else named, key=lambda info: info.key):
            if action.cluster_queues is not None and kueue.cluster_queue_of(info) not in action.cluster_queues:
                continue
            if info.holding is None:
                kueue.requeue(info)
                kueue.retry(kueue.cluster_queue_of(info))
            else:
                kueue.evict(info, Eviction("Requeued"))
                self.runner.stop(info)
                kueue.release(info)
        kueue.retry_parked()

    def _delete_contents(self, kind: str, key: str) -> None:
        if is_job_kind(kind) or kind in ("DaemonSet", "ReplicaSet"):
            self.jobs.delete(kind, key)
        elif kind == "Namespace":
            for info in [info for info in self.kueue.workloads.values() if info.namespace == key]:
                self.jobs.end(info, "deleted")
            for pod in [pod for name, pod in self.pods.by_key.items() if name.startswith(f"{key}/")]:
                self.pods.remove(pod)
        elif kind == ResourceClaim.KIND and key in self.pods.claims and not self.pods.claims[key].users:
            self.pods.release_claim(self.pods.claims[key])

    def _in_use(self, name: Name) -> str:
        item = self.owners.get(*name)
        if isinstance(item, ClusterQueue):
            return "the workloads that hold its quota" if self.kueue.cache.state(item.name).holders else ""
        return user_of(item, self.snapshot) or self.pods.volumes.user_of(item) if item else ""

    def _change(self, batch: dict[Name, KubeObject | None]) -> None:
        if not batch:
            return
        before = self.snapshot
        for name, item in batch.items():
            old = self.owners.get(*name)
            if item is None and old is not None and (user := self._in_use(name)):
                deleted = datetime.fromtimestamp(self.now, UTC)
                batch[name] = replace(old, metadata=replace(old.metadata, deletion_timestamp=deleted))
                self.journal.put(self._terminating, name, None)
                message = f"{old.title} is deleted only once it is no longer needed by {user}."
                self.journal.append(self.caveats, Caveat("warning.still_needed", old.title, message))
            elif item is None:
                self.journal.pop(self._terminating, name)
        changes = [(before.of_kind(kind).get(key), item) for (kind, key), item in batch.items()]
        changes = [(old, new) for old, new in changes if old or new]
        after = before.changed(filter(None, batch.values()), [name for name, item in batch.items() if item is None])
        batch.clear()
        self._follow(following_image(before, after), changes)

    def _follow(self, after: Snapshot, changes: list[watch.Change]) -> None:
        """Switch to the changed snapshot, and react as Kueue and the other controllers do."""
        before = self.snapshot
        watch.follow(self.kueue, after, changes)
        time_out_stuck(self.pods, kueue_settings(before))
        self.pods.volumes.follow(after, changes)
        if not after.shares(before, *STORAGE_KINDS):
            self.pods.try_again()
        gate = kueue_settings(after).gate
        for old, new in changes:
            if isinstance(old, Node) and isinstance(new, Node | None):
                host = old.metadata.labels.get(HOSTNAME, old.name)
                if prompts_health_check(old, new, gate) or host in self._hosts_to_check:
                    self.journal.put(self._hosts_to_check, host, new)
        if not after.shares(
            before, "Node", "Namespace", "ResourceSlice", "DeviceClass", "ResourceClaim", "ResourceClaimTemplate"
        ):
            self.pods.try_again()
        if not after.shares(before, "DeviceTaintRule"):
            self._evict(evicted_from_devices(self.pods, after))
        self.jobs.plan_again()
        self.jobs.adopt_unmanaged(before)

    def _run_pods(self) -> None:
        events = self.kueue.events
        starting = self.journal.drain(self._to_start)
        if len(events) > self._events_seen:
            starting.update(
                (event.info.key, event.info) for event in events[self._events_seen :] if event.kind == "admitted"
            )
            self.journal.set(self, "_events_seen", len(events))
        for info in starting.values():
            if info.admitted and not self.pods.by_workload.get(info.key):
                self.runner.start(info)
        self.pods.place(self._preempt_pods)
        for key in self.journal.drain(self.pods.volumes.attached_twice):
            message = (
                f"Pods on several nodes mount claim {key}, whose volume is ReadWriteOnce. They get nodes, but if it is "
                "a disk, only those on one node start and the others report a Multi-Attach error."
            )
            if (warning := Caveat("warning.multi_attach", key, message)) not in self.caveats:
                self.journal.append(self.caveats, warning)

    def _preempt_pods(self, pod: PodRecord, victims: list[PodRecord]) -> None:
        def named(record: PodRecord) -> str:
            return self.owners.id_of(record.workload) if record.workload else record.key

        preemptor, losers = named(pod), dict.fromkeys(map(named, victims))
        chance = "Chance among equal nodes"
        if not self.budgets_known:
            chance = "A PodDisruptionBudget, which the snapshot does not list, or chance among equal nodes"
        for loser in losers:
            message = (
                f"kube-scheduler deletes pods of {loser} to make room for {preemptor}, whose PriorityClass is higher. "
                f"{chance} can make it choose others."
            )
            self.journal.append(self.caveats, Caveat("inferred.pod_preemption", loser, message))
        for victim in victims:
            if victim.workload is not None:
                self.kueue.record("pods_preempted", victim.workload, "PodPriority")
            if victim.key in self.pods.by_key:
                self.jobs.delete_pod(victim)

    def _all_pods_ready(self) -> bool:
        """Return whether all admitted workloads are ready. A bare Workload is ready only if the snapshot says so."""
        self._run_pods()
        if self.kueue.not_admitted or any(pod.workload for pod in self.pods.unbound.values()):
            return False
        return all(
            info.pods_ready or info.workload.metadata.owner_references
            for queue in self.queues.values()
            for info in queue.holders()
        )
