"""What the example's teams submit, and when. Times are in hours before the later dump."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from random import Random
from typing import Any, NamedTuple

from data.generate.design import DAY, MIG_1G, MIG_2G, MIG_3G, SHARE
from data.generate.objects import BLOCK, HOSTNAME, RACK, Manifest, Submission, pod_spec, whole_gpus

ONE_RACK, ONE_BLOCK = {"required": RACK}, {"required": BLOCK}
_SMALL_PODS = {SHARE: (2, 8), MIG_1G: (2, 12), MIG_2G: (4, 24), MIG_3G: (6, 48)}


class Arrival(NamedTuple):
    at: float
    work: Submission
    lands: Mapping[str, str]
    """Node labels that stand in for the months of churn that scatter a real cluster's pods. No dump shows them."""
    ends: float | None


class Outsider(NamedTuple):
    """A pod that never went through Kueue."""

    at: float
    name: str
    node: str
    spec: Manifest


OUTSIDERS = (
    Outsider(23 * DAY, "debug-shell", "h100-r5-3", pod_spec("ml/devbox:2.1", whole_gpus(4), "h100")),
    Outsider(41 * DAY, "old-demo", "a100-4", pod_spec("ml/demo:0.3", whole_gpus(2), "a100")),
)


def _job(
    at: float,
    key: str,
    pool: str,
    requests: Mapping[str, str],
    *,
    on: str = "",
    rack: str = "",
    block: str = "",
    ends: float | None = None,
    claim: str = "",
    **options: Any,
) -> Arrival:
    team, name = key.split("/")
    if pool == "h100":
        options.setdefault("topology", {"unconstrained": True})
    work = Submission(team, name, pod_spec(f"{team}/runner:3.2", requests, pool, claim), **options)
    lands = {label: value for label, value in ((HOSTNAME, on), (RACK, rack), (BLOCK, block)) if value}
    return Arrival(at, work, lands, ends)


def _small(resource: str) -> dict[str, str]:
    cpu, memory = _SMALL_PODS[resource]
    return {"cpu": str(cpu), "memory": f"{memory}Gi", resource: "1"}


def _training() -> Iterator[Arrival]:
    node, half = whole_gpus(8), whole_gpus(4)
    yield _job(12 * DAY, "llm/pretrain-70b", "h100", node, pods=8, priority="high", topology=ONE_BLOCK, block="east")
    yield _job(9 * DAY, "llm/sft-13b", "h100", node, pods=2, topology=ONE_RACK, rack="r4", ends=4 * DAY)
    yield _job(70, "llm/sft-34b", "h100", node, pods=2, topology=ONE_RACK, rack="r4")
    yield _job(44, "llm/reward-model", "h100", node, priority="low", rack="r4")
    yield _job(20, "llm/eval-code", "h100", half, priority="low", rack="r4")
    yield _job(19, "llm/eval-math", "h100", half, priority="low", rack="r4")
    yield _job(8 * DAY, "vision/vit-huge", "h100", node, pods=2, topology=ONE_RACK, rack="r3")
    yield _job(52, "vision/video-decode", "h100", half | {"cpu": "104"}, on="h100-r3-3")
    yield _job(10 * DAY, "recsys/ranker", "h100", node, on="h100-r5-1")
    yield _job(8.5 * DAY, "recsys/retrieval", "h100", node, on="h100-r6-3", ends=3 * DAY)
    yield _job(7.5 * DAY, "speech/asr-large", "h100", half, on="h100-r5-2")
    yield _job(36, "speech/tts", "h100", whole_gpus(6), on="h100-r6-2")
    yield _job(19 * DAY, "serving/chat-70b", "h100", half, pods=2, priority="high", on="h100-r6-1")
    yield _job(9 * DAY, "vision/detector", "a100", node, on="a100-1")
    yield _job(60, "vision/segmenter", "a100", half, on="a100-2")
    for index in range(1, 5):
        yield _job(30 - index, f"vision/sweep-{index}", "a100", whole_gpus(1), priority="low", on="a100-2")
    yield _job(11 * DAY, "speech/diarize", "a100", whole_gpus(2), pods=3, on="a100-3")
    yield _job(8 * DAY + 3, "recsys/two-tower", "a100", half, on="a100-2", ends=5 * DAY)


def _inference() -> Iterator[Arrival]:
    host = {"cpu": "4", "memory": "32Gi"}
    yield _job(16 * DAY, "serving/chat-8b", "h100-dra", host, pods=9, priority="high", claim="mig-4g")
    yield _job(13 * DAY, "serving/rerank", "h100-dra", host, pods=6, priority="high", claim="mig-2g")
    yield _job(6 * DAY, "serving/guardrail", "h100-dra", host, pods=6, priority="high", claim="mig-1g")
    yield _job(21 * DAY, "serving/ocr", "a100-mig", _small(MIG_1G), pods=12, priority="high", on="a100-mig-1")
    yield _job(18 * DAY, "serving/translate", "a100-mig", _small(MIG_2G), pods=8, priority="high")
    yield _job(15 * DAY, "serving/captions", "a100-mig", _small(MIG_3G), pods=10, priority="high")


def _notebooks(random: Random) -> Iterator[Arrival]:
    counts = {SHARE: 36, MIG_1G: 10, MIG_2G: 4, MIG_3G: 6}
    resources = [resource for resource, count in counts.items() for _ in range(count)]
    random.shuffle(resources)
    times = sorted((random.uniform(14, 14 * DAY) for _ in resources), reverse=True)
    for index, (at, resource) in enumerate(zip(times, resources, strict=True), 101):
        yield _job(at, f"notebooks/lab-{index}", "l4" if resource == SHARE else "a100-mig", _small(resource))
    # A dump's clock is its latest timestamp.
    yield _job(7 * DAY, "notebooks/tutorial-1", "l4", _small(SHARE), ends=6 * DAY)
    yield _job(0, "notebooks/tutorial-2", "l4", _small(SHARE))


def _stuck() -> Iterator[Arrival]:
    """The first two hold quota and never run. The others wait."""
    node, host = whole_gpus(8), {"cpu": "4", "memory": "32Gi"}
    yield _job(3 * DAY + 2, "recsys/embeddings", "a100", whole_gpus(4) | {"memory": "1200Gi"})
    yield _job(27, "serving/chat-34b", "h100-dra", host, claim="mig-7g-pair")
    yield _job(8 * DAY + 5, "llm/pretrain-400b", "h100", node, pods=16, topology={"preferred": BLOCK})
    yield _job(11, "llm/long-context", "h100", node, priority="low")
    yield _job(17, "vision/ablation", "h100", node, pods=2, priority="low", topology=ONE_RACK)
    yield _job(22, "speech/multilingual", "a100", whole_gpus(4))
    for index, at in enumerate((7 * DAY + 9, 49), 1):
        yield _job(at, f"speech/transcribe-{index}", "a100", whole_gpus(1) | {"ephemeral-storage": "200Gi"})
    yield _job(2 * DAY + 6, "vision/finetune-clip", "a100", whole_gpus(2), queue="mian")
    yield _job(8, "recsys/backfill", "a-100", whole_gpus(1))
    yield _job(5, "serving/summarize", "h100-dra", host, claim="mig-3g")
    for index in range(1, 4):
        yield _job(13 - 3 * index, f"notebooks/finetune-{index}", "a100-mig", _small(MIG_3G))
    yield _job(3, "notebooks/profiling", "a100-mig", _small(MIG_2G))


def arrivals(seed: int) -> list[Arrival]:
    return [*_training(), *_inference(), *_notebooks(Random(seed)), *_stuck()]
