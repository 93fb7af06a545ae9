"""What Kueue's own Deployment says: its version, namespace and feature gates."""

from __future__ import annotations

import re

from msgspec import Struct

from planner.errors import InputError
from planner.kube.allow_list import containers_of, is_kueues_container
from planner.kube.convert import convert
from planner.kube.meta import KubeObject, Model
from planner.kube.validation.basics import is_hand_written
from planner.snapshot.snapshot import Snapshot

_RELEASE = re.compile(r"(?<![0-9.])[0-9]{1,3}\.[0-9]{1,3}(?:\.[0-9]{1,3})?(?![0-9])")
_IMAGE = re.compile(r"(?:.*/)?[^/:@]*(?::(?P<tag>[^/:@]*))?(?:@.*)?")
_GATES_FLAG = re.compile(r"--?feature-gates(?:=(.*))?", re.DOTALL)
_ON, _OFF = ("1", "t", "true"), ("0", "f", "false")


class _ManagerContainer(Model, frozen=True):
    name: str = ""
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()


class Controller(Struct, frozen=True):
    version: str = ""
    namespace: str = ""
    gates: dict[str, bool] = {}
    deployment: KubeObject | None = None
    image: str = ""
    image_version: str = ""
    """The release that the image's tag names. Without one, `version` comes from a label."""


def release_of(text: str) -> str:
    """Return `0.19.2` for `v0.19.2` or a development build's tag, or "" if the text holds no version."""
    match = _RELEASE.search(text)
    return match.group() if match else ""


def find_controller(snapshot: Snapshot) -> Controller:
    """Return what Kueue's Deployment says. A hand-written Deployment wins over a dumped one."""
    candidates = [item for item in snapshot.unstructured("Deployment").values() if _may_be_kueue(item)]
    for deployment in sorted(candidates, key=lambda item: (not is_hand_written(item), item.key)):
        try:
            if container := _manager(deployment):
                image = _IMAGE.fullmatch(container.image)
                version = release_of(image["tag"] or "") if image else ""
                labelled = release_of(deployment.metadata.labels.get("app.kubernetes.io/version", ""))
                namespace, gates = stated_namespace(deployment), _gates(container)
                return Controller(version or labelled, namespace, gates, deployment, container.image, version)
        except InputError as error:
            raise error.within(file=deployment.source, object=deployment.title) from None
    return Controller()


def stated_namespace(item: KubeObject | None) -> str:
    """Return the namespace that the manifest itself names. Kustomize or Helm may supply one that it leaves out."""
    if item is None or (item.raw is not None and not (item.raw.get("metadata") or {}).get("namespace")):
        return ""
    return item.namespace


def _may_be_kueue(deployment: KubeObject) -> bool:
    return "kueue" in deployment.name or deployment.name.endswith("controller-manager")


def _manager(deployment: KubeObject) -> _ManagerContainer | None:
    field = "spec.template.spec.containers"
    for container in convert(containers_of(deployment.raw or {}), tuple[_ManagerContainer, ...], field=field):
        if is_kueues_container(deployment.name, container.name, container.image):
            return container
    return None


def _gates(container: _ManagerContainer) -> dict[str, bool]:
    words = (*container.command, *container.args, "")
    listed = ""
    for position, word in enumerate(words):
        if match := _GATES_FLAG.fullmatch(word):
            listed = words[position + 1] if match[1] is None else match[1]
    gates = {}
    for pair in filter(str.strip, listed.split(",")):
        name, _, value = (part.strip() for part in pair.partition("="))
        if value.lower() not in (*_ON, *_OFF):
            raise InputError(
                f"cannot read {pair[:80]!r}", field="--feature-gates", mend="Write Name=true or Name=false."
            )
        gates[name] = value.lower() in _ON
    return gates
