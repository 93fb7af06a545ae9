"""Where a node stands: the levels of Kueue's Topology objects, or else of well-known labels."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from planner.errors import InputError, suggest
from planner.kube.core import Node
from planner.kube.queues import KueueTopology
from planner.kube.selectors import HOSTNAME
from planner.snapshot.snapshot import Snapshot

Path = tuple[tuple[str, str], ...]
"""Labels and their values, widest level first."""

ZONE = "topology.kubernetes.io/zone"
_CLIQUE = "nvidia.com/gpu.clique"
"""The nodes whose GPUs share one NVLink domain."""
_REGION = "topology.kubernetes.io/region"
# Widest first. Topograph numbers its tiers from the node outwards, AWS its layers from the top.
_WELL_KNOWN = (
    ("cloud.google.com/gce-topology-block", "cloud.google.com/gce-topology-subblock"),
    tuple(f"topology.k8s.aws/network-node-layer-{layer}" for layer in range(1, 5)),
    tuple(f"fabric.topograph.run/tier-{tier}" for tier in range(3, -1, -1)),
    tuple(f"network.topology.nvidia.com/{level}" for level in ("core", "spine", "leaf")),
)
_NAMED = {
    "rack": re.compile(r"(.*[/._-])?(rack|sub-?block)(-?(id|name))?"),
    "block": re.compile(r"(.*[/._-])?(?<!sub-)block(-?(id|name))?"),
}


def short_name(label: str) -> str:
    """Return `rack` for `cloud.provider.com/topology-rack`."""
    return re.sub(r"^(gce-)?topology-|^gpu\.(?=clique$)", "", label.rpartition("/")[2])


def _label_for(role: str, chain: Sequence[str], named: Mapping[str, Sequence[str]]) -> str:
    """Return the label so named, or else the narrowest level for a rack and the one above it for a block."""
    if named[role]:
        return next((key for key in named[role] if key in chain), named[role][0])
    inner = [label for label in chain if label not in (ZONE, _REGION) and short_name(label) != "host"]
    if role == "rack":
        return inner[-1] if inner and inner[-1] not in named["block"] else ""
    rack = _label_for("rack", chain, named)
    return inner[inner.index(rack) - 1] if rack in inner[1:] else ""


def label_among(chain: Sequence[str], role: str) -> str:
    """Return which of these levels, widest first, is the `rack` or the `block`; empty if none is."""
    return _label_for(role, chain, {name: list(filter(pattern.fullmatch, chain)) for name, pattern in _NAMED.items()})


class Levels:
    def __init__(self, snapshot: Snapshot) -> None:
        nodes = sorted(snapshot.all(Node).values(), key=lambda node: node.name)
        declared = {
            tuple(label for label in topology.levels if label != HOSTNAME)
            for topology in snapshot.all(KueueTopology).values()
        }
        self._declared = sorted(filter(None, declared), key=lambda labels: (-len(labels), labels))
        # Nodes with the same label keys have the same levels.
        key_sets = Counter(tuple(node.metadata.labels) for node in nodes)
        self._keys = sorted({key for keys in key_sets for key in keys})
        self._named = {role: list(filter(pattern.fullmatch, self._keys)) for role, pattern in _NAMED.items()}
        chain_of = {keys: self._find_chain(keys) for keys in key_sets}
        self._paths: dict[str, Path] = {}
        for node in nodes:
            labels = node.metadata.labels
            self._paths[node.name] = tuple([(label, labels[label]) for label in chain_of[tuple(labels)]])
        chains = sorted(set(chain_of.values()), key=lambda chain: (-len(chain), chain))
        self.labels = tuple(dict.fromkeys(label for chain in chains for label in chain))
        """Every level in use, widest first."""
        prefixes = {path[: depth + 1] for path in set(self._paths.values()) for depth in range(len(path))}
        self._uses = Counter(prefix[-1] for prefix in prefixes)
        self._roles: Counter[tuple[str, str]] = Counter()
        for keys, count in key_sets.items():
            for role in _NAMED:
                if label := self._label_in(keys, chain_of[keys], role):
                    self._roles[role, label] += count

    def _find_chain(self, labels: Collection[str]) -> tuple[str, ...]:
        chain = next((chain for chain in self._declared if all(label in labels for label in chain)), None)
        if chain is None:
            known = (tuple(label for label in family if label in labels) for family in _WELL_KNOWN)
            block, rack = (next((key for key in self._named[role] if key in labels), "") for role in ("block", "rack"))
            family = next(filter(None, known), None)
            # An NVLink domain lies within a cloud's network levels, but may span racks.
            chain = (ZONE, *family, _CLIQUE) if family else (ZONE, block, _CLIQUE, rack)
        return tuple(label for label in chain if label in labels)

    def path(self, node: Node) -> Path:
        return self._paths.get(node.name, ())

    def _role(self, node: Node, role: str) -> str:
        return self._label_in(node.metadata.labels, [label for label, _ in self.path(node)], role)

    def _label_in(self, labels: Collection[str], chain: Sequence[str], role: str) -> str:
        named = {name: [key for key in keys if key in labels] for name, keys in self._named.items()}
        return _label_for(role, chain, named)

    def label_on(self, node: Node, level: str) -> str:
        """Return the node's label for `rack`, `block` or a label's own name; empty if it has none."""
        return self._role(node, level) if level in _NAMED else level if level in node.metadata.labels else ""

    @property
    def node_labels(self) -> list[str]:
        """The key of every label that some node has."""
        return sorted(self._keys)

    def label(self, level: str) -> str:
        """Return the node label behind `rack`, `block`, `zone`, a level's short name or a label's own name."""
        if level in self._keys:
            return level
        if used := [label for (role, label), _ in self._roles.most_common() if role == level]:
            return used[0]
        known = (*self.labels, ZONE, _REGION, _CLIQUE)
        by_short_name = {short_name(label): label for label in known if label in self._keys}
        if level in by_short_name:
            return by_short_name[level]
        hint = suggest(level, [*by_short_name, *self._keys])
        if level in (*_NAMED, "zone"):
            hint = "Name a node label instead, or add Kueue's Topology objects to the snapshot."
        raise InputError(f"no node has a level or label {level!r}", mend=hint)

    def domain(self, node: Node, level: str) -> str:
        """Return the node's place at a level, with the wider ones in front where the name alone is not unique."""
        label = self._role(node, level) if level in _NAMED and level not in node.metadata.labels else level
        value = node.metadata.labels.get(label, "")
        path = self.path(node)
        if self._uses[label, value] > 1 and (label, value) in path:
            return "/".join(value for _, value in path[: path.index((label, value)) + 1])
        return value

    def rack(self, node: Node) -> str:
        return self.domain(node, "rack")

    def block(self, node: Node) -> str:
        return self.domain(node, "block")


def levels(snapshot: Snapshot) -> Levels:
    return snapshot.derived(Levels, "Node", "Topology")
