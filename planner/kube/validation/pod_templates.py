"""What the API server refuses in the built-in kinds that make pods.

Only what is written is checked. A sketch that leaves out `image`, `restartPolicy` or `selector` gets its answer.
"""

from collections.abc import Collection
from typing import Any

from planner.errors import InputError, suggest
from planner.kube.convert import convert
from planner.kube.meta import Manifest, Model
from planner.kube.pods import PodSpec, PodTemplate, TemplateMeta
from planner.kube.selectors import LabelSelector
from planner.kube.validation.basics import (
    check_choice,
    check_label_selector,
    check_labels,
    check_object_name,
    check_unique,
    is_dns_label,
    resource_blocks,
    without_equal_limit,
)

_RUN_TO_END, _RUN_FOREVER = ("Never", "OnFailure"), ("Always",)
_KINDS = {
    "Pod": ("v1", "", (*_RUN_FOREVER, *_RUN_TO_END)),
    "Job": ("batch/v1", "spec.template.", _RUN_TO_END),
    "CronJob": ("batch/v1", "spec.jobTemplate.spec.template.", _RUN_TO_END),
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet"), ("apps/v1", "spec.template.", _RUN_FOREVER)),
}
"""By kind: its one API version, the path of its pod template, and the restart policies that it allows."""


class _Named(Model, frozen=True):
    name: str = ""


class _EnvVariable(Model, frozen=True):
    value: str = ""


class _Container(Model, frozen=True):
    name: str = ""
    command: tuple[str | None, ...] = ()
    args: tuple[str | None, ...] = ()
    env: tuple[_EnvVariable, ...] = ()
    volume_mounts: tuple[_Named, ...] = ()


class _PodSpec(Model, frozen=True):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    volumes: tuple[_Named, ...] = ()
    restart_policy: str = ""
    service_account_name: str = ""


class _Template(Model, frozen=True):
    metadata: TemplateMeta = TemplateMeta()
    spec: _PodSpec = _PodSpec()


class _Claim(Model, frozen=True):
    metadata: _Named = _Named()


def check_pod_template(manifest: Manifest) -> None:
    """Raise an InputError for the first fault in a manifest that has been decoded. Other kinds pass."""
    if (kind := manifest["kind"]) not in _KINDS:
        return
    api_version, path, restart_policies = _KINDS[kind]
    if (written := manifest.get("apiVersion") or api_version) != api_version:
        raise InputError(f"{written} is not served", field="apiVersion", mend=f"Write {api_version}.")
    data: Any = manifest
    for key in path.split(".")[:-1]:
        data = convert(data.get(key) or {}, dict, field=key)
    template = convert(data, _Template, field=path.rstrip("."))
    pod, spec = template.spec, manifest.get("spec") or {}
    check_labels(template.metadata.labels, f"{path}metadata.labels")
    if pod.restart_policy:
        check_choice(pod.restart_policy, restart_policies, f"{path}spec.restartPolicy")
    if pod.service_account_name:
        check_object_name(pod.service_account_name, f"{path}spec.serviceAccountName")
    claims = convert(spec.get("volumeClaimTemplates") or (), tuple[_Claim, ...], field="spec.volumeClaimTemplates")
    _check_containers(pod, [claim.metadata.name for claim in claims], f"{path}spec")
    if kind != "Pod":  # A Pod may still get its limits from a LimitRange.
        check_limits_are_set(convert(data, PodTemplate, field=path.rstrip(".")).spec, f"{path}spec")
    if api_version == "apps/v1" and spec.get("selector"):
        selector = convert(spec["selector"], LabelSelector, field="spec.selector")
        check_label_selector(selector, "spec.selector")
        if not selector.matches(template.metadata.labels):
            hint = "Give spec.template.metadata.labels the labels that it selects."
            raise InputError("it does not match the pod template's labels", field="spec.selector", mend=hint)


def check_limits_are_set(spec: PodSpec, field: str, defaulted: Collection[str] = ()) -> None:
    """Raise an InputError for a request that needs a limit and has none. `defaulted` resources get one later."""
    for resources, at in resource_blocks(spec, field):
        for name in without_equal_limit(resources):
            if name not in resources.limits and name not in defaulted and resources is not spec.resources:
                problem, hint = f"a request for {name} needs an equal limit", f"Set it to {resources.requests[name]}."
                raise InputError(problem, field=f"{at}.limits[{name}]", mend=hint)


def _check_containers(pod: _PodSpec, claims: list[str], field: str) -> None:
    volumes = [volume.name for volume in pod.volumes if volume.name]
    check_unique(volumes, f"{field}.volumes")
    check_unique(
        (declared.name for declared in (*pod.containers, *pod.init_containers) if declared.name), f"{field}.containers"
    )
    for key, containers in (("containers", pod.containers), ("initContainers", pod.init_containers)):
        for index, container in enumerate(containers):
            at = f"{field}.{key}[{index}]"
            if container.name and not is_dns_label(container.name):
                hint = "Use at most 63 lower-case letters, digits and '-'."
                raise InputError(f"{container.name[:80]!r} is not a valid name", field=f"{at}.name", mend=hint)
            for mount in container.volume_mounts:
                if mount.name not in volumes and mount.name not in claims:
                    hint = suggest(mount.name, [*volumes, *claims]) or f"Add it to {field}.volumes."
                    raise InputError(f"there is no volume {mount.name[:80]!r}", field=f"{at}.volumeMounts", mend=hint)
