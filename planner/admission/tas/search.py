"""Choosing domains: find the level at which a pod set fits, then descend to the leaves."""

from __future__ import annotations

from bisect import bisect_right
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from planner.admission.tas.capacity import MAX_AMOUNT
from planner.admission.tas.room import Counts, DomainRoom
from planner.snapshot.nodes import Column, Mask


class Spread(Struct, frozen=True):
    """How a pod set is spread over one level."""

    places: dict[int, int]
    leader: int | None = None
    """The domain that also takes the leader."""


class Shortfall(NamedTuple):
    level: int
    slices: int
    """How many fit, as Kueue reports it."""


class DomainSearch:
    """Picks domains. Best fit takes the emptiest and ends on the tightest; least free takes the fullest first."""

    def __init__(self, room: DomainRoom, *, least_free: bool) -> None:
        self.room, self.least_free = room, least_free

    def run(self, count: int) -> Spread | Shortfall:
        """Return the workers in each leaf, or the shortfall. Pods that fill no slice are left out, as in Kueue."""
        room, tree, shape = self.room, self.room.tree, self.room.shape
        slices = count // shape.slice_size
        if not slices and not room.has_leader:
            return Spread({})
        level = shape.level
        while (share := self._single_domain(level, slices)) is None:
            if shape.required:
                return Shortfall(level, self._most_in_one(level))
            if level == 0 or shape.unconstrained:
                spread = self._several_domains(level, slices)
                if isinstance(spread, Shortfall):
                    return spread
                share = spread
                break
            level -= 1
        # Down to the slice level the split made above is forgotten: the chosen domains pool their children.
        for parent_level in range(level, shape.slice_level):
            pool = tree.children(parent_level, list(share.places))
            share = self._divide(parent_level + 1, pool, slices, room.has_leader)
        for parent_level in range(shape.slice_level, tree.lowest):
            share = self._divide_each(parent_level, share)
        size = room.place_size(tree.lowest)
        return Spread({leaf: places * size for leaf, places in sorted(share.places.items()) if places}, share.leader)

    def _single_domain(self, level: int, slices: int) -> Spread | None:
        if self.room.has_leader:
            can_lead, counts = self.room.led(level)
            domain = _tightest(counts, can_lead & (counts.places >= slices))
            return None if domain is None else Spread({domain: slices}, domain)
        counts = self.room.alone(level)
        domain = _tightest(counts, counts.places >= slices)
        return None if domain is None else Spread({domain: slices})

    def _most_in_one(self, level: int) -> int:
        places = self.room.alone(level).places
        return int(places[self._by_room_to_lead(level)[0]] if self.room.has_leader else places.max())

    def _by_room_to_lead(self, level: int) -> Column:
        can_lead, counts = self.room.led(level)
        return np.lexsort((counts.pods, counts.places if self.least_free else -counts.places, ~can_lead))

    def _several_domains(self, level: int, slices: int) -> Spread | Shortfall:
        places = self.room.alone(level).places
        total = int(places.sum())
        if not self.room.has_leader:
            if total < slices:
                return Shortfall(level, total)
            return self._divide(level, places.nonzero()[0], slices, False)
        can_lead, led = self.room.led(level)
        ranked = self._by_room_to_lead(level)
        hosts = ranked[(can_lead & (total - places + led.places >= slices))[ranked]]
        if not len(hosts):
            first = ranked[0]
            return Shortfall(level, int(total - places[first] + led.places[first]) if can_lead[first] else 0)
        return self._around_leader(level, self._rank(level, self.room.tree.numbers[: len(places)]), hosts[0], slices)

    def _divide_each(self, level: int, share: Spread) -> Spread:
        """Return the spread one level down. Below the slice level, each domain divides its own pods."""
        scale = self.room.place_size(level) // self.room.place_size(level + 1)
        places: dict[int, int] = {}
        leader = None
        for parent, held in share.places.items():
            leads = parent == share.leader
            if held or leads:
                part = self._divide(level + 1, self.room.tree.children(level, [parent]), held * scale, leads)
                places.update(part.places)
                leader = part.leader if leads else leader
        return Spread(places, leader)

    def _divide(self, level: int, domains: Column, wanted: int, with_leader: bool) -> Spread:
        """Spread `wanted` over the domains, which are in path order and have enough room between them."""
        ranked = self._rank(level, domains)
        if not with_leader:
            return Spread(self._fill(level, ranked, wanted))
        can_lead, led = self.room.led(level)
        alone, beside, leads = self.room.alone(level).places[ranked], led.places[ranked], can_lead[ranked]
        host = int((leads & (alone.sum() - alone + beside >= wanted)).argmax())
        if beside[host] >= wanted and not self.least_free:
            tightest = int(np.where(leads & (beside >= wanted), beside, MAX_AMOUNT).argmin())
            host = tightest if beside[tightest] < beside[host] else host
        return self._around_leader(level, ranked, ranked[host], wanted)

    def _around_leader(self, level: int, ranked: Column, host: np.int64, wanted: int) -> Spread:
        beside = min(wanted, int(self.room.led(level)[1].places[host]))
        others = self._fill(level, ranked[ranked != host], wanted - beside) if wanted > beside else {}
        return Spread({int(host): beside, **others}, int(host))

    def _rank(self, level: int, domains: Column) -> Column:
        """Sort domains by slices, as the policy says, then by fewest pods, then by path."""
        counts = self.room.alone(level)
        pods = counts.pods[domains]
        if level > self.room.shape.slice_level:
            return domains[pods.argsort(kind="stable")]
        if counts.places is counts.pods:
            return domains[(pods if self.least_free else -pods).argsort(kind="stable")]
        places = counts.places[domains]
        return domains[np.lexsort((pods, places if self.least_free else -places))]

    def _fill(self, level: int, ranked: Column, wanted: int) -> dict[int, int]:
        """Fill domains in rank order, and return what each takes. Best fit puts the rest in the tightest."""
        sizes: list[int] = self.room.alone(level).places[ranked].tolist()
        # Full domains rank first under least free. They stay in the share only where a leader may yet need them.
        position = 0 if self.room.has_leader or sizes[0] else bisect_right(sizes, 0)
        first = position
        while sizes[position] < wanted:
            wanted -= sizes[position]
            position += 1
        taken = dict(zip(ranked[first:position].tolist(), sizes[first:position], strict=True))
        if not self.least_free:
            position = sizes.index(min([size for size in set(sizes[position:]) if size >= wanted]), position)
        taken[int(ranked[position])] = wanted
        return taken


def _tightest(counts: Counts, fitting: Mask) -> int | None:
    """Return the fitting domain with the fewest slices, then the fewest pods, then the first path; or None."""
    candidates = fitting.nonzero()[0]
    if not len(candidates):
        return None
    if counts.places is not counts.pods:
        places = counts.places[candidates]
        candidates = candidates[places == places.min()]
    return int(candidates[counts.pods[candidates].argmin()])
