"""From a node's totals of MIG instances back to a layout per GPU. The device plugin publishes only the totals."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

from planner.topology.mig import Counts, GpuModel, undominated_counts

Vector = tuple[int, ...]
MAX_STEPS = 50_000


def spread(model: GpuModel, totals: Counts, gpus: int) -> list[dict[str, int]] | None:
    """Counts for each of `gpus` GPUs that add up to the totals: the same on each if possible. None if none is found."""
    names = tuple(sorted(name for name, total in totals.items() if total))
    mixes = _mixes(model, names)
    wanted = tuple(totals[name] for name in names)
    if gpus and all(total % gpus == 0 for total in wanted):
        even = tuple(total // gpus for total in wanted)
        if any(all(have >= need for have, need in zip(mix, even, strict=True)) for mix in mixes):
            return [dict(zip(names, even, strict=True)) for _ in range(gpus)]
    found = _search(model, names, wanted, gpus)
    if found is None:
        return None
    layouts = [{name: count for name, count in zip(names, taken, strict=True) if count} for taken in found]
    return layouts + [{} for _ in range(gpus - len(layouts))]


def totals_of(layouts: Mapping[int, Counts | None]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for counts in layouts.values():
        totals.update({name.replace("+", "."): count for name, count in (counts or {}).items()})
    return totals


@lru_cache(maxsize=256)
def _mixes(model: GpuModel, names: tuple[str, ...]) -> list[Vector]:
    profiles = [model.profile(name) for name in names]
    return [tuple(mix.get(profile.name, 0) for profile in profiles) for mix in undominated_counts(profiles)]


def _search(model: GpuModel, names: tuple[str, ...], wanted: Vector, gpus: int) -> list[Vector] | None:
    """Depth first, fullest GPU first, with a bounded number of steps."""
    profiles = [model.profile(name) for name in names]
    mixes = _mixes(model, names)

    def compute(counts: Vector) -> int:
        return sum(profile.compute * count for profile, count in zip(profiles, counts, strict=True))

    def memory(counts: Vector) -> int:
        return sum(profile.size * count for profile, count in zip(profiles, counts, strict=True))

    seen: set[tuple[Vector, int]] = set()
    stack: list[tuple[Vector, list[Vector]]] = [(wanted, [])]
    while stack and len(seen) < MAX_STEPS:
        left, taken = stack.pop()
        room = gpus - len(taken)
        if not any(left):
            return taken
        if (left, room) in seen or compute(left) > room * model.compute_slices:
            continue
        if memory(left) > room * model.memory_slices:
            continue
        seen.add((left, room))
        for take in sorted({tuple(map(min, mix, left)) for mix in mixes}, key=lambda t: (compute(t), memory(t), t)):
            stack.append((tuple(have - gone for have, gone in zip(left, take, strict=True)), [*taken, take]))
    return None
