"""A loaded cluster, and the questions that it answers."""

from __future__ import annotations

import os
import pathlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from planner.api.registry import Questions
from planner.base.agreement import DISAGREEMENTS
from planner.base.design import designed
from planner.base.output import summary_html
from planner.base.scenario import Scenario
from planner.base.session import Session
from planner.errors import InputError
from planner.questions.inputs.tables import INPUTS
from planner.questions.outcome.api import Outcome
from planner.questions.outcome.tables import CAVEATS
from planner.questions.outcome.workloads import WORKLOADS, workload_rows
from planner.snapshot.caveats import Caveat
from planner.snapshot.snapshot import Snapshot
from planner.sources.exports import input_paths
from planner.sources.manifests.load import read_inputs
from planner.sources.scenario_files import is_scenario_file
from planner.text import counted
from planner.topology.fleet import fleet

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

    from planner.questions.history.api import History, Path
    from planner.sources.metrics.prometheus import Prometheus
    from planner.sources.prices import PriceSource
    from planner.sources.traces.trace import Duration

Input = str | os.PathLike[str] | Mapping[str, Any] | Scenario


def load(*inputs: Input | Sequence[Input], kueue_version: str = "") -> Cluster:
    """Load a cluster from any mix of files, folders, archives, `"-"` (standard input) and manifests as dicts.

    A `Scenario`, or a scenario file, makes a design: a cluster of its steps and of any hand-written manifests.
    Their order never matters. `kueue_version` overrides the version in the image of Kueue's Deployment.

    >>> import planner
    >>> len(planner.load(planner.example_path()).workloads()) > 0
    True
    """
    flat: list[Any] = [item for given in inputs for item in (given if isinstance(given, list | tuple) else [given])]
    if not flat:
        raise InputError("there is nothing to load", mend="Name a dump, such as planner.load('dump.json').")
    scenarios = [item for item in flat if isinstance(item, Scenario) or is_scenario_file(item)]
    if len(scenarios) > 1:
        raise InputError("several scenarios are given, in no known order", mend="Put their steps in one.")
    flat = [item for item in flat if not scenarios or item is not scenarios[0]]
    loaded = read_inputs(flat, kueue_version=kueue_version)
    cluster = Cluster(loaded.snapshot, loaded.inputs, loaded.caveats)
    cluster.session.input_paths = input_paths(*flat)
    for scenario in scenarios:
        plan = (scenario if isinstance(scenario, Scenario) else Scenario.load(scenario)).plan
        cluster = designed(cluster.session, plan).cluster
    return cluster


def load_history(*snapshots: Path | Sequence[Path] | Cluster, kueue_version: str = "") -> History[Cluster]:
    """Load snapshots of one cluster, in any order.

    Each is a file, folder or archive; a list of those that together make one snapshot; or a loaded cluster.
    """
    from planner.questions.history.api import read_history

    return read_history(snapshots, partial(load, kueue_version=kueue_version))


class Cluster(Questions):
    """One moment of a cluster. Nothing that you ask of it changes it. Make one with `planner.load`.

    Accessors such as `waste` and `pending` give their usual answer when called, and have further questions as methods.
    A cluster answers one question at a time: give each thread its own.
    """

    def __init__(
        self, snapshot: Snapshot, inputs: Iterable[Mapping[str, Any]] = (), caveats: Iterable[Caveat] = ()
    ) -> None:
        self.snapshot = snapshot
        self.session = Session(self, snapshot, inputs, caveats)

    def what_if(self, scenario: Scenario | str | os.PathLike[str]) -> Outcome[Cluster]:
        """Predict what Kueue and the scheduler would do under a scenario, or the scenario file at a path."""
        return Outcome(self.session, scenario if isinstance(scenario, Scenario) else Scenario.load(scenario))

    def nodes(self) -> pd.DataFrame:
        """Return a row per Node: its place, state, GPUs, CPU and memory, what pods hold, and its flavors and taints."""
        from planner.questions.hardware.nodes import nodes_table

        return nodes_table(self.session)

    def queues(self) -> pd.DataFrame:
        """Return a row per ClusterQueue: its cohort, flavors and workloads, and its quota in physical GPUs."""
        return self.quota.queues()

    def save(self, path: str | os.PathLike[str]) -> pathlib.Path:
        """Write the cluster as one JSON file that `planner.load` reads back, compressed if its name ends in `.gz`.

        It holds only the fields that a capture keeps, so no credentials, and no metrics. It may replace a file
        that was saved this way, but not an input or any other file of Kubernetes objects.
        """
        from planner.sources.capture.save import save_snapshot

        return save_snapshot(self.snapshot, self.session.input_caveats, path, self.session.input_paths)

    def workloads(self) -> pd.DataFrame:
        """Return every unfinished workload: whether it is admitted, whether its pods have nodes, and if not why."""
        return WORKLOADS.frame(workload_rows(self.session.world), self.session.caveats(present=True))

    def graph(
        self, depth: str = "partition", branch: str | None = None, *, include: str | Collection[str] = ()
    ) -> nx.DiGraph[str]:
        """Return the hardware as a networkx graph, down to MIG partitions. `depth` and `branch` are `hardware.graph`'s.

        `include` joins it with `"quota"` (cohorts, queues and flavors), `"workloads"`, or a list of both.
        """
        from planner.questions.reach.api import joined_graph

        return joined_graph(self.session, depth, branch, include)

    def agreement(self) -> pd.DataFrame:
        """Return where the model disagrees with what Kueue recorded. `attrs["score"]` is the share that agrees."""
        found = self.session.agreement
        return DISAGREEMENTS.frame(
            found.disagreements,
            self.session.caveats(present=not found.disagreements),
            checked=found.checked,
            agreed=found.agreed,
            score=found.score,
            summary=found.sentence,
        )

    def inputs(self) -> pd.DataFrame:
        """Return what was read, skipped and missing, and which answers that weakens."""
        return INPUTS.frame(self.session.inputs, self.session.input_caveats)

    def caveats(self) -> pd.DataFrame:
        """Return what is missing, inferred or not modelled in this cluster."""
        return CAVEATS.frame(self.session.caveats())

    def with_metrics(
        self,
        *sources: str | os.PathLike[str] | Prometheus,
        prices: PriceSource | None = None,
        window: Duration = "",
        idle_below: float = 0.01,
        metric: str = "",
        selector: str = "",
        progress: Callable[[str], None] | None = None,
    ) -> Cluster:
        """Return the same cluster with the GPU activity that the DCGM exporter measured.

        Parameters
        ----------
        sources
            Files, folders, Prometheus URLs or `Prometheus` objects.
        prices
            A price table's path, or prices of a GPU-hour by model.
        window
            Use only this much of the newest data, such as `24h`.
        idle_below
            A sample with less activity than this, from 0 to 1, is idle.
        metric
            The metric of series that have no name.
        selector
            Label matchers that pick the series to use, such as `cluster="prod"`.
        """
        from planner.questions.usage.api import measure

        session = measure(self.session, sources, prices, window, idle_below, metric, selector, progress)
        measured: Cluster = session.cluster
        return measured

    @property
    def measured(self) -> Any:
        """For the package's own use: what `with_metrics` read; None without metrics."""
        return self.session.measured

    def __repr__(self) -> str:
        return f"<Cluster: {self.description()}>"

    def description(self) -> str:
        """For the package's own use: return the numbers of nodes, GPUs, queues and workloads, in words."""
        states = Counter(info.state for info in self.session.world.kueue.workloads.values())
        nodes, queues = (len(self.snapshot.of_kind(kind)) for kind in ("Node", "ClusterQueue"))
        gpus = round(fleet(self.snapshot).installed)
        holding = f"{counted(states['admitted'] + states['reserved'], 'workload')} with quota"
        parts = {
            "Node": (f"{counted(nodes, 'node')}, {counted(gpus, 'GPU')}", "nodes"),
            "ClusterQueue": (counted(queues, "ClusterQueue"), "ClusterQueues"),
            "Workload": (f"{holding} and {states['pending']:,} pending", "workloads"),
        }
        return ", ".join(
            known if self.snapshot.lists(kind) else f"{name} unknown" for kind, (known, name) in parts.items()
        )

    def _repr_html_(self) -> str:
        ledger = self.waste().pivot_table(index="model", columns="bucket", values="gpus", aggfunc="sum", sort=False)
        table = ledger.astype(float).to_html(float_format="{:,.2f}".format, na_rep="", index_names=False)
        return summary_html(self.description(), "" if ledger.empty else table, self.session.caveats(), align="right")
