"""The settings that the scheduler consults, resolved once."""

from __future__ import annotations

from msgspec import Struct

from planner.kube.configuration.model import AdmissionFairSharing
from planner.snapshot.gates import QUEUE_EXCLUSION_GATE
from planner.snapshot.releases import Rule, rules_of
from planner.snapshot.settings import Settings


class Rules(Struct, frozen=True):
    fair_strategies: tuple[str, ...]
    """Empty when fair sharing is off."""
    admission_fair_sharing: AdmissionFairSharing | None
    ignore_undeclared: bool
    queue_exclusions: bool
    topology: bool
    fungibility: bool
    partial_admission: bool
    reclaimable_pods: bool
    priority_sorting: bool
    priority_boost: bool
    equivalence_hashing: bool
    preempt_within_nominal: bool
    prefer_non_borrowing: bool
    block_admission: bool
    requeue_by_creation: bool
    keep_scan_progress: bool
    recompute_topology: bool
    preemptors_first: bool
    newer_by: int
    """Seconds by which a workload of equal priority must be newer to be preempted for it."""
    implicit_preference: bool
    of_release: frozenset[Rule]
    """The changes without a gate that the cluster's release has."""

    @classmethod
    def of(cls, settings: Settings) -> Rules:
        configuration, gate, wait = settings.configuration, settings.gate, settings.wait_for_pods_ready
        return cls(
            fair_strategies=configuration.fair_sharing.preemption_strategies if configuration.fair_sharing else (),
            admission_fair_sharing=configuration.admission_fair_sharing if gate("AdmissionFairSharing") else None,
            ignore_undeclared=gate("QuotaCheckStrategy")
            and configuration.resources.quota_check_strategy == "IgnoreUndeclared",
            queue_exclusions=gate(QUEUE_EXCLUSION_GATE),
            topology=gate("TopologyAwareScheduling"),
            fungibility=gate("FlavorFungibility"),
            partial_admission=gate("PartialAdmission"),
            reclaimable_pods=gate("ReclaimablePods"),
            priority_sorting=gate("PrioritySortingWithinCohort"),
            priority_boost=gate("PriorityBoost"),
            equivalence_hashing=gate("SchedulingEquivalenceHashing"),
            preempt_within_nominal=gate("FairSharingPreemptWithinNominal"),
            prefer_non_borrowing=gate("FairSharingPrioritizeNonBorrowing"),
            block_admission=wait is not None and wait.block_admission,
            requeue_by_creation=wait is not None and wait.requeuing_strategy.timestamp == "Creation",
            keep_scan_progress=gate("FlavorFungibilityPreserveScanProgress"),
            recompute_topology=gate("TASRecomputeAssignmentWithinSchedulingCycle"),
            preemptors_first=gate("PrioritizePreemptorWorkloads"),
            newer_by=300 if gate("SchedulerTimestampPreemptionBuffer") else 0,
            implicit_preference=gate("FlavorFungibilityImplicitPreferenceDefault"),
            of_release=rules_of(settings.release),
        )
