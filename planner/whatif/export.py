"""What a person applies to the real cluster to make a scenario true, and the words for what cannot be applied."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from planner.kube.meta import Manifest, object_key
from planner.kube.scrub import COPY_ANNOTATIONS, scrub
from planner.kube.yaml_text import dump_documents
from planner.snapshot.snapshot import Snapshot
from planner.whatif.actions import Action, Apply, Delete, Finish

SERVER_METADATA = frozenset(
    {"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink", "finalizers"}
    | {"deletionTimestamp", "deletionGracePeriodSeconds"}
)
HARDWARE_KINDS = ("Node", "ResourceSlice")
PREREQUISITES = ("Namespace", "ConfigMap", "Topology", "ResourceFlavor", "AdmissionCheck", "Cohort", "ClusterQueue")
"""Applied first, in this order, so that nothing is created before what it names."""
DUMPED_SECRETS = "as it comes from a dump and may hold credentials"
# Bare kind names that another API group on the same cluster may also serve.
_QUALIFIED = dict.fromkeys(("Workload", "Topology", "Cohort"), ".kueue.x-k8s.io") | {"Job": ".batch"}


@dataclass(frozen=True)
class Forget(Delete):
    """A removal that only keeps the model straight, so nobody is told to make it."""


@dataclass(frozen=True)
class Export:
    manifests: tuple[Manifest, ...] = ()
    """One per object, as it stands at the end, ready for `kubectl apply`."""
    instructions: tuple[str, ...] = ()

    def to_yaml(self) -> str:
        """The manifests, under the instructions as comments."""
        lines = [line for instruction in self.instructions for line in instruction.splitlines()]
        comments = "".join(f"# {''.join(c if c.isprintable() else ' ' for c in line)}\n" for line in lines)
        return comments + (dump_documents(self.manifests) if self.manifests else "")


def export(actions: Iterable[Action], notes: Iterable[str] = (), before: Snapshot | None = None) -> Export:
    """`actions` are those executed, in order; `notes` are their steps'; `before` is the cluster they started from."""
    before = before or Snapshot()
    final: dict[tuple[str, str], Manifest] = {}
    words: list[str] = []
    for action in actions:
        if isinstance(action, Apply) and action.manifest is not None:
            item = action.object
            if item.kind == "Workload" and item.owner:
                # Kueue would replace a Workload that no longer matches its job.
                job = f"{item.owner.kind} {object_key(item.namespace, item.owner.name)}"
                words.append(f"Make this change in the pod template or labels of {job}, and submit it again.")
                continue
            # A bare Configuration is handed back as a ConfigMap.
            key = item.key if action.manifest["kind"] == item.kind else _key_of(action.manifest)
            final[action.manifest["kind"], key] = action.manifest
        elif isinstance(action, Delete) and not isinstance(action, Forget):
            only_here = final.pop((action.kind, action.key), None) and action.key not in before.of_kind(action.kind)
            if not only_here and action.kind != "Configuration":
                words.append(f"Run: {kubectl('delete', action.kind, action.key)}")
        elif isinstance(action, Finish):
            words.append(f"{action.kind} {action.key} is taken to finish: wait for it.")
    manifests = []
    for (kind, key), manifest in sorted(final.items(), key=lambda entry: _rank(entry[0][0])):
        if kind in HARDWARE_KINDS:
            words.append(f"{kind} {key} describes hardware, which `kubectl apply` cannot change.")
            continue
        was_dumped = is_dumped(manifest)
        manifest, original = cleaned(manifest), before.of_kind(kind).get(key)
        old = cleaned(original.raw) if original and original.raw else None
        if was_dumped and scrub(manifest) != manifest:
            words.append(f"{kind} {key} is left out, {DUMPED_SECRETS}. Apply it from your own file.")
        elif manifest != old:
            manifests.append(manifest)
            words.extend(_warnings(kind, key, manifest, old))
    return Export(tuple(manifests), tuple(dict.fromkeys([*words, *notes])))


def is_dumped(manifest: Manifest) -> bool:
    metadata = manifest.get("metadata")
    return isinstance(metadata, dict) and bool(metadata.get("uid"))


def cleaned(manifest: Manifest) -> Manifest:
    """A copy without the status and what the API server and kubectl set."""
    copy = deepcopy({key: value for key, value in manifest.items() if key != "status"})
    metadata = copy["metadata"] = {k: v for k, v in copy.get("metadata", {}).items() if k not in SERVER_METADATA}
    for name in COPY_ANNOTATIONS:
        (metadata.get("annotations") or {}).pop(name, None)
    if not metadata.get("annotations"):
        metadata.pop("annotations", None)
    return copy


def kubectl(verb: str, kind: str, key: str) -> str:
    """A command on one object, quoted for a POSIX shell. As `kind/name`, no name can pass for a flag."""
    namespace, _, name = key.rpartition("/")
    target = f"{kind.lower()}{_QUALIFIED.get(kind, '')}/{name}"
    return shlex.join(["kubectl", verb, target, *([f"--namespace={namespace}"] if namespace else [])])


def _key_of(manifest: Manifest) -> str:
    return object_key(manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"])


def _rank(kind: str) -> int:
    if kind in PREREQUISITES:
        return PREREQUISITES.index(kind)
    return len(PREREQUISITES) + (not kind.endswith(("Class", "Queue", "Template", "Claim", "Range")))


def _warnings(kind: str, key: str, manifest: Manifest, old: Manifest | None) -> Iterable[str]:
    spec = manifest.get("spec") or {}
    if kind == "ClusterQueue" and spec.get("excludeResourcePrefixes"):
        yield (
            f"ClusterQueue {key} has spec.excludeResourcePrefixes, a proposal that no released Kueue accepts. "
            "The released alternative is `quotaCheckStrategy: IgnoreUndeclared`."
        )
    if kind == "Kueue" and {"excludedResourcePrefixes", "transformations"} & set(
        (spec.get("config") or {}).get("resources") or ()
    ):
        yield f"Kueue {key} has exclusions or transformations, a proposal that no released operator accepts."
    if kind == "ResourceClaimTemplate" and old and old.get("spec") != spec:
        yield f"A template cannot be edited, so first run: {kubectl('delete', kind, key)}"
    elif old and (removed := _removed(old.get("spec") or {}, spec)):
        patch = shlex.quote(json.dumps({"spec": removed}))
        yield (
            "`kubectl apply` removes only the fields that it set itself, so first run: "
            f"{kubectl('patch', kind, key)} --type merge -p {patch}"
        )


def _removed(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """The merge patch that removes the fields that `new` lacks."""
    patch: dict[str, Any] = {}
    for key, value in old.items():
        if key not in new:
            patch[key] = None
        elif isinstance(value, dict) and isinstance(new[key], dict) and (inner := _removed(value, new[key])):
            patch[key] = inner
    return patch
