"""Which tool keeps an object as it is, and would undo a change made with kubectl."""

from __future__ import annotations

from msgspec import Struct

from planner.kube.meta import KubeObject, object_key

_MANAGED_BY = "app.kubernetes.io/managed-by"
_APPLIED_BY_HAND = ("", "kustomize", "kubectl")


class Manager(Struct, frozen=True):
    name: str
    place: str
    """Where a change has to be made to last."""


def manager_of(item: KubeObject) -> Manager | None:
    """Return the tool that its labels, annotations or owner name. One that drives Helm comes before Helm."""
    marks = item.metadata.labels | item.metadata.annotations

    def named(prefix: str, name: str = "name", namespace: str = "namespace") -> str:
        return object_key(marks.get(prefix + namespace, ""), marks[prefix + name]) if marks.get(prefix + name) else ""

    if item.owner and item.owner.controller:
        return Manager(f"the controller of {item.owner.kind} {item.owner.name}", f"that {item.owner.kind}")
    if release := named("helm.toolkit.fluxcd.io/"):
        return Manager(f"Flux's HelmRelease {release}", "its values or its chart")
    if kustomization := named("kustomize.toolkit.fluxcd.io/"):
        return Manager(f"Flux's Kustomization {kustomization}", "its source repository")
    tracked = marks.get("argocd.argoproj.io/tracking-id", "").partition(":")[0]
    if application := tracked or marks.get("argocd.argoproj.io/instance"):
        return Manager(f"the Argo CD application {application}", "its source repository")
    if any(key.startswith("argocd.argoproj.io/") for key in marks):
        return Manager("Argo CD", "the application's source repository")
    if marks.get("configmanagement.gke.io/managed") == "enabled":
        return Manager("Config Sync", "its source repository")
    if operator := marks.get("olm.owner"):
        return Manager(f"the operator {operator}", "the operator's Subscription or custom resource")
    if release := named("meta.helm.sh/", "release-name", "release-namespace"):
        return Manager(f"the Helm release {release}", "its values or its chart")
    tool, instance = marks.get(_MANAGED_BY, ""), marks.get("app.kubernetes.io/instance")
    if tool.lower() == "helm":
        return Manager(f"the Helm release {instance}" if instance else "Helm", "its values or its chart")
    if tool.lower().partition("-")[0] not in _APPLIED_BY_HAND:
        return Manager(tool, "what that tool reads")
    if item.owner:
        return Manager(f"the controller of {item.owner.kind} {item.owner.name}", f"that {item.owner.kind}")
    if instance:
        # Argo CD before 3.0 tracks its objects by this label alone, but others set it too.
        return Manager(f"what installed {instance} (Argo CD, if it has such an application)", "its source")
    return None
