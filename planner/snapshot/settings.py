"""How the snapshot's Kueue is set up: its configuration, feature gates and version."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from planner.errors import InputError
from planner.kube.configuration.model import (
    DEFAULT_NAMESPACE,
    Configuration,
    DeviceSource,
    WaitForPodsReady,
    default_namespace_selector,
)
from planner.kube.configuration.openshift import draft_resources
from planner.kube.configuration.read import holds_configuration, is_in_v1beta2, read_configuration, unknown_key
from planner.kube.meta import KubeObject
from planner.kube.selectors import LabelSelector
from planner.kube.validation.basics import is_hand_written
from planner.kube.validation.configuration import check_configuration
from planner.snapshot.caveats import STATE_THE_VERSION, Caveat
from planner.snapshot.controller import Controller, find_controller, release_of, stated_namespace
from planner.snapshot.gates import (
    OWN_GATES,
    changed_gates,
    check_gate_names,
    default_gates,
    gate_caveats,
)
from planner.snapshot.refusals import format_refusals, refusal, without_later_fields
from planner.snapshot.releases import NEWEST, OLDEST, Release, Rule, nearest_release, parse_release, rules_of
from planner.snapshot.snapshot import Snapshot

ASSUMED = "the assumed configuration"
"""The source of a configuration that was never read. Applying it would wipe the real one, so it is not exported."""
SETTINGS_KINDS = ("ConfigMap", "Configuration", "Kueue", "Deployment")
"""The kinds that the settings are read from."""


@dataclass(frozen=True)
class Settings:
    """Kueue's settings. Two are equal when they lead to the same decisions, wherever they came from."""

    configuration: Configuration = field(default_factory=Configuration)
    changed_gates: Mapping[str, bool] = field(default_factory=dict)
    """The gates that are set away from their defaults."""
    version: str = ""
    """Such as `0.19.2`; empty when unknown."""
    namespace: str = DEFAULT_NAMESPACE
    origin: KubeObject | None = field(default=None, compare=False)
    """The ConfigMap, Configuration or operator's object that the configuration came from."""
    caveats: tuple[Caveat, ...] = field(default=(), compare=False)
    deployment: KubeObject | None = field(default=None, compare=False)
    """Kueue's own."""
    stated_gates: Mapping[str, bool] = field(default_factory=dict, compare=False)
    """As written in the configuration or the Deployment."""

    @property
    def release(self) -> Release:
        """Return the known release whose defaults and rules apply."""
        return nearest_release(self.version)

    def has(self, rule: Rule) -> bool:
        return rule in rules_of(self.release)

    def gate(self, name: str) -> bool:
        return self.changed_gates.get(name, default_gates(self.release)[name])

    @property
    def wait_for_pods_ready(self) -> WaitForPodsReady | None:
        """Return the setting, or None when the configuration or its feature gate turns it off."""
        return None if self.gate("DisableWaitForPodsReady") else self.configuration.wait_for_pods_ready

    @property
    def managed_namespaces(self) -> LabelSelector:
        return self.configuration.managed_jobs_namespace_selector or default_namespace_selector(self.namespace)


def kueue_settings(snapshot: Snapshot) -> Settings:
    return snapshot.derived(_read_settings, *SETTINGS_KINDS)


def _read_settings(snapshot: Snapshot) -> Settings:
    controller = find_controller(snapshot)
    stated = snapshot.provenance.kueue_version
    version = release_of(stated) if stated else controller.version
    if stated and not version:
        raise InputError(f"{stated[:60]!r} is not a version of Kueue", mend="Write one such as 0.19.2.")
    holders = [item for kind in SETTINGS_KINDS for item in snapshot.of_kind(kind).values() if holds_configuration(item)]
    holders.sort(key=lambda item: (_rank(item), item.title))
    origin = holders[0] if holders else None
    release, is_exact = nearest_release(version), _is_known(version)
    configuration = _with_defaults_of(release, holders)
    stated_gates = controller.gates | configuration.feature_gates
    settings = Settings(
        configuration,
        changed_gates(release, stated_gates),
        version,
        configuration.namespace or controller.namespace or stated_namespace(origin) or DEFAULT_NAMESPACE,
        origin,
        stated_gates=stated_gates,
    )
    configuration, refused = without_later_fields(release, configuration, settings.gate)
    settings = dataclasses.replace(settings, configuration=configuration)
    if origin is not None and origin.source != ASSUMED and is_exact:
        refused += format_refusals(release, configuration, in_v1beta2=is_in_v1beta2(origin))
    caveats = [*_version_caveats(version), *refused, *gate_caveats(stated_gates, release, is_exact=is_exact)]
    caveats += _origin_caveats(holders, settings, controller)
    if origin is not None:
        try:
            caveats += _checked(origin, settings)
        except InputError as error:
            raise error.within(file=origin.source, object=origin.title) from None
    return dataclasses.replace(settings, caveats=tuple(caveats), deployment=controller.deployment)


def _checked(origin: KubeObject, settings: Settings) -> list[Caveat]:
    """Validate the configuration and return caveats. Unknown keys only warn for another release or a live cluster."""
    is_newest = bool(settings.version) and parse_release(settings.version)[:2] == NEWEST[:2]
    strict = is_hand_written(origin) and (is_newest or not settings.version)
    unknown = unknown_key(origin)
    if strict and unknown:
        raise unknown
    check_configuration(settings.configuration, settings.namespace, settings.gate, strict=strict)
    if strict:
        check_gate_names(settings.configuration.feature_gates)
        _compile_source_selectors(settings.configuration)
    if unknown is None:
        return []
    if is_newest and origin.kind != "Kueue":
        return [refusal(settings.release, origin.title, f"{str(unknown).rstrip('.')}. It is read in part")]
    message = f"Kueue {NEWEST} would refuse this configuration, which is read in part: {unknown}"
    return [Caveat("warning.configuration", origin.title, message)]


def _compile_source_selectors(configuration: Configuration) -> None:
    for mapping in configuration.resources.device_class_mappings:
        for source in mapping.sources:
            from planner.cel.selector import compile_selector  # slow to import, and rarely needed

            try:
                compile_selector((source.counter or source.capacity or DeviceSource()).expression)
            except InputError as error:
                error.field = f"resources.deviceClassMappings[{mapping.name}].sources"
                raise


def _rank(item: KubeObject) -> tuple[bool, bool, bool]:
    """Return a sort key: hand-written before dumped, then the operator's ConfigMap before the object it came from."""
    return not is_hand_written(item), bool(item.metadata.uid), item.kind == "Kueue"


def _with_defaults_of(release: Release, holders: list[KubeObject]) -> Configuration:
    rules = rules_of(release)
    configuration = _chosen_configuration(
        holders, WaitForPodsReady() if Rule.WAITS_FOR_PODS_BY_DEFAULT in rules else None
    )
    waiting = configuration.wait_for_pods_ready
    if waiting and waiting.recovery_timeout is None and Rule.RECOVERY_TIMEOUT_BY_DEFAULT not in rules:
        return replace(configuration, wait_for_pods_ready=replace(waiting, recovery_timeout="0s"))
    return configuration


def _chosen_configuration(holders: list[KubeObject], default_wait: WaitForPodsReady | None) -> Configuration:
    if not holders:
        return Configuration(wait_for_pods_ready=default_wait)
    origin, *others = holders
    configuration = read_configuration(origin, default_wait)
    for other in others:
        if _rank(other) == _rank(origin) and read_configuration(other, default_wait) != configuration:
            problem = f"it conflicts with {other.title}{f' in {other.source}' if other.source else ''}"
            raise InputError(problem, file=origin.source, object=origin.title, mend="Give one configuration of Kueue.")
    generated = next((other for other in others if other.kind != "Kueue"), None)
    if origin.kind == "Kueue" and generated:
        # The operator takes these from its cluster, not from its object.
        kept = read_configuration(generated, default_wait)
        namespace = kept.namespace or configuration.namespace
        return replace(configuration, feature_gates=kept.feature_gates, namespace=namespace)
    return configuration


def _is_known(version: str) -> bool:
    return bool(version) and parse_release(version) == nearest_release(version)


def _version_caveats(version: str) -> Iterator[Caveat]:
    if not version:
        message = f"Kueue's version is unknown, so the rules of {NEWEST} are assumed."
        yield Caveat.advising("version.unknown", "Kueue", message, STATE_THE_VERSION)
    elif not _is_known(version):
        message = (
            f"Kueue {version} is not among the known releases, {OLDEST} to {NEWEST}, so the rules and defaults of "
            f"{nearest_release(version)} are used. Decisions may differ."
        )
        yield Caveat("version.other", "Kueue", message)


def _origin_caveats(holders: list[KubeObject], settings: Settings, controller: Controller) -> Iterator[Caveat]:
    if not holders:
        message = (
            "The snapshot has no configuration of Kueue, so no exclusions, transformations, device class mappings "
            "or fair sharing are assumed, and every kind of job is taken to be enabled. Add Kueue's ConfigMap."
        )
        yield Caveat("missing.objects", "Configuration", message)
        return
    origin = holders[0]
    if len(holders) == 1 and origin.kind == "Kueue":
        message = (
            "The configuration is derived from the OpenShift operator's object, which does not show feature gates. "
            "Add the ConfigMap that the operator generates."
        )
        yield Caveat("inferred.configuration", origin.title, message)
    for item in holders:
        if item.kind == "Kueue" and (drafts := " and ".join(draft_resources(item))):
            if item is origin:
                message = f"In spec.config.resources, the OpenShift operator has not released {drafts}: a proposal."
                yield Caveat("proposal.operator_fields", item.title, message)
            else:
                message = f"{origin.title} is used, so {drafts} in {item.title} do not count."
                yield Caveat("warning.ignored_fields", item.title, message)
    configured = {name: on for name, on in settings.configuration.feature_gates.items() if name not in OWN_GATES}
    if controller.gates and configured and configured != controller.gates:
        message = (
            "Feature gates are set both in the configuration and by the Deployment's --feature-gates. Here the "
            "configuration wins; Kueue starts only if they are all set in one place."
        )
        yield Caveat("warning.gates_twice", origin.title, message)
