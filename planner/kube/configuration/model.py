"""Kueue's Configuration, in v1beta2 and with Kueue's defaults. Only what can change a decision is declared."""

import re
from fractions import Fraction
from typing import Literal

import msgspec

from planner.errors import InputError
from planner.kube.dra import DeviceSelector
from planner.kube.meta import Model
from planner.kube.quantity import Quantity
from planner.kube.selectors import LabelSelector, Requirement

CONFIGURATION_GROUP = "config.kueue.x-k8s.io"
CONFIGURATION_API = f"{CONFIGURATION_GROUP}/v1beta2"
CONFIGURATION_KEY = "controller_manager_config.yaml"
"""The ConfigMap's data key. The ConfigMap's name varies with the installer."""
DEFAULT_NAMESPACE = "kueue-system"

PreemptionStrategy = Literal["LessThanOrEqualToFinalShare", "LessThanInitialShare"]
BOTH_STRATEGIES: tuple[PreemptionStrategy, ...] = ("LessThanOrEqualToFinalShare", "LessThanInitialShare")

_UNIT_NANOS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
_DURATION_PART = re.compile(rf"([0-9]{{1,19}}(?:\.[0-9]{{0,19}})?|\.[0-9]{{1,19}})({'|'.join(_UNIT_NANOS)})")
_DURATION = re.compile(rf"[+-]?(?:0|(?:{_DURATION_PART.pattern})+)")


def duration_seconds(text: str) -> Fraction:
    """Return the seconds in a Go duration such as `1h30m`."""
    if not _DURATION.fullmatch(text):
        raise InputError(f"{text[:60]!r} is not a duration", mend="Write one such as 90s, 5m or 168h.")
    nanos = sum(Fraction(number) * _UNIT_NANOS[unit] for number, unit in _DURATION_PART.findall(text))
    return Fraction(-nanos if text.startswith("-") else nanos, 10**9)


class Transformation(Model, frozen=True):
    input: str
    strategy: Literal["Retain", "Replace"] = "Retain"
    multiply_by: str = ""
    outputs: dict[str, Quantity] = {}


class DeviceSource(Model, frozen=True):
    """A counter or a capacity, called `name`, of the driver's devices that the selector picks."""

    name: str = ""
    driver: str = ""
    device_selector: DeviceSelector = DeviceSelector()

    @property
    def expression(self) -> str:
        return self.device_selector.cel.expression if self.device_selector.cel else ""


class MappingSource(Model, frozen=True):
    counter: DeviceSource | None = None
    capacity: DeviceSource | None = None


class DeviceClassMapping(Model, frozen=True):
    name: str
    device_class_names: tuple[str, ...] = ()
    sources: tuple[MappingSource, ...] = ()


class Resources(Model, frozen=True):
    quota_check_strategy: Literal["BlockUndeclared", "IgnoreUndeclared"] = "BlockUndeclared"
    exclude_resource_prefixes: tuple[str, ...] = ()
    transformations: tuple[Transformation, ...] = ()
    device_class_mappings: tuple[DeviceClassMapping, ...] = ()


class FairSharing(Model, frozen=True):
    preemption_strategies: tuple[PreemptionStrategy, ...] = ()


class AdmissionFairSharing(Model, frozen=True):
    usage_half_life_time: str = "0s"
    usage_sampling_interval: str = "5m"
    resource_weights: dict[str, float] = {}

    @property
    def half_life_seconds(self) -> Fraction:
        return duration_seconds(self.usage_half_life_time)

    @property
    def sampling_interval_seconds(self) -> Fraction:
        return duration_seconds(self.usage_sampling_interval) or Fraction(300)


class RequeuingStrategy(Model, frozen=True):
    timestamp: Literal["Eviction", "Creation"] = "Eviction"
    backoff_limit_count: int | None = None
    backoff_base_seconds: int = 60
    backoff_max_seconds: int = 3600


class WaitForPodsReady(Model, frozen=True):
    timeout: str = "30m"
    block_admission: bool = False
    requeuing_strategy: RequeuingStrategy = RequeuingStrategy()
    recovery_timeout: str | None = None

    @property
    def timeout_seconds(self) -> Fraction:
        return duration_seconds(self.timeout) or Fraction(1800)

    @property
    def recovery_timeout_seconds(self) -> Fraction:
        """Return the time that a workload has to recover. Zero means no limit."""
        return self.timeout_seconds if self.recovery_timeout is None else duration_seconds(self.recovery_timeout)


class PodOptions(Model, frozen=True):
    namespace_selector: LabelSelector | None = None
    pod_selector: LabelSelector | None = None


class Integrations(Model, frozen=True):
    frameworks: tuple[str, ...] = ("batch/job",)
    external_frameworks: tuple[str, ...] = ()
    label_keys_to_copy: tuple[str, ...] = ()
    pod_options: PodOptions | None = msgspec.field(default=None, name="$podOptions")
    """Only v1beta1 has the key."""


class Configuration(Model, frozen=True):
    namespace: str = ""
    """As stated; `Settings.namespace` has the one in force."""
    resources: Resources = Resources()
    fair_sharing: FairSharing | None = None
    """Fair sharing is on when this is present."""
    admission_fair_sharing: AdmissionFairSharing | None = None
    wait_for_pods_ready: WaitForPodsReady | None = WaitForPodsReady()
    """None when it is off: omitted before Kueue 0.19, or not enabled in v1beta1."""
    integrations: Integrations = Integrations()
    manage_jobs_without_queue_name: bool = False
    managed_jobs_namespace_selector: LabelSelector | None = None
    """As stated; `Settings.managed_namespaces` has the one in force."""
    feature_gates: dict[str, bool] = {}


def default_namespace_selector(kueue_namespace: str) -> LabelSelector:
    excluded = Requirement("kubernetes.io/metadata.name", "NotIn", ("kube-system", kueue_namespace))
    return LabelSelector(match_expressions=(excluded,))
