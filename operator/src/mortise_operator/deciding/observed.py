"""One ModelDeployment, and all that the cluster and the gateways say that bears on it."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from mortise_common.api.names import Claim, Claimant, qualified
from mortise_common.api.report import AdapterReport
from mortise_common.api.spec import ModelDeploymentSpec
from mortise_common.kubernetes import Object, Resource
from mortise_operator.api.status import Status
from mortise_operator.building.workers import WORKLOADS


class Peer(NamedTuple):
    """Another version, which shares an alias with the model."""

    name: str
    weight: int
    promoted: bool


@dataclass(frozen=True)
class Observed:
    model: Object
    spec: ModelDeploymentSpec
    children: Mapping[Resource, Object] = field(default_factory=dict)
    pods: Sequence[Object] = ()
    # The pods that take no requests: followers, and that of a prefetch.
    helpers: Sequence[Object] = ()
    pod_autoscalers: Sequence[Object] = ()
    # Its namespace, unless that is the release's own.
    team: str = ""
    claims: Mapping[str, Claim] = field(default_factory=dict)
    peers: Sequence[Peer] = ()
    # The nodes of its pods that are being drained, or None if the operator may not read nodes.
    drained_nodes: Set[str] | None = None
    has_group_crd: bool = True
    # Fewer sleeping models are trying a new template than may at once.
    may_try: bool = True
    # Every gateway can talk to workers of the operator's own release.
    gateways_follow: bool = True
    # By key, or None until a gateway has said.
    adapters: Mapping[str, AdapterReport] | None = None
    # By model, the outcomes of requests during the canary's current step.
    outcomes: Mapping[str, Counter[str]] = field(default_factory=dict)
    refusal: str | None = None  # why a child could not be written

    @property
    def name(self) -> str:
        return str(self.model["metadata"]["name"])

    @property
    def qualified_name(self) -> str:
        """The name that clients and gateways have for the model."""
        return qualified(self.team, self.name)

    @property
    def generation(self) -> int:
        return int(self.model["metadata"]["generation"])

    @property
    def claimant(self) -> Claimant:
        return Claimant(self.qualified_name, self.team, self.spec)

    @cached_property
    def status(self) -> Status:
        return Status.of(self.model)

    @property
    def workload(self) -> Object | None:
        """Its Deployment or LeaderWorkerSet."""
        return next((self.children[kind] for kind in WORKLOADS if kind in self.children), None)

    @property
    def replicas(self) -> int:
        """The workload's count without successors, or what it last was if the workload has been deleted."""
        if not self.workload:
            return self.status.desired_replicas
        return max(0, int(self.workload["spec"]["replicas"]) - self.status.successors)
