"""HyperShift's draft `containerResourcePolicy`, which no release has yet, in exact arithmetic."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from planner.kube.meta import Model
from planner.kube.quantity import MAX_AMOUNT, NANO, Quantity
from planner.kube.strict import read_strictly, require
from planner.sizing.units import MEBIBYTE

MAX_ENTRIES = 256
GO_MEMORY_LIMIT = "GOMEMLIMIT"
GO_MAX_PROCS = "GOMAXPROCS"


def _require_within(value: int | None, low: int, high: int, field: str) -> None:
    require(value is None or low <= value <= high, field, f"{value} is out of range", f"Keep it from {low} to {high}.")


class Requests(Model, frozen=True):
    cpu: Quantity
    memory: Quantity

    def __post_init__(self) -> None:
        for name, quantity in (("cpu", self.cpu), ("memory", self.memory)):
            require(quantity.nanos > 0, name, f"{quantity} is not a request", "Make it greater than 0.")
            require(len(str(quantity)) <= 64, name, "it is too long", "Keep it within 64 characters.")


class ContainerEntry(Model, frozen=True):
    workload: str
    container: str
    requests: Requests
    go_memory_limit_percent: int | None = None
    """None inherits the policy's; 0 removes the variable."""
    go_max_procs: int | None = None

    def __post_init__(self) -> None:
        require(1 <= len(self.workload) <= 253, "workload", "this is not a name", "Use 1 to 253 characters.")
        require(1 <= len(self.container) <= 63, "container", "this is not a name", "Use 1 to 63 characters.")
        _require_within(self.go_memory_limit_percent, 0, 100, "goMemoryLimitPercent")
        _require_within(self.go_max_procs, 1, 1024, "goMaxProcs")


class ContainerSettings(Struct, frozen=True):
    """The parts of a container that a policy reads and writes."""

    requests: Mapping[str, Quantity] = {}
    limits: Mapping[str, Quantity] = {}
    env: Mapping[str, str] = {}


class ContainerResourcePolicy(Model, frozen=True):
    """Valid once built: an invalid one raises `InputError`."""

    default_requests: Requests
    go_memory_limit_percent: int
    memory_limit_multiplier: int | None = None
    memory_limit_percent: int | None = None
    cpu_limit_policy: Literal["None", "EqualsRequest"] | None = None
    """Absent acts as `None` does, but the policy then has another hash."""
    containers: tuple[ContainerEntry, ...] | None = None

    def __post_init__(self) -> None:
        _require_within(self.go_memory_limit_percent, 1, 100, "goMemoryLimitPercent")
        _require_within(self.memory_limit_multiplier, 1, 16, "memoryLimitMultiplier")
        _require_within(self.memory_limit_percent, 100, 1600, "memoryLimitPercent")
        one_rule = (self.memory_limit_multiplier is None) != (self.memory_limit_percent is None)
        hint = "Give exactly one of memoryLimitMultiplier and memoryLimitPercent."
        require(one_rule, "", "the memory limit needs one rule", hint)
        entries = self.containers or ()
        sized = self.containers is None or 1 <= len(entries) <= MAX_ENTRIES
        require(sized, "containers", f"it has {len(entries)} entries", f"List 1 to {MAX_ENTRIES}, or leave it out.")
        self._require_limit_fits(self.default_requests, "defaultRequests.memory")
        seen = set()
        for index, entry in enumerate(self.containers or ()):
            pair = f"{entry.workload}/{entry.container}"
            require(pair not in seen, f"containers[{index}]", f"{pair} is listed twice", "Keep one entry.")
            seen.add(pair)
            self._require_limit_fits(entry.requests, f"containers[{index}].requests.memory")

    def _require_limit_fits(self, requests: Requests, field: str) -> None:
        fits = self.memory_limit(requests.memory).nanos <= MAX_AMOUNT * NANO
        require(fits, field, "its memory limit would exceed 2^63 - 1 bytes", "Request less.")

    def entry(self, workload: str, container: str) -> ContainerEntry | None:
        return next((e for e in self.containers or () if (e.workload, e.container) == (workload, container)), None)

    def memory_limit(self, request: Quantity) -> Quantity:
        """Return the memory limit. A multiple is exact; a percentage is rounded up to a mebibyte."""
        if self.memory_limit_percent is None:
            return Quantity(request.nanos * (self.memory_limit_multiplier or 1), request.format)
        mebibytes = -(-request.nanos * self.memory_limit_percent // (100 * MEBIBYTE * NANO))
        return Quantity(mebibytes * MEBIBYTE * NANO, "BinarySI")

    def apply(self, workload: str, container: str, before: ContainerSettings | None = None) -> ContainerSettings:
        """Return a container's settings under the policy. The default request also lowers a larger one."""
        before = before or ContainerSettings()
        entry = self.entry(workload, container)
        requests = entry.requests if entry else self.default_requests
        limits = {name: quantity for name, quantity in before.limits.items() if name != "cpu"}
        limits["memory"] = self.memory_limit(requests.memory)
        if self.cpu_limit_policy == "EqualsRequest":
            limits["cpu"] = requests.cpu
        env = {name: value for name, value in before.env.items() if name != GO_MEMORY_LIMIT}
        own_percent = entry.go_memory_limit_percent if entry else None
        if percent := self.go_memory_limit_percent if own_percent is None else own_percent:
            env[GO_MEMORY_LIMIT] = str(requests.memory.value * percent // 100)
        if entry and entry.go_max_procs:
            env[GO_MAX_PROCS] = str(entry.go_max_procs)
        return ContainerSettings({**before.requests, "cpu": requests.cpu, "memory": requests.memory}, limits, env)


def read_policy(data: object, field: str = "containerResourcePolicy") -> ContainerResourcePolicy:
    """Return a policy from its plain data. `field` is where it stands in its object."""
    return read_strictly(data, ContainerResourcePolicy, field)
