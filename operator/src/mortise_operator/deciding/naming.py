"""Works out the parts of a status that are about a model's names: its aliases, fallbacks and adapters."""

from collections.abc import Iterator

from mortise_common.api.adapter import Adapter
from mortise_common.api.names import fallback_names, qualified
from mortise_operator.api.status import AdapterStatus, Condition
from mortise_operator.deciding.observed import Observed


def name_conditions(seen: Observed) -> Iterator[Condition]:
    """Yields `Aliased` and `FallbacksFound`, for a model that has aliases and one that has fallbacks."""
    if lost := [taken for alias in seen.spec.aliases if (taken := _taken(seen, alias))]:
        yield Condition.of("Aliased", False, "AliasTaken", "; ".join(lost))
    elif seen.spec.aliases:
        yield Condition.of("Aliased", True, "AliasesFree", "every alias leads to this model")
    if unknown := [name for name in fallback_names(seen.claimant, seen.claims) if name not in seen.claims]:
        yield Condition.of("FallbacksFound", False, "UnknownFallback", f"there is no model {', '.join(unknown)}")
    elif seen.spec.fallbacks:
        yield Condition.of("FallbacksFound", True, "FallbacksExist", "every fallback is a model")


def adapter_statuses(seen: Observed, *, has_workers: bool) -> list[AdapterStatus] | None:
    if seen.spec.adapters is None:
        return None
    if seen.adapters is None and seen.status.observed_generation == seen.generation:
        return seen.status.adapters  # a restart of the operator does not make them flicker
    return [_adapter_status(seen, adapter, has_workers) for adapter in seen.spec.adapters]


def adapted(adapters: list[AdapterStatus]) -> Condition:
    if failed := [f"{each.name}: {each.message}" for each in adapters if each.state == "Failed"]:
        return Condition.of("Adapted", False, "AdapterFailed", "; ".join(failed))
    if waiting := [each.name for each in adapters if each.state != "Loaded"]:
        return Condition.of("Adapted", False, "Pending", f"no worker has {', '.join(waiting)} yet")
    return Condition.of("Adapted", True, "AdaptersLoaded", "every adapter is loaded")


def _adapter_status(seen: Observed, adapter: Adapter, has_workers: bool) -> AdapterStatus:
    report, claim = (seen.adapters or {}).get(adapter.key), seen.claims.get(qualified(seen.team, adapter.name))
    if claim and (claim.adapter != adapter.key or seen.qualified_name not in claim.models):
        return AdapterStatus(name=adapter.name, state="Failed", message=f"the name leads to {claim.models[0]}")
    if not has_workers:
        return AdapterStatus(name=adapter.name, state="Pending")
    if report and report.fault:
        return AdapterStatus(name=adapter.name, state="Failed", message=report.fault)
    workers = report.workers if report else 0
    return AdapterStatus(name=adapter.name, state="Loaded" if workers else "Loading", workers=workers)


def _taken(seen: Observed, alias: str) -> str | None:
    claim = seen.claims.get(qualified(seen.team, alias))
    return f"{alias} leads to {claim.models[0]}" if claim and seen.qualified_name not in claim.models else None
