"""The results of charging a pod's devices: a charge, or a refusal to queue the workload."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

RefusalCause = Literal[
    "dra_disabled",
    "direct_claim",
    "template_missing",
    "first_available",
    "admin_access",
    "allocation_mode_all",
    "too_new",
    "class_unmapped",
    "class_missing",
    "selector_invalid",
    "selector_error",
    "too_few_devices",
    "counter_missing",
    "capacity_missing",
    "capacity_policy",
    "extended_resource",
]


class RequestCharge(Struct, frozen=True):
    """What one request of one pod is charged under one quota name."""

    template: str
    """Empty for an extended resource."""
    request: str
    """The request's name, or the extended resource's."""
    device_class: str
    count: int
    basis: Literal["count", "counter", "capacity", "extended_resource"]
    resource: str
    amount: int
    source: str = ""
    """The counter or capacity that was read."""
    largest_device: str = ""
    """The matching device that set the price, as driver/pool/device."""
    matching_devices: int | None = None
    smallest_amount: int | None = None
    """The charge if the cheapest matching device set the price. Below `amount`, the selector is loose."""


class DeviceCharges(Struct, frozen=True):
    """One pod's device charges. After exclusions and transformations, `replaced` is dropped and `charges` added."""

    charges: Mapping[str, int] = {}
    """Whole units by quota name."""
    replaced: frozenset[str] = frozenset()
    trace: tuple[RequestCharge, ...] = ()


class DeviceRefusal(Struct, frozen=True):
    cause: RefusalCause
    message: str
    retried: bool = False
    """Whether Kueue tries again by itself, with backoff, and so notices new devices or objects."""
    unlisted_kind: str = ""
    """A kind that the refusal rests on and the snapshot does not cover: the real answer is then unknown."""
    about: tuple[str, str] = ("", "")
    """The kind and name of the object at fault, if it is not the workload."""
    missing_key: str = ""
    similar_key: str = ""
    """With `missing_key`, as in `SelectorError`."""


class RefusedError(Exception):
    """Carries a refusal out of the step that found it."""

    def __init__(self, refusal: DeviceRefusal) -> None:
        super().__init__(refusal.message)
        self.refusal = refusal
