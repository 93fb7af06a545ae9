"""Steps that choose nodes and change, drain or remove them. They export instructions, not manifests."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from planner.errors import InputError, suggest
from planner.kube.core import Node
from planner.kube.dra import ResourceSlice
from planner.kube.meta import Condition, KubeObject
from planner.kube.selectors import LabelSelector, Requirement
from planner.kube.strict import read_strictly, require
from planner.kube.taints import Taint
from planner.kube.validation.basics import check_label_value, check_qualified_name
from planner.placement.nodes import CORDON
from planner.snapshot.caveats import Caveat
from planner.snapshot.snapshot import Snapshot
from planner.text import counted, listed
from planner.topology.levels import levels
from planner.whatif.actions import Action, ApplyObject, EvictForTaints, EvictPods
from planner.whatif.export import Forget
from planner.whatif.steps.base import Context, Expansion, Step, find

EVERY_NODE = "*"
_WORD = r"[-\w./]"
_SET_TERM = re.compile(rf"({_WORD}+)\s+(in|notin)\s*\(([^()]*)\)")
_VALUE_TERM = re.compile(rf"({_WORD}+)\s*(==?|!=)\s*({_WORD}*)")
_KEY_TERM = re.compile(rf"(!?)\s*({_WORD}+)")


def label_selector(selector: object) -> LabelSelector:
    """Parse a selector from a mapping of labels, or from the text that `kubectl -l` takes."""
    if not isinstance(selector, str):
        return LabelSelector(match_labels=read_strictly(selector, dict[str, str], "selector"))
    return LabelSelector(match_expressions=tuple(_term(text.strip()) for text in re.split(r",(?![^()]*\))", selector)))


def _term(text: str) -> Requirement:
    if match := _SET_TERM.fullmatch(text):
        return Requirement(match[1], "In" if match[2] == "in" else "NotIn", tuple(map(str.strip, match[3].split(","))))
    if match := _VALUE_TERM.fullmatch(text):
        return Requirement(match[1], "NotIn" if match[2] == "!=" else "In", (match[3],))
    if match := _KEY_TERM.fullmatch(text):
        return Requirement(match[2], "DoesNotExist" if match[1] else "Exists")
    hint = "Write terms such as key=value, key!=value or key in (a,b), with commas between them."
    raise InputError(f"{text!r} is not a label selector", field="selector", mend=hint)


def in_domain(snapshot: Snapshot, nodes: list[Node], level: str, name: str) -> list[Node]:
    """Return the nodes in the named rack, block or zone. A short name works if it is unambiguous."""
    found = levels(snapshot)
    try:
        label = found.label(level)
    except InputError as error:
        error.field = level
        raise
    short = name.rpartition("/")[2]
    labelled = (node for node in nodes if not short or short in node.metadata.labels.values())
    domains = [(found.domain(node, label if level == "zone" else level), node) for node in labelled]
    matching = {domain for domain, _ in domains if name in (domain, domain.rpartition("/")[2])}
    problem = f"several {level}s are called {name!r}"
    require(len(matching) <= 1, level, problem, f"Name one of {listed(sorted(matching), 8)}.")
    return [node for domain, node in domains if domain in matching]


class NodeStep(Step, frozen=True, kw_only=True):
    """A step on the nodes that meet every criterion given."""

    MAIN = "nodes"

    nodes: tuple[str, ...] = ()
    selector: Any = None
    rack: str = ""
    block: str = ""
    zone: str = ""
    count: int | None = None
    """Only so many of them, the first by name."""

    def __post_init__(self) -> None:
        hint = f"Give nodes ('{EVERY_NODE}' for all), a selector, a rack, a block or a zone."
        require(self.nodes or self.selector or self._places, "", "no node is chosen", hint)
        require(self.count is None or self.count > 0, "count", f"{self.count} chooses no node", "Write 1 or more.")
        if self.selector is not None:
            label_selector(self.selector)

    @property
    def _places(self) -> list[tuple[str, str]]:
        return [place for place in (("zone", self.zone), ("block", self.block), ("rack", self.rack)) if place[1]]

    @property
    def choice(self) -> str:
        """The chosen nodes, in words."""
        selector = self.selector
        if isinstance(selector, dict):
            selector = ",".join(f"{key}={value}" for key, value in selector.items())
        named = "" if EVERY_NODE in self.nodes else listed(self.nodes)
        if self.count:
            named = counted(self.count, "node") + (f" of {named}" if named else "")
        places = [f"in {level} {name}" for level, name in reversed(self._places)]
        return " ".join([named or "every node", *([f"with {selector}"] if selector else []), *places])

    def chosen(self, snapshot: Snapshot) -> list[Node]:
        names = snapshot.all(Node) if not self.nodes or EVERY_NODE in self.nodes else set(self.nodes)
        nodes = [find(snapshot, Node, name, "nodes") for name in sorted(names)]
        require(nodes, "nodes", "the snapshot has no nodes", "Add the output of `kubectl get nodes -o json`.")
        for level, name in self._places:
            if not (inside := in_domain(snapshot, nodes, level, name)):
                label = levels(snapshot).label(level)
                known = {node.metadata.labels[label] for node in nodes if label in node.metadata.labels}
                raise InputError(f"no chosen node is in a {level} {name!r}", field=level, mend=suggest(name, known))
            nodes = inside
        if self.selector:
            nodes = _matching(nodes, label_selector(self.selector))
        problem = f"only {len(nodes)} of the {self.count} nodes asked for can be chosen"
        require(len(nodes) >= (self.count or 0), "count", problem, "Lower it, or widen the choice.")
        return nodes[: self.count]


def _matching(nodes: list[Node], selector: LabelSelector) -> list[Node]:
    if found := [node for node in nodes if selector.matches(node.metadata.labels)]:
        return found
    wanted = [f"{key}={value}" for key, value in selector.match_labels.items()]
    wanted += [f"{term.key}={term.values[0]}" for term in selector.match_expressions if term.operator == "In"]
    known = {f"{key}={value}" for node in nodes for key, value in node.metadata.labels.items()}
    hint = next((suggest(pair, known) for pair in wanted if pair not in known), "Loosen it.")
    raise InputError("it matches no node", field="selector", mend=hint)


UNREACHABLE = tuple(Taint("node.kubernetes.io/unreachable", effect) for effect in ("NoSchedule", "NoExecute"))
_KEY = r"[A-Za-z0-9][-\w./]*"
_TAINT = re.compile(rf"({_KEY})(?:=([-\w.]*))?:(NoSchedule|PreferNoSchedule|NoExecute)")


def parse_taint(text: str, field: str) -> Taint:
    if match := _TAINT.fullmatch(text):
        check_qualified_name(match[1], field, "taint key")
        check_label_value(match[2] or "", field)
        return Taint(match[1], match[3], match[2] or "")
    hint = "Write key=value:Effect or key:Effect, with NoSchedule, PreferNoSchedule or NoExecute."
    raise InputError(f"{text!r} is not a taint", field=field, mend=hint)


def check_labels(labels: dict[str, str], removed: Iterable[str] = ()) -> None:
    for key in (*labels, *removed):
        require(re.fullmatch(_KEY, key), "labels", f"{key!r} is not a label's key", "Use letters, digits and - _ . /")
        check_qualified_name(key, "labels")
    for key, value in labels.items():
        valid = re.fullmatch(r"([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)?", value)
        require(valid, f"labels.{key}", f"{value!r} is not a label's value", "Use up to 63 letters, digits and - _ .")


def _names(nodes: list[Node]) -> frozenset[str]:
    return frozenset(node.name for node in nodes)


def _command(verb: str, nodes: list[Node], *arguments: str) -> str:
    return "Run: " + shlex.join(["kubectl", verb, *(f"node/{node.name}" for node in nodes), *arguments])


def drain_flags(unmanaged: Sequence[str]) -> list[str]:
    """Return the flags without which `kubectl drain` stops, given the pods on the nodes that have no controller."""
    return ["--ignore-daemonsets", "--delete-emptydir-data", *(["--force"] if unmanaged else [])]


def drain_losses(unmanaged: Sequence[str]) -> str:
    """Say what a drain with those flags destroys."""
    lost = f" Its --force deletes the pods that no controller brings back: {listed(unmanaged, 12)}."
    return "The drain deletes the data in the pods' emptyDir volumes." + (lost if unmanaged else "")


def _tainted(node: Node, added: Iterable[Taint] = (), removed: Iterable[str] = ()) -> Node:
    new = {(taint.key, taint.effect): taint for taint in added}
    kept = [taint for taint in node.spec.taints if taint.key not in removed and (taint.key, taint.effect) not in new]
    return replace(node, spec=replace(node.spec, taints=(*kept, *new.values())))


def _cordoned(node: Node, cordoned: bool = True) -> ApplyObject:
    node = _tainted(node, added=[CORDON]) if cordoned else _tainted(node, removed=[CORDON.key])
    return ApplyObject(replace(node, spec=replace(node.spec, unschedulable=cordoned)))


class Cordon(NodeStep, frozen=True, kw_only=True):
    KEY = "cordon"

    def describe(self) -> str:
        return f"cordon {self.choice}"

    def expand(self, context: Context) -> Expansion:
        nodes = self.chosen(context.snapshot)
        return Expansion(tuple(map(_cordoned, nodes)), (_command("cordon", nodes),))


class Uncordon(NodeStep, frozen=True, kw_only=True):
    KEY = "uncordon"

    def describe(self) -> str:
        return f"uncordon {self.choice}"

    def expand(self, context: Context) -> Expansion:
        nodes = self.chosen(context.snapshot)
        return Expansion(tuple(_cordoned(node, False) for node in nodes), (_command("uncordon", nodes),))


class Drain(NodeStep, frozen=True, kw_only=True):
    KEY = "drain"

    def describe(self) -> str:
        return f"drain {self.choice}"

    def expand(self, context: Context) -> Expansion:
        nodes = self.chosen(context.snapshot)
        unmanaged = context.unmanaged_pods_on(_names(nodes))
        drain = Expansion(
            (*map(_cordoned, nodes), EvictPods(_names(nodes), within_budgets=True)),
            (_command("drain", nodes, *drain_flags(unmanaged)), drain_losses(unmanaged)),
        )
        drain += _held_up(context, nodes)
        if context.budgets_known:
            return drain
        message = "The snapshot lists no PodDisruptionBudgets. If the cluster has any, they may hold up the drain."
        unlisted = Caveat("not_modelled.disruption_budgets", "PodDisruptionBudget", message)
        return drain + Expansion(caveats=(unlisted,))


def _held_up(context: Context, nodes: list[Node], lead: str = "") -> Expansion:
    """Return a note and a warning if PodDisruptionBudgets keep a drain of the nodes from finishing."""
    if message := context.why_drain_waits(_names(nodes), map(_cordoned, nodes)):
        warning = Caveat("warning.drain_blocked", listed(sorted(_names(nodes))), lead + message)
        return Expansion(notes=(warning.message,), caveats=(warning,))
    return Expansion()


class Fail(NodeStep, frozen=True, kw_only=True):
    KEY = "fail"

    def describe(self) -> str:
        return f"fail {self.choice}"

    def expand(self, context: Context) -> Expansion:
        nodes = self.chosen(context.snapshot)
        lost = (Condition("Ready", "Unknown", "NodeStatusUnknown"),)
        failed = (replace(_tainted(node, UNREACHABLE), status=replace(node.status, conditions=lost)) for node in nodes)
        note = f"The failure of {listed(node.name for node in nodes)} is only simulated, so there is nothing to apply."
        return Expansion((*map(ApplyObject, failed), EvictPods(_names(nodes))), (note,))


class RemoveNodes(NodeStep, frozen=True, kw_only=True):
    KEY = "remove_nodes"

    def describe(self) -> str:
        return f"remove {self.choice}"

    def expand(self, context: Context) -> Expansion:
        nodes = self.chosen(context.snapshot)
        names = _names(nodes)
        slices = [key for key, item in context.snapshot.all(ResourceSlice).items() if item.spec.node_name in names]
        actions: list[Action] = [*map(_cordoned, nodes), EvictPods(names)]
        actions += [Forget("ResourceSlice", key) for key in sorted(slices)]
        actions += [Forget("Node", node.name) for node in nodes]
        note = f"Drain and retire {counted(len(nodes), 'node')}: {', '.join(sorted(names))}."
        return Expansion(tuple(actions), (note,)) + _held_up(
            context, nodes, "The nodes are removed here all the same. "
        )


class LabelNodes(NodeStep, frozen=True, kw_only=True):
    KEY = "label_nodes"

    labels: dict[str, str] = {}
    remove: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.labels or self.remove, "labels", "there is no label", "Give labels, or keys to remove.")
        check_labels(self.labels, self.remove)
        for key in self.remove:
            require(key not in self.labels, "remove", f"{key!r} is both set and removed", "Keep one.")

    @property
    def _changes(self) -> list[str]:
        return [*(f"{key}={value}" for key, value in self.labels.items()), *(f"{key}-" for key in self.remove)]

    def describe(self) -> str:
        return f"label {self.choice} with {listed(self._changes)}"

    def expand(self, context: Context) -> Expansion:
        nodes = self.chosen(context.snapshot)
        _require_present(self.remove, {key for node in nodes for key in node.metadata.labels}, "label")
        actions = []
        for node in nodes:
            labels = {key: value for key, value in node.metadata.labels.items() if key not in self.remove} | self.labels
            actions.append(ApplyObject(replace(node, metadata=replace(node.metadata, labels=labels))))
        return Expansion(tuple(actions), (_command("label", nodes, "--overwrite", *self._changes),))


class TaintNodes(NodeStep, frozen=True, kw_only=True):
    KEY = "taint_nodes"

    taints: tuple[str, ...] = ()
    """As kubectl writes them: `key=value:NoSchedule`."""
    remove: tuple[str, ...] = ()
    """Keys."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.taints or self.remove, "taints", "there is no taint", "Give taints, or keys to remove.")
        for text in self.taints:
            parse_taint(text, "taints")

    @property
    def _changes(self) -> list[str]:
        return [*self.taints, *(f"{key}-" for key in self.remove)]

    def describe(self) -> str:
        return f"taint {self.choice} with {listed(self._changes)}"

    def expand(self, context: Context) -> Expansion:
        nodes = self.chosen(context.snapshot)
        _require_present(self.remove, {taint.key for node in nodes for taint in node.spec.taints}, "taint")
        added = [parse_taint(text, "taints") for text in self.taints]
        evicting = tuple(taint for taint in added if taint.effect == "NoExecute")
        evictions = [EvictForTaints(_names(nodes), evicting)] if evicting else []
        return Expansion(
            (*(ApplyObject(_tainted(node, added, self.remove)) for node in nodes), *evictions),
            tuple(
                "Run: " + shlex.join(["kubectl", "taint", "nodes", *arguments]) for arguments in self._arguments(nodes)
            ),
        )

    def _arguments(self, nodes: list[Node]) -> Iterator[list[str]]:
        """Yield each command's arguments. kubectl refuses to remove a taint that a node lacks, or that it also sets."""
        for key in self.remove:
            yield [
                *sorted(node.name for node in nodes if any(taint.key == key for taint in node.spec.taints)),
                f"{key}-",
            ]
        if self.taints:
            yield [*sorted(_names(nodes)), "--overwrite", *self.taints]


def _require_present(keys: tuple[str, ...], known: set[str], what: str) -> None:
    for key in keys:
        require(key in known, "remove", f"no chosen node has the {what} {key!r}", suggest(key, known))


class Repartition(NodeStep, frozen=True, kw_only=True):
    KEY = "repartition"

    config: str = ""
    """The name of a mig-parted config, or `dynamic` for dynamic MIG under DRA."""
    profiles: dict[str, int] = {}
    """Instances of each profile on every GPU."""
    gpus: dict[str, dict[str, int]] = {}
    """Instances of each profile by GPU index; none turns MIG off. A GPU that is not listed stays as it is."""
    strategy: str = ""
    """The device plugin's MIG strategy: `single` or `mixed`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        ways = sum(map(bool, (self.config, self.profiles, self.gpus)))
        require(ways == 1, "", "the layout needs one source", "Give exactly one of config, profiles and gpus.")
        known = self.strategy in ("", "single", "mixed")
        require(known, "strategy", f"{self.strategy!r} is not a MIG strategy", "Write single or mixed.")
        for index in self.gpus:
            require(index.isdecimal(), "gpus", f"{index!r} is not a GPU's index", "Number them from 0.")

    def describe(self) -> str:
        per_gpu = " + ".join(f"{count} x {name}" for name, count in self.profiles.items())
        layout = self.config or (f"{per_gpu} per GPU" if per_gpu else f"new layouts on GPU {listed(self.gpus, 8)}")
        return f"repartition {self.choice} to {layout}"

    def expand(self, context: Context) -> Expansion:
        from planner.topology.repartition import repartition

        nodes = self.chosen(context.snapshot)
        layout: Any = self.config or self.profiles or {int(index): on or None for index, on in self.gpus.items()}
        result = repartition(context.snapshot, _names(nodes), layout, strategy=self.strategy or None)
        # The MIG manager stops every GPU client of a node, not only those on the GPUs that change.
        emptied = frozenset(result.changed)
        if not emptied:
            return Expansion(notes=(f"There is nothing to repartition: the layout of {self.choice} is that already.",))
        actions: list[Action] = [EvictPods(emptied, only_gpu_pods=True)]
        actions += [
            *(Forget(kind, key) for kind, key in result.remove),
            *(ApplyObject(one, one.raw) for one in result.put),
        ]
        displaced = sorted({workload or f"pod {pod}" for pod, workload, _ in context.gpu_pods_on(emptied)})
        where = listed(sorted(emptied))
        moved = f"Repartitioning {where} displaces {', '.join(displaced) or 'no work that the snapshot shows'}."
        relabelled = [one for one in result.put if not (isinstance(one, Node) and one.name in result.node_pools)]
        notes = [moved, *_repartition_notes(relabelled)]
        for pool in dict.fromkeys(result.node_pools.values()):
            replaced = listed(name for name, node_pool in result.node_pools.items() if node_pool == pool)
            notes.append(f"Without mig-parted a layout cannot change in place, so replace {replaced} with {pool}.")
        if self.config == "dynamic":
            notes.append(f"Turn on dynamic MIG in the DRA driver on {where}.")
        warnings = [Caveat("warning.displaced", where, moved)] if displaced else []
        return Expansion(tuple(actions), tuple(notes), (*result.caveats, *warnings))


def _repartition_notes(changed: list[KubeObject]) -> Iterator[str]:
    from planner.topology.migparted import CONFIG_LABEL

    by_config: dict[str, list[Node]] = {}
    for item in changed:
        if isinstance(item, Node):
            by_config.setdefault(item.metadata.labels.get(CONFIG_LABEL, ""), []).append(item)
        elif item.kind == "ConfigMap":
            yield (
                f"{item.title} holds the new layouts. Copy them into the MIG manager's own ConfigMap, or name this one "
                "in the GPU Operator's migManager.config.name and copy the layouts that other nodes use into it."
            )
    for config, nodes in by_config.items():
        yield _command("label", nodes, "--overwrite", f"{CONFIG_LABEL}={config}")
