"""The same cluster and demand under each way of charging GPUs, with Kueue's pre-check of selectors on and off."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache, partial
from typing import NamedTuple

from planner.admission.info import WorkloadInfo
from planner.base.tables import Column, Table
from planner.errors import InputError, suggest
from planner.kube.quantity import format_amount
from planner.questions.dra.devices import GIB, memory_held
from planner.questions.dra.gpu_quotas import GpuQuotas, requests_of
from planner.questions.dra.schemes import DESCRIPTIONS, SCHEMES, Scheme, SchemeName
from planner.questions.outcome.workloads import CLUSTER_QUEUE, WORKLOAD
from planner.remedies.references import quota_owners
from planner.snapshot.caveats import Caveat
from planner.snapshot.gates import SELECTOR_PRECHECK_GATE
from planner.snapshot.settings import kueue_settings
from planner.topology.fleet import fleet
from planner.whatif.run import after_scenario
from planner.whatif.scenario import ScenarioPlan, read_step
from planner.whatif.trust import engine_caveats
from planner.whatif.verdicts import Verdicts
from planner.whatif.world import World

_PRECHECK_CAUSES = ("too_few_devices", "selector_error", "selector_invalid", "class_missing")
_SCHEME = Column(
    "scheme", "string", "`current`, `count` (per device), `class` (per DeviceClass) or `counter` (memory)."
)
_VARIANT = [_SCHEME, Column("precheck", "bool", "Whether Kueue checks that selectors match before it queues.")]
_MEMORY = [
    Column("charged_gib", "float", "The GPU memory that the quota held stands for.", unit="GiB"),
    Column("consumed_gib", "float", "The memory of the devices that placed pods were given.", unit="GiB"),
    Column("gpus_held", "float", "The physical GPU equivalents of those devices.", unit="GPUs"),
]
_TOTALS = [
    Column("admitted", "int", "Workloads that hold quota: running, stuck or starting."),
    Column("running", "int", "Admitted workloads with every pod placed."),
    Column("stuck", "int", "Admitted workloads with a pod that cannot be placed."),
    Column("waiting", "int", "Workloads that wait for quota."),
    Column("refused", "int", "Workloads whose claims Kueue refuses to queue."),
    Column("quota_gib", "float", "The GPU memory that the nominal quota stands for.", unit="GiB"),
    *_MEMORY,
]
ACCOUNTING = Table(
    "accounting",
    "Ways of charging GPUs",
    [*_VARIANT, *_TOTALS],
    "One row per scheme and setting of the pre-check, over the workloads that claim GPUs through DRA.",
)
ACCOUNTING_QUEUES = Table(
    "accounting_queues", "Ways of charging GPUs, by queue", [*_VARIANT, CLUSTER_QUEUE, *_TOTALS], "The same per queue."
)
ACCOUNTING_WORKLOADS = Table(
    "accounting_workloads",
    "Ways of charging GPUs, by workload",
    [
        *_VARIANT,
        WORKLOAD,
        CLUSTER_QUEUE,
        Column("state", "string", "`running`, `stuck`, `starting` (or placement unknown), `waiting` or `refused`."),
        Column("charge", "string", "The GPU quota that it holds, or else would be charged."),
        *_MEMORY,
        Column("reason", "string", "Why it does not run."),
    ],
    "One row per scheme, setting of the pre-check and workload.",
)
ACCOUNTING_QUOTAS = Table(
    "accounting_quotas",
    "Equivalent quotas",
    [
        _SCHEME,
        Column("name", "string", "The ClusterQueue or Cohort."),
        Column("flavor", "string", "The ResourceFlavor."),
        Column("resource", "string", "The quota's name under the scheme."),
        Column("nominal", "string", "Its nominal quota, as a quantity."),
        Column("quota_gib", "float", "The GPU memory that this stands for.", unit="GiB"),
        Column("derived_from", "string", "Today's quota, whose memory it takes over or shares."),
    ],
    "One row per GPU quota above zero.",
)


class WorkloadRow(NamedTuple):
    workload: str
    cluster_queue: str
    state: str
    charge: str
    charged_gib: Fraction
    consumed_gib: Fraction | None
    gpus_held: Fraction
    reason: str


class QuotaRow(NamedTuple):
    name: str
    flavor: str
    resource: str
    nominal: str
    quota_gib: Fraction
    derived_from: str


@dataclass
class SchemeResult:
    workloads: list[WorkloadRow] = field(default_factory=list)
    quotas: list[QuotaRow] = field(default_factory=list)
    queues: set[str] = field(default_factory=set)
    """The ClusterQueues among the holders of `quotas`."""
    caveats: list[Caveat] = field(default_factory=list)
    refuses: bool = False
    """Whether Kueue refused any claim, of GPUs or not, for a cause that the pre-check can give."""


def scheme_named(name: str) -> SchemeName:
    if name not in SCHEMES:
        raise InputError(f"there is no scheme {name!r}", field="scheme", mend=suggest(name, SCHEMES))
    return SCHEMES[SCHEMES.index(name)]


class Comparison:
    """Runs each variant once, when it is first asked for. `world` must be settled."""

    def __init__(self, world: World) -> None:
        self._world, self._today = world, GpuQuotas(world)
        self._scheme = cache(partial(Scheme, self._today))
        self._runs: dict[tuple[SchemeName, bool], SchemeResult] = {}
        forest, names = world.forest, {family.name for family in self._today.families}
        roots = {queue.root for queue in forest.queues.values() if not names.isdisjoint(queue.group_of)}
        self._queues = {queue.name for root in roots for queue in forest.members[root]}
        self._queues |= self._today.demand.keys() & forest.queues.keys()

    @property
    def obstacle(self) -> str:
        """Why there is nothing to compare; empty if there is something."""
        snapshot = self._world.snapshot
        if self._today.families:
            return "" if self._queues else "No ClusterQueue has quota for a DeviceClass of GPUs."
        if not snapshot.of_kind("ResourceSlice") or not snapshot.of_kind("DeviceClass"):
            return "The snapshot has no ResourceSlices or no DeviceClasses, so no GPU is known to be given out by DRA."
        return "Kueue's deviceClassMappings name no DeviceClass of GPUs that publish their memory."

    def plan(self, name: SchemeName, precheck: bool) -> ScenarioPlan:
        if self.obstacle:
            raise InputError("there is no accounting to change", mend=self.obstacle)
        in_force = kueue_settings(self._world.snapshot).gate(SELECTOR_PRECHECK_GATE)
        gate = () if precheck == in_force else (read_step("selector_precheck", precheck),)
        steps = (*gate, *self._scheme(name).steps, read_step("requeue", sorted(self._queues)))
        title = f"{name} accounting{'' if precheck else ' without the pre-check'}"
        return ScenarioPlan(name=title, description=DESCRIPTIONS[name], steps=steps)

    def run(self, name: SchemeName, precheck: bool) -> SchemeResult:
        if not self._scheme(name).steps:
            name = "current"
        if not precheck and (checked := self._runs.get((name, True))) and not checked.refuses:
            return checked
        if (name, precheck) not in self._runs:
            world, scheme = self._world, self._scheme(name)
            ties = len(world.kueue.scheduler.ties.found)
            chosen = {info.key for info in world.kueue.workloads.values() if self._claims_gpus(info)}
            with after_scenario(world, self.plan(name, precheck)) as played:
                verdicts = Verdicts(world)
                infos = (info for key, info in world.kueue.workloads.items() if key in chosen)
                refusals = (info.demand.device_refusal for info in world.kueue.workloads.values())
                self._runs[name, precheck] = SchemeResult(
                    sorted((_charged(verdicts, info, scheme) for info in infos), key=lambda row: row.workload),
                    sorted(_quotas(world, scheme)),
                    set(world.queues),
                    [*self._today.caveats, *scheme.caveats, *played.caveats, *engine_caveats(world, ties)],
                    any(refusal and refusal.cause in _PRECHECK_CAUSES for refusal in refusals),
                )
        return self._runs[name, precheck]

    def _claims_gpus(self, info: WorkloadInfo) -> bool:
        asked = {request.device_class_name for request, _ in requests_of(self._today.snapshot, info)}
        asked.update(step.device_class for own in info.demand.pod_sets if own.devices for step in own.devices.trace)
        return not asked.isdisjoint(self._today.classes)


def _charged(verdicts: Verdicts, info: WorkloadInfo, scheme: Scheme) -> WorkloadRow:
    world, hardware = verdicts.world, fleet(verdicts.world.snapshot)
    amounts, charged = Counter[str](), Fraction(0)
    if info.holding is None:
        state = "refused" if info.demand.device_refusal else "waiting"
        for pod_set in info.demand.pod_sets:
            amounts.update({name: quantity * pod_set.count for name, quantity in pod_set.charge.items()})
    else:
        state = {"placed": "running", "cannot_run": "stuck"}.get(verdicts.placement(info).status, "starting")
        for pair, amount in info.holding.usage.items():
            amounts[pair[1]] += amount
            charged += amount * scheme.unit_bytes.get(pair, 0)
    claims = {claim.key: claim for pod in world.pods.of(info) for claim in pod.claims}
    results = [result for claim in claims.values() for result in claim.results if hardware.host(result)]
    memory = [memory_held(world.snapshot, result) for result in results]
    return WorkloadRow(
        *(world.owners.id_of(info), world.kueue.cluster_queue_of(info), state),
        ", ".join(f"{format_amount(name, n)} {name}" for name, n in sorted(amounts.items()) if name in scheme.origin),
        charged / GIB,
        None if None in memory else Fraction(sum(filter(None, memory)), GIB),
        sum(map(hardware.device_worth, results), Fraction(0)),
        verdicts.reason(info),
    )


def _quotas(world: World, scheme: Scheme) -> Iterator[QuotaRow]:
    for holder in quota_owners(world):
        for (flavor, resource), nominal in holder.nominal.items():
            if nominal and (unit := scheme.unit_bytes.get((flavor, resource))):
                text = format_amount(resource, nominal)
                yield QuotaRow(holder.name, flavor, resource, text, nominal * unit / GIB, scheme.origin[resource])


def totals(workloads: list[WorkloadRow], quotas: Iterable[QuotaRow]) -> tuple[object, ...]:
    states = Counter(row.state for row in workloads)
    consumed = [row.consumed_gib for row in workloads]
    return (
        states["running"] + states["stuck"] + states["starting"],
        *(states[name] for name in ("running", "stuck", "waiting", "refused")),
        sum(quota.quota_gib for quota in quotas),
        sum(row.charged_gib for row in workloads),
        None if None in consumed else sum(filter(None, consumed)),
        sum(row.gpus_held for row in workloads),
    )


def queue_totals(run: SchemeResult) -> Iterator[tuple[object, ...]]:
    workloads, quotas = defaultdict[str, list[WorkloadRow]](list), defaultdict[str, list[QuotaRow]](list)
    for row in run.workloads:
        workloads[row.cluster_queue].append(row)
    for quota in run.quotas:
        quotas[quota.name].append(quota)
    for name in sorted(workloads.keys() | (quotas.keys() & run.queues)):
        yield (name, *totals(workloads[name], quotas[name]))


def summary(runs: Mapping[tuple[str, bool], SchemeResult]) -> str:
    """Return how many workloads run under each scheme, and what the pre-check changes."""
    states = {variant: Counter(row.state for row in run.workloads) for variant, run in runs.items()}
    asking = max((counts.total() for counts in states.values()), default=0)
    if not asking:
        return "No workload claims GPUs through DRA, so only the quotas can be compared."
    shown = any(precheck for _, precheck in states)
    parts = [f"{counts['running']:,} under `{name}`" for (name, on), counts in states.items() if on == shown]
    text = f"Workloads that run, of {asking:,} that claim GPUs: {', '.join(parts)}."
    both = [name for name, on in states if on and (name, False) in states]
    more = [states[name, False]["stuck"] - states[name, True]["stuck"] for name in both]
    if max(more, default=0) > 0:
        text += f" Without the pre-check, up to {max(more):,} more would hold quota and not run."
    return text
