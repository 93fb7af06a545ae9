"""What changed between two snapshots: their objects, configuration, workloads and ledgers."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from planner.base.cells import readable
from planner.base.tables import Column, Table, as_rows
from planner.kube.core import Node
from planner.kube.meta import KubeObject
from planner.kube.quantity import Quantity
from planner.kube.queues import ClusterQueue, Cohort
from planner.questions.history.tables import Stamp, attributed
from planner.snapshot.caveats import Caveat
from planner.snapshot.gates import DEFAULT_GATES
from planner.snapshot.settings import kueue_settings
from planner.text import counted
from planner.topology.fleet import fleet
from planner.topology.resources import is_gpu_resource
from planner.whatif.verdicts import Verdicts
from planner.whatif.world import World

if TYPE_CHECKING:
    import pandas as pd


_KUEUE_HOLDS = ("busy", "idle", "unmeasured")
_QUOTA_AMOUNTS = (
    "nominal",
    "reserved",
    "borrowed",
    "lent",
    "idle",
    "locked",
    "overdrawn",
    "waiting",
    "leaked",
    "unbacked",
)
HISTORY_CHANGES = Table(
    "history_changes",
    "What changed",
    [
        Column("area", "string", "`nodes`, `quotas`, `configuration`, `workloads` or `ledger`."),
        Column("object", "string", "What changed: an object, a workload, a GPU model or a row of the quota ledger."),
        Column("change", "string", "`added`, `removed` or `changed`. A workload that finished is removed."),
        Column("field", "string", "Which fact about it; empty for the whole object."),
        Column("before", "string", "Its earlier value; empty if it had none."),
        Column("after", "string", "Its later value; empty if it has none."),
        Column("delta", "float", "After less before, for amounts. For a whole node, its GPUs.", missing=""),
    ],
    "One row per fact that differs between two snapshots.",
)


class Side(NamedTuple):
    """One of two snapshots to compare, with its ledgers."""

    stamp: Stamp
    world: World
    waste: pd.DataFrame
    quota: pd.DataFrame


def changes(before: Side, after: Side, caveats: Iterable[Caveat]) -> pd.DataFrame:
    rows, unknown = object_changes(before.world, after.world)
    sides = before, after

    def comparable(ledger: str, *kinds: str) -> bool:
        lacking = [kind for kind in kinds if before.world.loaded.lists(kind) != after.world.loaded.lists(kind)]
        if lacking and not any(side.world.is_design for side in sides):
            message = f"Only one of the snapshots has {' and '.join(lacking)} objects, so it is not compared."
            unknown.append(Caveat("missing.objects", ledger, message))
            return False
        return True

    if comparable("The GPU ledger", "Node", "Pod", "ClusterQueue", "Workload"):
        measured = all(side.waste["bucket"].isin(["busy", "idle"]).any() for side in sides)
        rows += amount_changes(*(_gpu_amounts(side.waste, measured) for side in sides))
    if comparable("The quota ledger", "ClusterQueue", "Workload"):
        rows += amount_changes(*(_quota_amounts(side.quota) for side in sides))
    stamps = [side.stamp for side in sides]
    return HISTORY_CHANGES.frame(
        rows,
        (*caveats, *unknown, *attributed(stamps, [side.waste for side in sides])),
        title=f"What changed from {before.stamp.name} to {after.stamp.name}",
        summary=_summary(before, after, rows),
    )


def _gpu_amounts(waste: pd.DataFrame, measured: bool) -> Objects:
    """Return the GPUs by model and bucket. Unless `measured`, busy, idle and unmeasured count as one."""
    found: dict[str, dict[str, float]] = {}
    for model, bucket, gpus in zip(waste["model"], waste["bucket"], waste["gpus"], strict=True):
        amounts = found.setdefault(f"GPUs {model}", {})
        for name in ("installed", "held by Kueue" if bucket in _KUEUE_HOLDS and not measured else bucket):
            amounts[name] = amounts.get(name, 0) + float(gpus)
    return found


def _quota_amounts(quota: pd.DataFrame) -> Objects:
    return {
        f"Quota {row['kind']} {row['name']} {row['flavor']} {row['resource']}": {
            name: row[name] for name in _QUOTA_AMOUNTS
        }
        for row in as_rows(quota).records()
        if row["gpus_per_unit"] != 0
    }


def _summary(before: Side, after: Side, rows: Sequence[HistoryChange]) -> str:
    def count(area: str, change: str = "") -> int:
        return len({row.object for row in rows if row.area == area and change in ("", row.change)})

    parts = [
        *((count("nodes", change), "node", change) for change in ("added", "removed", "changed")),
        (count("quotas"), "queue", "with changed quota"),
        (count("configuration"), "object", "reconfigured"),
        (count("workloads", "added"), "workload", "new"),
        (count("workloads", "removed"), "workload", "gone"),
        (count("workloads", "changed"), "workload", "changed"),
    ]
    found = ", ".join(f"{counted(number, noun)} {what}" for number, noun, what in parts if number)
    old, new = (
        f"{side.stamp.time:%Y-%m-%d %H:%M} UTC" if side.stamp.time else side.stamp.name for side in (before, after)
    )
    found = found or ("only the ledgers changed" if rows else "no change was found")
    return f"From {old} to {new}: {found}."


Fields = Mapping[str, object]
"""One object's facts by name. A fact that does not apply is absent."""
Objects = Mapping[str, Fields]
_POLICY_KINDS = ("LocalQueue", "ResourceFlavor", "Topology", "AdmissionCheck", "WorkloadPriorityClass", "LimitRange")
_NODE_RESOURCES = ("cpu", "memory")
_RESTAMPED_LABELS = ("nvidia.com/gfd.timestamp", "feature.node.kubernetes.io/")


class HistoryChange(NamedTuple):
    area: str
    object: str
    change: str
    field: str
    before: str
    after: str
    delta: float | None


class _Subject(NamedTuple):
    area: str
    kind: str
    read: Callable[[World], Objects]
    outline: tuple[str, ...] = ()
    """The facts that describe one that came or went. With none, every fact gets a row."""
    known: Callable[[World], bool] | None = None
    """Whether a snapshot holds it. By default, whether the snapshot lists its kind."""


def object_changes(before: World, after: World) -> tuple[list[HistoryChange], list[Caveat]]:
    """Return the changed objects, and caveats. A kind that one snapshot lacks is unknown there, not removed."""
    changes: list[HistoryChange] = []
    caveats: list[Caveat] = []
    for subject in _subjects():
        known = [_knows(world, subject) for world in (before, after)]
        if all(known):
            old, new = subject.read(before), subject.read(after)
            if subject.kind == "Workload" and not (before.pods_known and after.pods_known):
                old, new = _without(old, "pods"), _without(new, "pods")
            changes += _compare(subject, old, new)
        elif any(known) and subject.read(before if known[0] else after):
            message = f"The {'later' if known[0] else 'earlier'} snapshot lacks it, so its changes are unknown."
            caveats.append(Caveat("missing.objects", subject.kind, message))
    return changes, caveats


def amount_changes(before: Objects, after: Objects) -> Iterator[HistoryChange]:
    """Yield the differences between two ledgers. A missing row is zero, and None is not compared."""
    for name in sorted(before.keys() | after.keys()):
        old, new = before.get(name, {}), after.get(name, {})
        for field in {**old, **new}:
            delta = _delta(was := old.get(field, 0), now := new.get(field, 0))
            if delta:
                yield HistoryChange("ledger", name, "changed", field, readable(was), readable(now), delta)


def _subjects() -> list[_Subject]:
    def of_kind(kind: str, read: Callable[[Any], Fields]) -> Callable[[World], Objects]:
        return lambda world: {item.title: read(item) for item in world.snapshot.of_kind(kind).values()}

    return [
        _Subject("nodes", "Node", _nodes, ("gpus", "model", "state")),
        *(_Subject("quotas", kind, of_kind(kind, _quotas)) for kind in ("ClusterQueue", "Cohort")),
        _Subject("configuration", "Configuration", _configuration, known=_knows_configuration),
        _Subject("configuration", "Kueue's version", _version, known=_knows_version),
        _Subject("configuration", "Deployment", _gates, known=_knows_gates),
        *(
            _Subject("configuration", kind, of_kind(kind, _policy))
            for kind in ("ClusterQueue", "Cohort", *_POLICY_KINDS)
        ),
        _Subject("workloads", "Workload", _workloads, ("state", "queue")),
    ]


def _knows(world: World, subject: _Subject) -> bool:
    return subject.known(world) if subject.known else world.is_design or world.loaded.lists(subject.kind)


def _knows_configuration(world: World) -> bool:
    return kueue_settings(world.snapshot).origin is not None or world.is_design


def _knows_version(world: World) -> bool:
    return bool(kueue_settings(world.snapshot).version)


def _knows_gates(world: World) -> bool:
    settings = kueue_settings(world.snapshot)  # Gates are set in the Deployment's arguments and in the configuration.
    return settings.origin is not None and settings.deployment is not None


def _compare(subject: _Subject, before: Objects, after: Objects) -> Iterator[HistoryChange]:
    for name in sorted(before.keys() | after.keys()):
        old, new = before.get(name), after.get(name)
        change = "added" if old is None else "removed" if new is None else "changed"
        if change != "changed" and (subject.outline or subject.area == "configuration"):
            facts = old or new or {}
            outline = (facts[field] for field in subject.outline if facts.get(field))
            text = ", ".join(counted(fact, "GPU") if isinstance(fact, int) else str(fact) for fact in outline)
            gpus = _delta((old or {}).get("gpus", 0), (new or {}).get("gpus", 0)) if "gpus" in facts else None
            yield HistoryChange(subject.area, name, change, "", text if old else "", text if new else "", gpus)
            continue
        old, new = old or {}, new or {}
        for field in {**old, **new}:
            if (was := old.get(field)) != (now := new.get(field)):
                # No quota is none of it, whereas no limit is any amount.
                zero = Quantity(0) if field.endswith("nominalQuota") else None
                delta = _delta(zero if was is None else was, zero if now is None else now)
                yield HistoryChange(subject.area, name, change, field, _text(was), _text(now), delta)


def _without(objects: Objects, field: str) -> Objects:
    return {name: {key: value for key, value in facts.items() if key != field} for name, facts in objects.items()}


def _text(value: object) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _delta(before: object, after: object) -> float | None:
    if isinstance(before, Quantity) and isinstance(after, Quantity):
        return (after.nanos - before.nanos) / 10**9
    if isinstance(before, int | float) and isinstance(after, int | float) and not isinstance(before, bool):
        return round(after - before, 9)
    return None


def _nodes(world: World) -> Objects:
    shapes = fleet(world.snapshot).nodes
    found = {}
    for name, node in world.snapshot.all(Node).items():
        facts: dict[str, object] = {"state": "ready" if node.available else "cordoned" if node.ready else "not ready"}
        if shape := shapes.get(name):
            facts |= {"gpus": shape.installed, "model": shape.model, "mode": shape.mode}
            facts["unhealthy GPUs"] = round(float(shape.unhealthy), 4) or 0
            if shape.has_devices:
                profiles = [part.profile for gpu in shape.gpus if not gpu.dynamic for part in gpu.parts if part.profile]
                facts |= {f"devices {profile}": profiles.count(profile) for profile in sorted(set(profiles))}
        for resource, quantity in sorted(node.allocatable.items()):
            if resource in _NODE_RESOURCES or (is_gpu_resource(resource) and quantity.nanos):
                facts[f"allocatable {resource}"] = quantity
        # Kubernetes' own taints repeat the state.
        taints = (taint for taint in node.spec.taints if not taint.key.startswith("node.kubernetes.io/"))
        facts |= {f"taint {taint.key}:{taint.effect}": taint.value or "set" for taint in taints}
        labels = node.metadata.labels.items()
        facts |= {f"label {key}": value or "set" for key, value in labels if not key.startswith(_RESTAMPED_LABELS)}
        found[node.title] = facts
    return found


def _quotas(queue: ClusterQueue | Cohort) -> Fields:
    return {
        f"{flavor.name} {quota.name} {field}": quantity
        for group in queue.spec.resource_groups
        for flavor in group.flavors
        for quota in flavor.resources
        for field, quantity in (
            ("nominalQuota", quota.nominal_quota),
            ("borrowingLimit", quota.borrowing_limit),
            ("lendingLimit", quota.lending_limit),
        )
        if quantity is not None
    }


def _policy(item: KubeObject) -> Fields:
    facts = dict(_flat(getattr(item, "spec", None)))
    if isinstance(item, ClusterQueue | Cohort):
        facts.pop("resourceGroups", None)
        groups = item.spec.resource_groups
        facts["flavor order"] = (
            "; ".join(", ".join(flavor.name for flavor in group.flavors) for group in groups) or None
        )
    return facts | {"value": getattr(item, "value", None)}


def _configuration(world: World) -> Objects:
    return {"Kueue": dict(_flat(kueue_settings(world.snapshot).configuration))}


def _version(world: World) -> Objects:
    return {"Kueue": {"version": kueue_settings(world.snapshot).version}}


def _gates(world: World) -> Objects:
    settings = kueue_settings(world.snapshot)
    return {"Kueue": {f"gate {name}": settings.gate(name) for name in DEFAULT_GATES}}


def _flat(value: object, path: str = "") -> Iterator[tuple[str, object]]:
    """Yield each field by its path, with defaults filled in, so that writing one out is no change."""
    if isinstance(value, msgspec.Struct):
        if path:
            yield path, "set"  # An empty block, such as `fairSharing: {}`, turns something on.
        for field in msgspec.structs.fields(value):
            yield from _flat(getattr(value, field.name), f"{path}.{field.encode_name}".lstrip("."))
    elif isinstance(value, dict):
        yield from ((f"{path}.{key}", child) for key, child in sorted(value.items()))
    elif isinstance(value, tuple) and value:
        plain = all(isinstance(child, str) for child in value)
        yield path, ", ".join(value) if plain else json.dumps(msgspec.to_builtins(value, enc_hook=str), sort_keys=True)
    elif value not in (None, "", ()):
        yield path, value


def _workloads(world: World) -> Objects:
    verdicts = Verdicts(world)
    found = {}
    for info in world.kueue.workloads.values():
        pod_sets = info.holding.pod_sets if info.holding else ()
        stuck = world.pods_known and info.admitted and verdicts.placement(info).status == "cannot_run"
        found[world.owners.id_of(info)] = {
            "state": info.state if info.workload.spec.active else "inactive",
            "queue": world.kueue.cluster_queue_of(info) or None,
            "flavors": ", ".join(sorted({name for pod_set in pod_sets for name in pod_set.flavors.values()})) or None,
            "pods": "cannot be placed" if stuck else None,
            "pod count": sum(pod_set.count for pod_set in info.workload.spec.pod_sets),
            "priority": info.workload.spec.priority or 0,
        }
    return found
