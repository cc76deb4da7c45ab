"""A model as discovery finds it."""

from dataclasses import dataclass
from typing import NamedTuple

from mortise_common.api.names import Claimant
from mortise_common.api.spec import ModelDeploymentSpec


class Outage(NamedTuple):
    """The operator's word that a model has no worker, and that none is on its way."""

    # The status's `outage`, and the reason of its `Available` condition.
    kind: str
    reason: str


@dataclass(frozen=True)
class Deployment:
    # As clients send it, so with its team before it.
    name: str
    spec: ModelDeploymentSpec
    # gRPC addresses of the workers that may be sent requests.
    addresses: frozenset[str]
    created: int = 0
    generation: int = 0
    outage: Outage | None = None
    # The model's namespace, unless that is the release's own.
    team: str = ""
    # The percentage of its shared aliases that the operator gives a canary, in place of its weight.
    canary_percent: float | None = None

    @property
    def claimant(self) -> Claimant:
        return Claimant(self.name, self.team, self.spec)
