"""Persistent volumes, their claims and classes, and the attach limits of nodes. Where the data lives is never read."""

from typing import Literal, TypeVar

import msgspec
from msgspec.structs import replace

from planner.kube.meta import KubeObject, Model, object_key
from planner.kube.quantity import Quantity
from planner.kube.selectors import LabelSelector, NodeSelector, NodeSelectorTerm, Requirement

AccessMode = Literal["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"]
VolumeMode = Literal["Filesystem", "Block"]

NO_PROVISIONER = "kubernetes.io/no-provisioner"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
CLASS_ANNOTATION = "volume.beta.kubernetes.io/storage-class"
DEFAULT_CLASS_ANNOTATIONS = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)
STORAGE_ANNOTATIONS = (SELECTED_NODE, CLASS_ANNOTATION, *DEFAULT_CLASS_ANNOTATIONS)
MIGRATED_DRIVERS = {
    "kubernetes.io/aws-ebs": "ebs.csi.aws.com",
    "kubernetes.io/gce-pd": "pd.csi.storage.gke.io",
    "kubernetes.io/azure-disk": "disk.csi.azure.com",
    "kubernetes.io/cinder": "cinder.csi.openstack.org",
}
"""The CSI driver that has replaced each built-in kind of disk."""


def _bytes(amounts: dict[str, Quantity]) -> int:
    return amounts["storage"].value if "storage" in amounts else 0


class VolumeResources(Model, frozen=True):
    requests: dict[str, Quantity] = {}


class VolumeClaimSpec(Model, frozen=True):
    access_modes: tuple[AccessMode, ...] = ()
    resources: VolumeResources = VolumeResources()
    selector: LabelSelector | None = None
    storage_class_name: str | None = None
    """None asks for the default class, and "" for no class."""
    volume_attributes_class_name: str | None = None
    volume_mode: VolumeMode = "Filesystem"
    volume_name: str = ""

    @property
    def size(self) -> int:
        return _bytes(self.resources.requests)


class VolumeClaimTemplateMeta(Model, frozen=True):
    name: str = ""
    annotations: dict[str, str] = {}


class VolumeClaimTemplate(Model, frozen=True):
    metadata: VolumeClaimTemplateMeta = VolumeClaimTemplateMeta()
    spec: VolumeClaimSpec = VolumeClaimSpec()


class VolumePhase(Model, frozen=True):
    phase: str = ""


class PersistentVolumeClaim(KubeObject, frozen=True, kw_only=True):
    KIND = "PersistentVolumeClaim"
    API_VERSION = "v1"
    NAMESPACED = True

    spec: VolumeClaimSpec = VolumeClaimSpec()
    status: VolumePhase = VolumePhase()

    @property
    def is_bound(self) -> bool:
        return bool(self.spec.volume_name) and self.status.phase == "Bound"


class ClaimReference(Model, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""

    @property
    def key(self) -> str:
        return object_key(self.namespace, self.name)


class CsiSource(Model, frozen=True):
    driver: str = ""
    volume_handle: str = ""


class BuiltInDisk(Model, frozen=True):
    """A disk of a kind that Kubernetes once served itself. Only its presence matters."""


class VolumeNodeAffinity(Model, frozen=True):
    required: NodeSelector | None = None


class PersistentVolumeSpec(Model, frozen=True):
    access_modes: tuple[AccessMode, ...] = ()
    capacity: dict[str, Quantity] = {}
    claim_ref: ClaimReference | None = None
    node_affinity: VolumeNodeAffinity = VolumeNodeAffinity()
    persistent_volume_reclaim_policy: str = "Retain"
    storage_class_name: str = ""
    volume_attributes_class_name: str | None = None
    volume_mode: VolumeMode = "Filesystem"
    csi: CsiSource | None = None
    aws_elastic_block_store: BuiltInDisk | None = None
    gce_persistent_disk: BuiltInDisk | None = None
    azure_disk: BuiltInDisk | None = None
    cinder: BuiltInDisk | None = None


class PersistentVolume(KubeObject, frozen=True, kw_only=True):
    KIND = "PersistentVolume"
    API_VERSION = "v1"

    spec: PersistentVolumeSpec = PersistentVolumeSpec()
    status: VolumePhase = VolumePhase()

    @property
    def size(self) -> int:
        return _bytes(self.spec.capacity)

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(CLASS_ANNOTATION, self.spec.storage_class_name)

    @property
    def driver(self) -> str:
        """The CSI driver that attaches it, or ""."""
        spec = self.spec
        if spec.csi:
            return spec.csi.driver
        disks = (spec.aws_elastic_block_store, spec.gce_persistent_disk, spec.azure_disk, spec.cinder)
        return next((driver for disk, driver in zip(disks, MIGRATED_DRIVERS.values(), strict=True) if disk), "")


class TopologyRequirement(Model, frozen=True):
    key: str
    values: tuple[str, ...] = ()


class TopologyTerm(Model, frozen=True):
    match_label_expressions: tuple[TopologyRequirement, ...] = ()


class StorageClass(KubeObject, frozen=True, kw_only=True):
    KIND = "StorageClass"
    API_VERSION = "storage.k8s.io/v1"

    provisioner: str
    volume_binding_mode: Literal["Immediate", "WaitForFirstConsumer"] = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()

    @property
    def provisions(self) -> bool:
        return self.provisioner not in ("", NO_PROVISIONER)

    @property
    def driver(self) -> str:
        return MIGRATED_DRIVERS.get(self.provisioner, self.provisioner)

    @property
    def waits_for_pod(self) -> bool:
        return self.volume_binding_mode == "WaitForFirstConsumer"

    @property
    def is_default(self) -> bool:
        return any(self.metadata.annotations.get(key) == "true" for key in DEFAULT_CLASS_ANNOTATIONS)

    @property
    def allowed_nodes(self) -> NodeSelector | None:
        """Its `allowedTopologies` as a node selector; None if it allows every node."""
        terms = tuple(
            NodeSelectorTerm(
                tuple(
                    Requirement(expression.key, "In", expression.values) for expression in term.match_label_expressions
                )
            )
            for term in self.allowed_topologies
        )
        return NodeSelector(terms) if terms else None


class AttachLimit(Model, frozen=True):
    count: int | None = None


class NodeDriver(Model, frozen=True):
    name: str
    topology_keys: tuple[str, ...] | None = None
    allocatable: AttachLimit = AttachLimit()


class CSINodeSpec(Model, frozen=True):
    drivers: tuple[NodeDriver, ...] | None = None


class CSINode(KubeObject, frozen=True, kw_only=True):
    KIND = "CSINode"
    API_VERSION = "storage.k8s.io/v1"

    spec: CSINodeSpec = CSINodeSpec()


class ClaimSource(Model, frozen=True):
    claim_name: str = ""


class EphemeralSource(Model, frozen=True):
    template: VolumeClaimTemplate = msgspec.field(default=VolumeClaimTemplate(), name="volumeClaimTemplate")


class TemplateVolume(Model, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None


class TemplateVolumeList(Model, frozen=True):
    volumes: tuple[TemplateVolume, ...] = ()


class TemplateVolumes(Model, frozen=True):
    spec: TemplateVolumeList = TemplateVolumeList()


class Ordinals(Model, frozen=True):
    start: int = 0


class StatefulSetVolumes(Model, frozen=True):
    """The parts of a StatefulSet's spec that decide the claims of its pods."""

    volume_claim_templates: tuple[VolumeClaimTemplate, ...] = ()
    ordinals: Ordinals = Ordinals()
    template: TemplateVolumes = TemplateVolumes()


STORAGE_KINDS = (PersistentVolumeClaim.KIND, PersistentVolume.KIND, StorageClass.KIND, CSINode.KIND)
Object = TypeVar("Object", bound=KubeObject)


def keeping_binding(old: KubeObject | None, new: Object) -> Object:
    """Return an applied claim or volume with what binding it had set, which `kubectl apply` leaves alone."""
    if isinstance(old, PersistentVolumeClaim) and isinstance(new, PersistentVolumeClaim) and old.is_bound:
        return replace(new, spec=replace(old.spec, resources=new.spec.resources), status=old.status)
    if isinstance(old, PersistentVolume) and isinstance(new, PersistentVolume) and old.status.phase == "Bound":
        return replace(new, spec=replace(new.spec, claim_ref=old.spec.claim_ref), status=old.status)
    return new
