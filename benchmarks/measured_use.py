"""Time and memory of `with_metrics` on synthetic DCGM data: 2,000 GPUs for 30 days at 5-minute steps.

python benchmarks/measured_use.py [json | grafana | rows]
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

import planner

GPUS, POINTS, STEP, START = 2000, 8640, 300, 1_772_323_200
METRIC = "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
TIMES = [str(START + point * STEP) for point in range(POINTS)]
LEVELS = np.array(["0"] * 500 + [f"{level / 1000:.6f}" for level in range(1000)], object)


def manifests():
    for node in range(GPUS // 8):
        metadata = {"name": f"n{node}", "uid": f"n{node}"}
        yield {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"capacity": {"nvidia.com/gpu": 8}}}
    for gpu in range(GPUS):
        spec = {"nodeName": f"n{gpu // 8}", "containers": [{"resources": {"requests": {"nvidia.com/gpu": 1}}}]}
        yield {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"p{gpu}", "namespace": "ml"}, "spec": spec}


def lines(form):
    chance = np.random.default_rng(0)
    if form == "grafana":
        headings = (f'"{METRIC}{{UUID=""GPU-{gpu}"",namespace=""ml"",pod=""p{gpu}""}}"' for gpu in range(GPUS))
        yield ",".join(["Time", *headings]) + "\n"
        yield from (",".join([moment, *chance.choice(LEVELS, GPUS)]) + "\n" for moment in TIMES)
        return
    yield "[" if form == "json" else f"UUID,namespace,pod,time,{METRIC}\n"
    for gpu in range(GPUS):
        samples = zip(TIMES, chance.choice(LEVELS, POINTS), strict=True)
        if form == "json":
            labels = f'"__name__":"{METRIC}","UUID":"GPU-{gpu}","namespace":"ml","pod":"p{gpu}"'
            values = ",".join(f'[{moment},"{value}"]' for moment, value in samples)
            yield f'{{"metric":{{{labels}}},"values":[{values}]}}' + ("," if gpu < GPUS - 1 else "]")
        else:
            yield "".join(f"GPU-{gpu},ml,p{gpu},{moment},{value}\n" for moment, value in samples)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("form", nargs="?", choices=("json", "grafana", "rows"), default="json")
    form, cluster = parser.parse_args().form, planner.load(list(manifests()))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "metrics")
        with path.open("w") as file:
            file.writelines(lines(form))
        started = time.process_time()
        table = cluster.with_metrics(path).usage()
        seconds, peak = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        size = path.stat().st_size / 1e6
        print(f"{form}: {GPUS * POINTS:,} samples, {size:,.0f} MB: {seconds:.1f} s of CPU, {peak:.1f} GiB")
        print(table.attrs["summary"])


if __name__ == "__main__":
    main()
