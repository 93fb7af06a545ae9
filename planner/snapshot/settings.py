"""How the snapshot's Kueue is set up: its configuration, feature gates and version."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from planner.kube.configuration import (
    CONFIGURATION_KEY,
    DEFAULT_NAMESPACE,
    Configuration,
    WaitForPodsReady,
    default_namespace_selector,
)
from planner.kube.convert import convert
from planner.kube.core import ConfigMap
from planner.kube.meta import KubeObject
from planner.kube.selectors import LabelSelector
from planner.snapshot.caveats import Caveat
from planner.snapshot.gates import DEFAULT_GATES
from planner.snapshot.snapshot import Snapshot

SETTINGS_KINDS = ("ConfigMap", "Configuration", "Kueue", "Deployment")
"""The kinds that the settings are read from."""


@dataclass(frozen=True)
class Settings:
    """Equal when they lead to the same decisions, wherever they came from."""

    configuration: Configuration = field(default_factory=Configuration)
    changed_gates: Mapping[str, bool] = field(default_factory=dict)
    """The gates that are set away from their defaults."""
    version: str = ""
    """Such as `0.19.2`; empty when unknown."""
    namespace: str = DEFAULT_NAMESPACE
    origin: KubeObject | None = field(default=None, compare=False)
    """The ConfigMap, Configuration or operator's object that the configuration came from."""
    caveats: tuple[Caveat, ...] = field(default=(), compare=False)

    def gate(self, name: str) -> bool:
        return self.changed_gates.get(name, DEFAULT_GATES[name])

    @property
    def wait_for_pods_ready(self) -> WaitForPodsReady | None:
        """None when it is off, by the configuration or by its gate."""
        return None if self.gate("DisableWaitForPodsReady") else self.configuration.wait_for_pods_ready

    @property
    def managed_namespaces(self) -> LabelSelector:
        return self.configuration.managed_jobs_namespace_selector or default_namespace_selector(self.namespace)


def kueue_settings(snapshot: Snapshot) -> Settings:
    return snapshot.derived(_read_settings, *SETTINGS_KINDS)


def _read_settings(snapshot: Snapshot) -> Settings:
    from planner.kube.yaml_text import parse_document

    for item in snapshot.unstructured("Configuration").values():
        configuration = convert(item.raw, Configuration)
        return Settings(configuration, configuration.feature_gates, origin=item)
    for config_map in snapshot.all(ConfigMap).values():
        if CONFIGURATION_KEY in config_map.data:
            configuration = convert(
                parse_document(config_map.data[CONFIGURATION_KEY], config_map.source), Configuration
            )
            return Settings(configuration, configuration.feature_gates, origin=config_map)
    return Settings()
