"""Kueue's configuration from the objects that hold one: a ConfigMap, a bare Configuration, the operator's Kueue."""

from functools import lru_cache

from msgspec.structs import replace

from planner.errors import InputError, suggest
from planner.kube.configuration.config_maps import holds_kueue_configuration
from planner.kube.configuration.model import (
    BOTH_STRATEGIES,
    CONFIGURATION_API,
    CONFIGURATION_GROUP,
    CONFIGURATION_KEY,
    Configuration,
    FairSharing,
    Integrations,
    PodOptions,
    WaitForPodsReady,
)
from planner.kube.configuration.openshift import operator_configuration, operator_keys
from planner.kube.convert import convert
from planner.kube.core import ConfigMap
from planner.kube.meta import KubeObject, Manifest, Model
from planner.kube.validation.fields import check_mapping, keys_of
from planner.kube.yaml_text import parse_document

_V1BETA1 = f"{CONFIGURATION_GROUP}/v1beta1"


class _Switch(Model, frozen=True):
    enable: bool = False
    timeout: str = "5m"
    block_admission: bool = True


class _Switches(Model, frozen=True):
    """What v1beta1 turns on with `enable`, and the defaults that it has then."""

    fair_sharing: _Switch = _Switch()
    wait_for_pods_ready: _Switch = _Switch()


def holds_configuration(item: KubeObject) -> bool:
    """Return whether it holds Kueue's configuration. Other controllers, such as JobSet's, use the same key."""
    if isinstance(item, ConfigMap):
        text = item.data.get(CONFIGURATION_KEY)
        return text is not None and holds_kueue_configuration(item.name, text)
    return item.kind in ("Configuration", "Kueue")


def read_configuration(item: KubeObject, default_wait: WaitForPodsReady | None) -> Configuration:
    """Return the object's configuration, in v1beta2. `default_wait` stands in for an omitted `waitForPodsReady`."""
    try:
        if item.kind == "Kueue":
            return operator_configuration(item, default_wait)
        return _converted(_document(item), default_wait)
    except InputError as error:
        raise error.within(file=item.source, object=item.title) from None


def is_in_v1beta2(item: KubeObject) -> bool:
    return item.kind != "Kueue" and _document(item).get("apiVersion") == CONFIGURATION_API


def unknown_key(item: KubeObject) -> InputError | None:
    """Return an error for the first unknown key, or None. Kueue does not start with an unknown key."""
    try:
        if item.kind == "Kueue":
            check_mapping(item.raw, operator_keys())
        else:
            document = _document(item)
            check_mapping(document, keys_of(Configuration, document.get("apiVersion") == _V1BETA1))
    except InputError as error:
        return error
    return None


def _document(item: KubeObject) -> Manifest:
    return _parsed(item.data[CONFIGURATION_KEY]) if isinstance(item, ConfigMap) else item.raw or {}


@lru_cache(maxsize=16)
def _parsed(text: str) -> Manifest:
    field = f"data[{CONFIGURATION_KEY}]"
    try:
        document = parse_document(text)
    except InputError as error:
        raise InputError(error.problem, field=f"{field} {error.field}".strip(), mend=error.mend) from None
    if not isinstance(document, dict):
        raise InputError("it holds no Configuration", field=field, mend="Put Kueue's Configuration there, as YAML.")
    return document


def _converted(document: Manifest, default_wait: WaitForPodsReady | None) -> Configuration:
    version = str(document.get("apiVersion", CONFIGURATION_API))
    if version not in (CONFIGURATION_API, _V1BETA1):
        hint = suggest(version, (CONFIGURATION_API, _V1BETA1))
        raise InputError(f"{version[:80]!r} is not a version that is read", field="apiVersion", mend=hint)
    configuration = convert(document, Configuration)
    waiting = default_wait if document.get("waitForPodsReady") is None else configuration.wait_for_pods_ready
    fair_sharing = configuration.fair_sharing
    if version == _V1BETA1:
        switches = convert(document, _Switches)
        strategies = fair_sharing.preemption_strategies if fair_sharing else ()
        fair_sharing = FairSharing(strategies or BOTH_STRATEGIES) if switches.fair_sharing.enable else None
        old = switches.wait_for_pods_ready
        enabled = waiting if old.enable else None
        waiting = enabled and replace(enabled, timeout=old.timeout, block_admission=old.block_admission)
    frameworks = configuration.integrations.frameworks or Integrations().frameworks
    stated = (document.get("integrations") or {}).get("podOptions") if version == _V1BETA1 else None
    pod_options = convert(stated, PodOptions, field="integrations.podOptions") if stated else None
    integrations = replace(configuration.integrations, frameworks=frameworks, pod_options=pod_options)
    return replace(configuration, wait_for_pods_ready=waiting, fair_sharing=fair_sharing, integrations=integrations)
