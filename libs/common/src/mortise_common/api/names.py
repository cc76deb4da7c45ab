"""The rules by which a name that a client sends leads to a model. The gateway and the operator both follow them."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from mortise_common.api.spec import ModelDeploymentSpec


def qualified(team: str, name: str) -> str:
    """Returns a name as clients send it. `team` is the model's namespace, or empty for the release's own."""
    return f"{team}/{name}" if team else name


class Claimant(NamedTuple):
    """A model, under its qualified name."""

    name: str
    team: str
    spec: ModelDeploymentSpec


@dataclass
class Claim:
    """The models that a name leads to, oldest first. Only an alias of models with weights has more than one."""

    models: list[str] = field(default_factory=list)
    # The name is that of the model's adapter with this key.
    adapter: str | None = None


def claims(models: Iterable[Claimant]) -> dict[str, Claim]:
    """Settles the names of models that come oldest first. A model's own name wins, and then the older claim."""
    models = list(models)
    settled = {model.name: Claim([model.name]) for model in models}
    # The team of each alias whose first model has a weight.
    shared: dict[str, str] = {}
    for name, team, spec in models:
        for adapter in spec.adapters or ():
            settled.setdefault(qualified(team, adapter.name), Claim([name], adapter.key))
        for alias in dict.fromkeys(qualified(team, each) for each in spec.aliases):
            if alias not in settled:
                settled[alias] = Claim([name])
                if spec.weight is not None:
                    shared[alias] = team
            elif spec.weight is not None and shared.get(alias) == team:
                settled[alias].models.append(name)
    return settled


def fallback_names(model: Claimant, known: Container[str]) -> list[str]:
    """Returns the names of a model's fallbacks. A name of its own team comes before the same name of the release."""
    own = {name: qualified(model.team, name) for name in model.spec.fallbacks}
    return [theirs if theirs in known else name for name, theirs in own.items()]
