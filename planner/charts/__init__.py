"""Charts: a table in, a plotly figure out."""

from planner.charts.devices import accounting_memory, accounting_outcomes, leaked_gpus, selector_funnel
from planner.charts.domains import failure_impact, room_per_level
from planner.charts.fit import gang_sizes, headroom_changes, headroom_matrix, size_padding
from planner.charts.fleet import fleet_tree, rack_heat_map
from planner.charts.history import gpu_history, quota_history
from planner.charts.hosted import hosted_change, hosted_classes
from planner.charts.mig import mig_demand, mig_layouts
from planner.charts.outcomes import before_after, ledger_before_after
from planner.charts.purchase import capacity_runway, wait_curve, waits_before_after
from planner.charts.quotas import cohort_tree, quota_backing, quota_bars
from planner.charts.replay import (
    gpu_ledger_over_time,
    gpus_over_time,
    quota_over_time,
    replay_comparison,
    wait_percentiles,
)
from planner.charts.service import option_bars, team_service
from planner.charts.slices import mig_slices
from planner.charts.sweeps import sweep_curve, sweep_heatmap, sweep_ledger
from planner.charts.usage import idle_gpus, mig_candidates, usage_over_time
from planner.charts.waiting import waiting_causes
from planner.charts.waste import gpu_funnel, gpu_ledger, waste_reasons

__all__ = [
    "accounting_memory",
    "accounting_outcomes",
    "before_after",
    "capacity_runway",
    "cohort_tree",
    "failure_impact",
    "fleet_tree",
    "gang_sizes",
    "gpu_funnel",
    "gpu_history",
    "gpu_ledger",
    "gpu_ledger_over_time",
    "gpus_over_time",
    "headroom_changes",
    "headroom_matrix",
    "hosted_change",
    "hosted_classes",
    "idle_gpus",
    "leaked_gpus",
    "ledger_before_after",
    "mig_candidates",
    "mig_demand",
    "mig_layouts",
    "mig_slices",
    "option_bars",
    "quota_backing",
    "quota_bars",
    "quota_history",
    "quota_over_time",
    "rack_heat_map",
    "replay_comparison",
    "room_per_level",
    "selector_funnel",
    "size_padding",
    "sweep_curve",
    "sweep_heatmap",
    "sweep_ledger",
    "team_service",
    "usage_over_time",
    "wait_curve",
    "wait_percentiles",
    "waiting_causes",
    "waits_before_after",
    "waste_reasons",
]
