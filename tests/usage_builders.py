"""Running clusters, and synthetic DCGM series for them."""

import json
from datetime import UTC, datetime

from tests.builders import GPU, KUEUE, flatten, manifest, pod_spec

ENGINE, UTIL, MEMORY = "DCGM_FI_PROF_GR_ENGINE_ACTIVE", "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_FB_USED"
START = int(datetime(2026, 3, 14, tzinfo=UTC).timestamp())
HOUR = 3600


def stamp(hours):
    return datetime.fromtimestamp(START + hours * HOUR, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def dumped(item, hours=0):
    item["metadata"] |= {"uid": f"{item['kind']}-{item['metadata']['name']}", "creationTimestamp": stamp(hours)}
    return item


def pod(key, node, gpus=1, *, since=0, job=None, **spec):
    namespace, _, name = key.partition("/")
    status = {"phase": "Running", "startTime": stamp(since)}
    made = manifest("v1", "Pod", name, namespace, spec=pod_spec(gpus, nodeName=node, **spec), status=status)
    if job:
        made["metadata"]["ownerReferences"] = [{"kind": "Job", "name": job, "uid": f"Job-{job}", "controller": True}]
    return dumped(made, since)


def running(key, node, gpus=1, *, pods=1, since=0, resources=None):
    """A Job's admitted Workload and its pods `NAME-0`, ...; with no node, its pending Workload."""
    namespace, _, name = key.partition("/")
    template = {"spec": pod_spec(gpus, resources=resources)}
    spec = {"queueName": "main", "podSets": [{"name": "main", "count": pods, "template": template}]}
    workload = dumped(manifest(KUEUE, "Workload", f"job-{name}", namespace, spec=spec), since)
    workload["metadata"]["ownerReferences"] = [{"kind": "Job", "name": name, "uid": f"Job-{name}", "controller": True}]
    if not node:
        return [workload]
    usage = {"cpu": str(pods), GPU: str(gpus * pods)}
    assignment = {"name": "main", "count": pods, "flavors": dict.fromkeys(usage, "default"), "resourceUsage": usage}
    workload["status"] = {
        "admission": {"clusterQueue": namespace, "podSetAssignments": [assignment]},
        "conditions": [
            {"type": kind, "status": "True", "lastTransitionTime": stamp(since)}
            for kind in ("QuotaReserved", "Admitted")
        ],
    }
    return [workload, *(pod(f"{key}-{n}", node, gpus, since=since, job=name, resources=resources) for n in range(pods))]


def series(metric, holder, values, *, gpu=0, node="n1", since=0, step=HOUR, **labels):
    """One sample a step from `since` hours on; None is a gap. A label of None is left out."""
    namespace, _, name = holder.partition("/")
    own = {"gpu": str(gpu), "UUID": f"GPU-{node}-{gpu}", "Hostname": node, "namespace": namespace, "pod": name}
    samples = [[START + since * HOUR + n * step, str(value)] for n, value in enumerate(values) if value is not None]
    return {"metric": {k: v for k, v in {"__name__": metric, **own, **labels}.items() if v}, "values": samples}


def matrix(*results):
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": flatten(results)}})


def selector(result):
    labels = dict(result["metric"])
    return labels.pop("__name__") + "{" + ",".join(f'{name}="{value}"' for name, value in labels.items()) + "}"


def open_metrics(*results):
    lines = [f"{selector(each)} {value} {time}\n" for each in flatten(results) for time, value in each["values"]]
    return "".join(lines) + "# EOF\n"
