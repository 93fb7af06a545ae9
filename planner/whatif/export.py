"""Export a scenario as manifests for the real cluster, with instructions for what cannot be applied."""

import json
import shlex
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from msgspec import Struct

from planner.errors import InputError
from planner.kube.allow_list import COPY_ANNOTATIONS, HANDED_BACK, OMITTED
from planner.kube.api_versions import KUEUE_GROUP, to_current
from planner.kube.decode import to_object
from planner.kube.meta import KubeObject, Manifest, object_key
from planner.kube.queues import KUEUE_API
from planner.kube.validation.objects import validate
from planner.kube.yaml_text import dump_documents
from planner.snapshot.snapshot import Snapshot
from planner.whatif.actions import Action, ApplyObject, DeleteObject, FinishObject
from planner.whatif.updates import user_of, where_to_change, why_recreated

SERVER_METADATA = frozenset(
    {"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink", "finalizers"}
    | {"deletionTimestamp", "deletionGracePeriodSeconds"}
)
HARDWARE_KINDS = ("Node", "ResourceSlice")
PREREQUISITES = ("Namespace", "ConfigMap", "Topology", "ResourceFlavor", "AdmissionCheck", "Cohort", "ClusterQueue")
"""Applied first, in this order, so that nothing is created before what it names."""
ANONYMIZED = (
    "The snapshot is anonymized, so its names are not the cluster's and nothing is handed back to apply or run. "
    "Ask the same of a capture that is not anonymized."
)
_KEPT_WHILE_IN_USE = ("Topology", "ResourceFlavor", "AdmissionCheck", "ClusterQueue")
# Bare kind names that another API group on the same cluster may also serve.
_QUALIFIED = dict.fromkeys(("Workload", "Topology", "Cohort"), ".kueue.x-k8s.io") | {"Job": ".batch"}


class Forget(DeleteObject, frozen=True):
    """A deletion that only the model needs. It is not exported."""


class Export(Struct, frozen=True):
    manifests: tuple[Manifest, ...] = ()
    """One per object, as it stands at the end, ready for `kubectl apply`."""
    instructions: tuple[str, ...] = ()
    patches: tuple[str, ...] = ()
    """The commands among the instructions that stand in for manifests, as a capture holds those objects in part."""

    def to_yaml(self) -> str:
        """Return the manifests, under the instructions as comments."""
        lines = [line for instruction in self.instructions for line in instruction.splitlines()]
        comments = "".join(f"# {''.join(c if c.isprintable() else ' ' for c in line)}\n" for line in lines)
        return comments + (dump_documents(self.manifests) if self.manifests else "")


def export(actions: Iterable[Action], notes: Iterable[str] = (), before: Snapshot | None = None) -> Export:
    """Return the manifests and instructions for actions that ran, in order, on the snapshot `before`."""
    before = before or Snapshot()
    if before.provenance.anonymized:
        return Export(instructions=(ANONYMIZED,))
    final: dict[tuple[str, str], Manifest] = {}
    objects: dict[tuple[str, str], KubeObject] = {}
    deleted: dict[tuple[str, str], None] = {}
    words: list[str] = []
    for action in actions:
        if isinstance(action, ApplyObject) and action.manifest is not None:
            item = action.object
            if item.kind == "Workload" and item.owner:
                # Kueue would replace a Workload that no longer matches its job.
                job = f"{item.owner.kind} {object_key(item.namespace, item.owner.name)}"
                words.append(f"Make this change in the pod template or labels of {job}, and submit it again.")
                continue
            # A bare Configuration is handed back as a ConfigMap.
            key = item.key if action.manifest["kind"] == item.kind else _key_of(action.manifest)
            final[action.manifest["kind"], key], objects[action.manifest["kind"], key] = action.manifest, item
        elif isinstance(action, ApplyObject):
            words.append(where_to_change(before.of_kind(action.object.kind).get(action.object.key)))
        elif isinstance(action, DeleteObject) and not isinstance(action, Forget):
            only_here = final.pop((action.kind, action.key), None) and action.key not in before.of_kind(action.kind)
            if not only_here and action.kind != "Configuration":
                deleted[action.kind, action.key] = None
        elif isinstance(action, FinishObject):
            words.append(f"{action.kind} {action.key} is taken to finish: wait for it.")
    manifests, patches = [], []
    for (kind, key), manifest in sorted(final.items(), key=lambda entry: _rank(entry[0][0])):
        if kind in HARDWARE_KINDS:
            words.append(f"{kind} {key} describes hardware, which `kubectl apply` cannot change.")
            continue
        was_dumped, gaps = is_dumped(manifest), parts_with_gaps(manifest)
        manifest, original = unmarked(cleaned(manifest)), before.of_kind(kind).get(key)
        old = unmarked(cleaned(original.raw)) if original and original.raw else None
        if kind not in HANDED_BACK and (was_dumped or gaps):
            words.append(
                f"{kind} {key} is left out, as it comes from a dump and may hold credentials or lack fields. "
                "Apply it from your own file."
            )
        elif gaps and old and (kind, key) not in deleted and not why_recreated(original, objects[kind, key]):
            if manifest != old:
                patches.append(patch_command(key, old, manifest))
                words += [where_to_change(original), *_proposals(kind, key, manifest), as_patch(kind, key, patches[-1])]
        elif "spec" in gaps:
            words.append(
                f"{kind} {key} is left out, as the capture lacks some of its settings. Create it from your own file, "
                f"with these fields: {json.dumps(merge_patch(old or {}, manifest))}"
            )
        elif manifest != old or (kind, key) in deleted:
            manifests.append(manifest)
            why = why_recreated(original, objects[kind, key])
            words += [where_to_change(original), why, *_proposals(kind, key, manifest)]
            if why or (kind, key) in deleted:
                words += _deleting_first(kind, key, before)
            elif old:
                words += _removing_fields(kind, key, old, manifest)
    for kind, key in (name for name in deleted if name not in final):
        # Kueue's finalizer stays until the manifests are applied or the work ends, and kubectl would wait for that.
        flag = " --wait=false" if kind in _KEPT_WHILE_IN_USE else ""
        words += [where_to_change(before.of_kind(kind).get(key)), f"Run: {kubectl('delete', kind, key)}{flag}"]
    return Export(tuple(manifests), tuple(dict.fromkeys(filter(None, [*words, *notes]))), tuple(patches))


def is_dumped(manifest: Manifest) -> bool:
    metadata = manifest.get("metadata")
    return isinstance(metadata, dict) and bool(metadata.get("uid"))


def cleaned(manifest: Manifest) -> Manifest:
    """Return a copy without the status and what the API server and kubectl set."""
    copy = deepcopy({key: value for key, value in manifest.items() if key != "status"})
    metadata = copy["metadata"] = {k: v for k, v in copy.get("metadata", {}).items() if k not in SERVER_METADATA}
    for name in COPY_ANNOTATIONS:
        (metadata.get("annotations") or {}).pop(name, None)
    if not metadata.get("annotations"):
        metadata.pop("annotations", None)
    return copy


def kubectl(verb: str, kind: str, key: str, api_version: str = "") -> str:
    """Return a command on one object, quoted for a POSIX shell. As `kind/name`, no name can pass for a flag."""
    namespace, _, name = key.rpartition("/")
    group, _, version = api_version.rpartition("/")
    suffix = f".{version}.{group}" if group else _QUALIFIED.get(kind, "")
    target = f"{kind.lower()}{suffix}/{name}"
    return shlex.join(["kubectl", verb, target, *([f"--namespace={namespace}"] if namespace else [])])


def patch_command(key: str, old: Manifest, new: Manifest) -> str:
    """Return the command that makes the change from `old` to `new` and leaves every other field alone."""
    target = kubectl("patch", new["kind"], key, new["apiVersion"])
    return f"{target} --type merge -p {shlex.quote(json.dumps(merge_patch(old, new)))}"


def as_patch(kind: str, key: str, command: str) -> str:
    """Return the instruction to run a patch in place of a manifest."""
    return f"The capture holds {kind} {key} only in part, so `kubectl apply` would remove the rest. Run: {command}"


def _key_of(manifest: Manifest) -> str:
    return object_key(manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"])


def _rank(kind: str) -> int:
    if kind in PREREQUISITES:
        return PREREQUISITES.index(kind)
    return len(PREREQUISITES) + (not kind.endswith(("Class", "Queue", "Template", "Claim", "Range")))


def _proposals(kind: str, key: str, manifest: Manifest) -> Iterable[str]:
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


def _deleting_first(kind: str, key: str, before: Snapshot) -> list[str]:
    """Return the commands that remove an object so that its manifest can create it again."""
    old, delete = before.of_kind(kind).get(key), kubectl("delete", kind, key)
    if not (user := old and user_of(old, before)):
        return [f"Before you apply the manifests, run: {delete}"]
    release = shlex.quote(json.dumps({"metadata": {"finalizers": None}}))
    return [
        f"Kueue's finalizer keeps {kind} {key} while {user} uses it. Admitted workloads keep running without it. "
        f"Just before you apply the manifests, run: {delete} --wait=false && "
        f"{kubectl('patch', kind, key)} --type merge -p {release}"
    ]


def _removing_fields(kind: str, key: str, old: Manifest, new: Manifest) -> list[str]:
    """Return the command that removes the fields that the new manifest lacks, if there are any."""
    is_kueue = str(new.get("apiVersion")).startswith(f"{KUEUE_GROUP}/")
    if is_kueue and old.get("apiVersion") != new["apiVersion"]:
        old, new = to_current(old), to_current(new)
    before, after = old.get("spec") or {}, new.get("spec") or {}
    if not (removed := _removed(before, after)):
        return []
    if not _is_valid(old | {"spec": _patched(before, removed)}):
        # Such as a cohort that goes together with the limits that need one.
        removed = _patched({key: value for key, value in after.items() if value != before.get(key)}, removed, True)
    # kubectl patches in the newest version, where an older one's fields have other names.
    version = new["apiVersion"] if is_kueue and new["apiVersion"] != KUEUE_API else ""
    return [
        "`kubectl apply` removes only the fields that it set itself, so first run: "
        f"{kubectl('patch', kind, key, version)} --type merge -p {shlex.quote(json.dumps({'spec': removed}))}"
    ]


def _is_valid(manifest: Manifest) -> bool:
    try:
        if item := to_object(manifest):
            validate(item)
    except InputError:
        return False
    return True


def _patched(data: dict[str, Any], removed: dict[str, Any], keep_nulls: bool = False) -> dict[str, Any]:
    """Return a copy without the removed fields, or with null for each."""
    result = dict(data)
    for key, inner in removed.items():
        result[key] = inner and _patched(data.get(key) or {}, inner, keep_nulls)
    return {key: value for key, value in result.items() if keep_nulls or value is not None}


def _removed(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Return the merge patch that removes the fields that `new` lacks."""
    patch: dict[str, Any] = {}
    for key, value in old.items():
        if key not in new:
            patch[key] = None
        elif isinstance(value, dict) and isinstance(new[key], dict) and (inner := _removed(value, new[key])):
            patch[key] = inner
    return patch


def parts_with_gaps(manifest: Manifest) -> list[str]:
    """Return the parts that are not whole: `metadata`, `spec`, both or neither."""
    marked = (manifest["metadata"].get("annotations") or {}).get(OMITTED)
    return marked.split(",") if marked else []


def marked_as_partial(manifest: Manifest) -> Manifest:
    """Return a copy that an export does not hand back."""
    metadata = manifest["metadata"]
    return {
        **manifest,
        "metadata": {**metadata, "annotations": {**(metadata.get("annotations") or {}), OMITTED: "spec"}},
    }


def unmarked(manifest: Manifest) -> Manifest:
    """Return a copy without the mark, which must not reach the cluster."""
    metadata = dict(manifest["metadata"])
    if annotations := {key: text for key, text in (metadata.pop("annotations", None) or {}).items() if key != OMITTED}:
        metadata["annotations"] = annotations
    return {**manifest, "metadata": metadata}


def merge_patch(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON merge patch (RFC 7386) that turns `old` into `new`, and touches no key that both lack."""
    patch: dict[str, Any] = {}
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and (isinstance(after, dict) or key in ("labels", "annotations")):
            if inner := merge_patch(before, after or {}):
                patch[key] = inner
        elif before != after:
            patch[key] = after
    return patch
