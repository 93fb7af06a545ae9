"""Namespaces with equal LimitRanges and claim templates share the work of pricing, and get the same answer."""

from random import Random

import pytest
from msgspec.structs import replace

from benchmarks.fleets import Fleet, Size
from planner.admission.demand import Pricing
from planner.kube.convert import fingerprint
from planner.kube.decode import to_object
from planner.kube.dra import ResourceClaimTemplate
from planner.kube.workloads import Workload
from planner.snapshot.snapshot import Snapshot
from tests import builders as b


@pytest.fixture(scope="module")
def fleet():
    return Snapshot(filter(None, map(to_object, (item for item in Fleet(Size(30)) if item["kind"] != "Pod"))))


def limit_range(namespace, cpu):
    limits = [{"type": "Container", "max": {"cpu": cpu}, "defaultRequest": {"ephemeral-storage": f"{cpu}Gi"}}]
    return to_object(b.manifest("v1", "LimitRange", "limits", namespace, spec={"limits": limits}))


@pytest.mark.parametrize("seed", range(3))
def test_a_workload_costs_what_it_would_if_it_were_priced_alone(fleet, seed):
    random, workloads = Random(seed), list(fleet.all(Workload).values())
    namespaces = sorted({workload.namespace for workload in workloads})
    templates = list(fleet.all(ResourceClaimTemplate).values())
    changed = [replace(template, spec=random.choice(templates).spec) for template in random.sample(templates, 8)]
    snapshot = fleet.changed([*changed, *(limit_range(name, random.choice([8, 64])) for name in namespaces[1:])])
    pricing = Pricing(snapshot)
    for workload in workloads:
        assert fingerprint(pricing.demand(workload)) == fingerprint(Pricing(snapshot).demand(workload))
    assert len(pricing._alike) < 0.9 * len(pricing)
