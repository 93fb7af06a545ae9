"""Kueue's feature gates: their defaults in v0.19.2, and which of them the model follows."""

from __future__ import annotations

QUEUE_EXCLUSION_GATE = "ClusterQueueExcludeResources"
"""A proposal that Kueue has not released."""
SELECTOR_PRECHECK_GATE = "DeviceSelectorPreCheck"
"""Not a gate of Kueue's: turn it off to see admission without Kueue's check of device selectors."""
OWN_GATES = frozenset({QUEUE_EXCLUSION_GATE, SELECTOR_PRECHECK_GATE})


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ON = _names("""
    AdmissionFairSharing AdmissionGatedBy AssignQueueLabelsForPods CleanupProvisioningRequestsOnEviction
    DeferRayServiceFinalizationForRedisCleanup ElasticJobsViaWorkloadSlices FairSharingPreemptWithinNominal
    FairSharingPrioritizeNonBorrowing FinishOrphanedWorkloads FlavorFungibility
    FlavorFungibilityPreserveScanProgress HierarchicalCohorts KueueDRAIntegration
    KueueDRAIntegrationExtendedResource KueueDRAIntegrationPartitionableDevices
    KueueDRARejectWorkloadsWhenDRADisabled LWSImmutableGroupSize LocalQueueMetrics
    ManagedJobsNamespaceSelectorAlwaysRespected MetricForWorkloadCreationLatency MetricsForCohorts MultiKueue
    MultiKueueAdaptersForCustomJobs MultiKueueAllowInsecureKubeconfigs MultiKueueIncrementalDispatcherConfig
    MultiKueueIncrementalDispatcherRespectConfigOrder MultiKueueRedoAdmissionOnEvictionInWorker
    MultiKueueRemoteSpecSync MultiKueueWaitForWorkloadAdmitted ObjectRetentionPolicies PartialAdmission
    PodIntegrationValidateGroupOwner PrioritySortingWithinCohort PropagateBatchJobLabelsToWorkload
    QuotaCheckStrategy ReclaimablePods RemoveFinalizersWithStrictPatch SchedulingEquivalenceHashing
    SkipAncestorCheckForDeletedWorkloads SkipFinalizersForPodsSuspendedByParent SkipReassignmentForPodOwnedWorkloads
    TASAssignmentsEncodingByHostnamePrefix TASCacheNodeMatchResults TASCachingRemainingResources
    TASFailedNodeReplacement TASFailedNodeReplacementFailFast TASHandleOverlappingFlavors TASMultiLayerTopology
    TASProfileMixed TASRecomputeAssignmentWithinSchedulingCycle TASReplaceNodeOnNodeTaints
    TASReplaceNodeOnPodTermination TASValidateWorkloadSliceSize TLSOptions TopologyAwareScheduling
    ValidateRayAndSparkJobUpdates VectorizedResourceRequests VisibilityOnDemand WorkloadIdentifierAnnotations
    WorkloadValidateResourcesAreNonNegative WorkloadValidationForPodSetMetadata
""")
_OFF = _names("""
    ConcurrentAdmission CustomMetricLabels DisableWaitForPodsReady ElasticJobsViaWorkloadSlicesWithTAS
    FailureRecoveryPolicy FastQuotaReleaseInPodIntegration KueueDRAIntegrationConsumableCapacity
    MultiKueueClusterProfile MultiKueueKubeConfigPathValidation MultiKueueManagerQuotaAutomation
    MultiKueueOrchestratedPreemption PrioritizePreemptorWorkloads PriorityBoost
    RecomputeAssignmentUponPreemptionTargetsOverlap RejectUpdatesToCQWithInvalidOnFlavors
    SchedulerLibraryIntegration SchedulerLongRequeueInterval SchedulerTimestampPreemptionBuffer ShortWorkloadNames
    SparkApplicationIntegration TASBalancedPlacement TASCacheTopologyTree TASReplaceNodeDueToNotReadyOverFixedTime
    TASRespectNodeAffinityPreferred UnadmittedWorkloadsExplicitStatus UnadmittedWorkloadsObservability
    WorkloadPriorityClassDefaulting WorkloadRequestUseMergePatch
""")
DEFAULT_GATES = dict.fromkeys(sorted(_ON | OWN_GATES), True) | dict.fromkeys(sorted(_OFF), False)

# These change decisions, and the model knows only their defaults. Every other gate is modelled either way, or
# cannot change a decision.
UNMODELLED_GATES = _names("""
    AdmissionGatedBy ConcurrentAdmission ElasticJobsViaWorkloadSlices ElasticJobsViaWorkloadSlicesWithTAS
    FailureRecoveryPolicy FastQuotaReleaseInPodIntegration FinishOrphanedWorkloads
    FlavorFungibilityPreserveScanProgress HierarchicalCohorts ManagedJobsNamespaceSelectorAlwaysRespected MultiKueue
    MultiKueueManagerQuotaAutomation MultiKueueOrchestratedPreemption PrioritizePreemptorWorkloads
    RecomputeAssignmentUponPreemptionTargetsOverlap SchedulerLibraryIntegration SchedulerLongRequeueInterval
    SchedulerTimestampPreemptionBuffer SkipReassignmentForPodOwnedWorkloads TASBalancedPlacement
    TASFailedNodeReplacementFailFast TASMultiLayerTopology TASRecomputeAssignmentWithinSchedulingCycle
    TASReplaceNodeDueToNotReadyOverFixedTime TASReplaceNodeOnNodeTaints TASReplaceNodeOnPodTermination
    TASRespectNodeAffinityPreferred
""")
