"""Remedies for DRA claims that Kueue refuses or that no device serves."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from planner.admission.info import WorkloadInfo
from planner.analysis.findings_mends import TYPO, map_class, nearest, quota_name_for
from planner.analysis.pending_causes import Diagnosis
from planner.analysis.pending_room import Room
from planner.kube.dra import ResourceClaimTemplate, ResourceSlice
from planner.kube.strict import plain
from planner.planning.fixes.nodes import requeue
from planner.planning.fixes.remedy import Remedy, Stage, apply, simple
from planner.planning.fixes.workload import rename_template
from planner.snapshot.devices import device_index
from planner.whatif.export import cleaned
from planner.whatif.scenario import read_step
from planner.whatif.steps.base import listed
from planner.whatif.steps.basic import Delete, Reference
from planner.whatif.world import World

_MISSPELT_KEY = re.compile(r"no such key: (\w+)\. Did you mean '(\w+)'")
_COMPARED_TEXT = re.compile(r"""(==\s*)(['"])([^'"\\]*)\2""")


def _template_names(info: WorkloadInfo) -> list[str]:
    claims = (claim for each in info.demand.pod_sets for claim in each.spec.resource_claims)
    return list(dict.fromkeys(filter(None, (claim.resource_claim_template_name for claim in claims))))


def _templates(world: World, info: WorkloadInfo) -> list[ResourceClaimTemplate]:
    known = world.snapshot.all(ResourceClaimTemplate)
    return list(filter(None, (known.get(f"{info.namespace}/{name}") for name in _template_names(info))))


def accept_claims(diagnosis: Diagnosis, info: WorkloadInfo) -> Iterator[Remedy]:
    world, refusal = diagnosis.world, info.demand.device_refusal
    assert refusal is not None
    if world.kueue.demand_of(info.workload).device_refusal is None:
        yield requeue(world, info)  # what it was refused for is gone, but Kueue does not look again by itself
    elif refusal.cause == "dra_disabled":
        step = read_step("feature_gates", {"KueueDRAIntegration": True})
        yield simple("feature_gate", Stage.SETTINGS, "turn the feature gate KueueDRAIntegration on", step)
    elif refusal.cause == "too_few_devices":
        yield from correct_selectors(world, info)
    elif refusal.cause == "selector_error" and (slip := _MISSPELT_KEY.search(refusal.message)):
        yield from correct_selectors(world, info, {slip[1]: slip[2]})
    elif refusal.cause == "template_missing":
        known = [
            each.name for each in world.snapshot.all(ResourceClaimTemplate).values() if each.namespace == info.namespace
        ]
        for wrong in (name for name in _template_names(info) if name not in known):
            yield from (rename_template(world, info, wrong, name) for name in nearest(wrong, known, TYPO)[:1])
    elif refusal.cause == "class_unmapped":
        requests = (each.exactly for one in _templates(world, info) for each in one.spec.spec.devices.requests)
        queue = diagnosis.queue_of(info)
        for name in dict.fromkeys(each.device_class_name for each in requests if each):
            if f"DeviceClass {name} " in refusal.message:
                quota = quota_name_for(world.snapshot, name, queue.group_of if queue else ())
                words = f"map DeviceClass {name} to the quota {quota}"
                yield simple("map_device_class", Stage.SETTINGS, words, map_class(world.snapshot, name, quota))


def correct_selectors(world: World, info: WorkloadInfo, keys: dict[str, str] | None = None) -> Iterator[Remedy]:
    """Corrects the `keys`, and texts that no device has to the nearest that one has. Templates are immutable."""
    devices = [device for each in world.snapshot.all(ResourceSlice).values() for device in each.spec.devices]
    published = {each.string for device in devices for each in device.attributes.values() if each.string}
    published |= {each.spec.driver for each in world.snapshot.all(ResourceSlice).values()}
    for template in _templates(world, info):
        changes: dict[str, str] = {}
        written = template.raw or {
            "apiVersion": template.API_VERSION,
            "kind": template.kind,
            "metadata": {"name": template.name, "namespace": template.namespace},
            "spec": plain(template.spec),
        }
        manifest = _with_expressions(cleaned(written), partial(_corrected, published, keys or {}, changes))
        if changes:
            gone = Delete(objects=(Reference(kind=template.kind, name=template.name, namespace=template.namespace),))
            what = listed(f"{new!r} for {old!r}" for old, new in changes.items())
            yield simple(
                "correct_selector", Stage.QUEUES, f"recreate {template.title} with {what}", gone, apply(manifest)
            )


def _corrected(published: set[str], keys: dict[str, str], changes: dict[str, str], expression: str) -> str:
    def mend(found: re.Match[str]) -> str:
        if (
            found[3] not in published
            and (alike := nearest(found[3], published, TYPO))
            and re.fullmatch(r"[-\w .+/]*", alike[0])
        ):
            changes[found[3]] = alike[0]
        return f"{found[1]}{found[2]}{changes.get(found[3], found[3])}{found[2]}"

    for wrong, right in keys.items():
        expression, count = re.subn(rf"\b{wrong}\b", right, expression)
        changes.update({wrong: right} if count else {})
    return _COMPARED_TEXT.sub(mend, expression)


def _with_expressions(value: Any, change: Callable[[str], str], key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _with_expressions(each, change, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_with_expressions(each, change) for each in value]
    return change(value) if key == "expression" else value


def republish(world: World, room: Room) -> Iterator[Remedy]:
    """Models a driver's restart: the pool comes back whole, with every device that any of its slices has shown."""
    index = device_index(world.snapshot)
    nodes = [room.index.nodes[position] for position in np.flatnonzero(room.eligible).tolist()]
    broken = next((pool for node in nodes for pool in index.pools_on(node) if "incomplete" in pool.problem), None)
    if broken is None:
        return
    slices = [
        each
        for each in world.snapshot.all(ResourceSlice).values()
        if f"{each.spec.driver}/{each.spec.pool.name}" == str(broken)
    ]
    slices.sort(key=lambda each: (-each.spec.pool.generation, each.name))
    seen: set[str] = set()
    kept = []
    for each in slices:
        devices = tuple(device for device in each.spec.devices if device.name not in seen)
        seen.update(device.name for device in devices)
        if devices or each.spec.pool.generation == slices[0].spec.pool.generation:
            kept.append(replace(each, spec=replace(each.spec, devices=devices)))
    pool = replace(slices[0].spec.pool, generation=slices[0].spec.pool.generation + 1, resource_slice_count=len(kept))
    manifests = [
        {
            "apiVersion": ResourceSlice.API_VERSION,
            "kind": ResourceSlice.KIND,
            "metadata": {"name": each.name},
            "spec": plain(replace(each.spec, pool=pool)),
        }
        for each in kept
    ]
    words = (
        f"restart the DRA driver so that it publishes pool {broken} in full, with the {len(seen)} devices seen so far"
    )
    yield simple("republish_pool", Stage.NODES, words, apply(*manifests))
