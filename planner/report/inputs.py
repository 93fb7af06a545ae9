"""Reading the report's parameters. With no snapshot, the example's scenarios and data are used."""

from dataclasses import dataclass

from planner.api.cluster import Cluster, load
from planner.base.scenario import Scenario
from planner.errors import Advice, InputError
from planner.examples import example_path
from planner.questions.history.api import History
from planner.questions.usage.quota.api import QuotaUsage, quota_usage
from planner.report import show
from planner.report.notebook import Paths, paths
from planner.sources.metrics.read import by_exporter

_EXAMPLE_SCENARIOS = ("lend-quota", "exclude-storage", "add-rack", "big-gang", "lose-rack")


@dataclass(frozen=True)
class ReportInputs:
    cluster: Cluster
    scenarios: list[Scenario]
    history: History | None
    prices: str
    quota_usage: QuotaUsage | None
    no_quota_usage: str = ""
    """Why there is none, although the metrics hold Kueue's series."""


def for_report(
    snapshot: Paths,
    *,
    scenarios: Paths,
    earlier: Paths,
    metrics: Paths,
    prices: Paths,
    kueue_version: str = "",
    selector: str = "",
) -> ReportInputs:
    if not paths(snapshot):
        earlier = paths(earlier) or example_path("fleet-earlier")
        metrics = paths(metrics) or [example_path("metrics"), example_path("kueue-metrics")]
        prices = paths(prices) or example_path("prices")
    # The small files first, so that a slip in one does not wait for a large snapshot.
    loaded, price_table = _scenarios(snapshot, scenarios), _one(prices, "prices")
    cluster = show.load(snapshot, kueue_version)
    history = None
    if paths(earlier):
        history = History({"earlier": load(paths(earlier), kueue_version=str(kueue_version or "")), "now": cluster})
        if history[-1] is not cluster:
            raise InputError("it is newer than the snapshot", file=paths(earlier)[0], mend="Swap the two.")
    dcgm, kueue = by_exporter(paths(metrics))
    if dcgm:
        cluster = cluster.with_metrics(*dcgm, prices=price_table or None, selector=selector)
    over_time, why_not = None, ""
    try:
        over_time = quota_usage(*kueue, cluster=cluster, prices=price_table, selector=selector) if kueue else None
    except InputError as error:
        if not set(kueue) <= set(dcgm):
            raise
        # A file given for DCGM's series may hold Kueue's by chance, as a scrape of everything does.
        why_not = f"{error.problem.rstrip('.')}. {error.mend}".strip()
    if selector and not paths(metrics):
        hint = Advice("Give them with {}.", "metrics")
        raise InputError("there are no metrics to select from", field="selector", mend=hint)
    return ReportInputs(cluster, loaded, history, price_table, over_time, why_not)


def _scenarios(snapshot: Paths, scenarios: Paths) -> list[Scenario]:
    """Return the given scenarios, or the example's if there is no snapshot and no scenario."""
    examples = () if paths(snapshot) else (example_path(f"scenarios/{name}") for name in _EXAMPLE_SCENARIOS)
    return [Scenario.load(path) for path in paths(scenarios) or paths(examples)]


def _one(parameter: Paths, name: str) -> str:
    given = paths(parameter)
    if len(given) > 1:
        raise InputError(f"{len(given)} files are given", field=name, mend="Give one.")
    return given[0] if given else ""
