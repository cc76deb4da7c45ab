"""The operator's two loops: one reconciles the namespaces, and one follows the gateways' reports.

Each pass lists the namespaces afresh and trusts no cache. Watches only say that a pass is due, and one also runs
on a timer, so a missed event, a silent watch or a restart delays a change and never loses it.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from mortise_common.api.names import Claim, claims, qualified
from mortise_common.api.spec import ModelDeployment
from mortise_common.kubernetes import KubernetesClient, KubernetesError, Object
from mortise_common.runtime.throttle import Throttle
from mortise_operator.acting.reporting import publish_out_of_service
from mortise_operator.acting.teams import TeamSecrets
from mortise_operator.api.status import Status
from mortise_operator.building.defaults import WorkerDefaults
from mortise_operator.building.overlay import OverlayError
from mortise_operator.control import metrics
from mortise_operator.control.reconciler import Reconciler
from mortise_operator.control.upgrade_gate import UpgradeGate
from mortise_operator.deciding.observed import Observed, Peer
from mortise_operator.observing.gateways import Gateways, Load
from mortise_operator.observing.listing import Listing

logger = logging.getLogger(__name__)

_RESYNC_SECONDS = 10.0
_PAUSE_SECONDS = 0.5  # gathers a burst of events into one pass
_RETRY_SECONDS = 2.0
_LOAD_POLL_SECONDS = 1.0


@dataclass(frozen=True)
class Scope:
    """What an operator is in charge of."""

    teams: Sequence[str] = ()
    # How many sleeping models may be trying a new template at once.
    trials: int = 2
    # Whether it is this operator's turn to act, where there are several.
    leads: Callable[[], bool] = lambda: True


class Controller:
    def __init__(
        self, client: KubernetesClient, gateways: Gateways, defaults: WorkerDefaults, scope: Scope | None = None
    ) -> None:
        self._client = client
        self._gateways = gateways
        self._defaults = defaults
        self._scope = scope or Scope()
        self._due = asyncio.Event()
        # By team and uid.
        self._reconcilers: dict[tuple[str, str], Reconciler] = {}
        self._team_secrets = TeamSecrets(defaults.team_secret)
        self._warnings = Throttle()
        self._load: Load | None = None
        self.gate = UpgradeGate(defaults.release)
        self.last_pass = time.monotonic()

    def request_pass(self) -> None:
        self._due.set()

    async def reconcile_for_ever(self) -> None:
        while True:
            self._due.clear()
            try:
                with metrics.PASS_SECONDS.time():
                    await self._pass()
            except KubernetesError as error:
                logger.warning("cannot read the namespace: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)
                self.request_pass()
            self.last_pass = time.monotonic()
            await asyncio.sleep(_PAUSE_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._due.wait(), _RESYNC_SECONDS)

    async def follow_load_for_ever(self) -> None:
        while True:
            before = self._load
            load = self._load = await self._gateways.load()
            if not before or (before.adapters, before.same_protocol) != (load.adapters, load.same_protocol):
                self.request_pass()
            for reconciler in self._reconcilers.values():
                reconciler.observe(load)
            await asyncio.sleep(_LOAD_POLL_SECONDS)

    async def _pass(self) -> None:
        listings = [await Listing.read(self._client, ""), *await self._list_teams()]
        statuses = _statuses(listings)
        self.gate.look_at(statuses)
        if not self._scope.leads():  # a standby has no models, so its reconcilers and its series go
            listings, statuses = [], {}
        metrics.MODELS.show(statuses)
        listed = {(listing.team, model["metadata"]["uid"]) for listing in listings for model in listing.models}
        for key in self._reconcilers.keys() - listed:
            self._reconcilers.pop(key).close()
        if listings:
            await self._reconcile_all(listings, statuses)
            metrics.LAST_PASS.set_to_current_time()

    async def _list_teams(self) -> list[Listing]:
        """Lists the teams' namespaces. One that cannot be read must not hold up the others."""
        listings = []
        for team in self._scope.teams:
            try:
                listings.append(await Listing.read(self._client, team))
                if self._scope.leads():
                    await self._team_secrets.ensure(listings[-1].client)
            except KubernetesError as error:
                metrics.RECONCILE_FAILED.inc()
                if self._warnings.allows():
                    logger.warning("cannot serve the namespace %s: %s", team, error)
        return listings

    async def _reconcile_all(self, listings: list[Listing], statuses: dict[str, Status]) -> None:
        observed: list[Observed] = []
        for listing in listings:
            for model in listing.models:
                with _isolated(listing.team, model):
                    try:
                        spec = ModelDeployment.from_cluster(model).spec
                    except ValueError as error:
                        await self._refuse(listing.team, model, error)
                    else:
                        observed.append(await listing.observe(model, spec))
        observed.sort(key=lambda seen: (seen.model["metadata"]["creationTimestamp"], seen.qualified_name))
        settled = claims(seen.claimant for seen in observed)
        peers = {seen.qualified_name: _as_peer(seen, statuses) for seen in observed}

        for seen in observed:
            if not self._scope.leads():
                return
            name = seen.qualified_name
            trying = sum(bool(status.trial and not status.trial.failed) for status in statuses.values())
            adapters = self._load.adapters if self._load else None
            among_others = replace(
                seen,
                claims=settled,
                peers=[peers[other] for other in _sharing_with(name, settled)],
                may_try=trying < self._scope.trials,
                gateways_follow=bool(self._load and self._load.same_protocol),
                adapters=None if adapters is None else adapters.get(name, {}),
            )
            with _isolated(seen.team, seen.model):
                try:
                    statuses[name] = await self._reconciler(seen).reconcile(among_others)
                except OverlayError as error:
                    await self._refuse(seen.team, seen.model, error)
                metrics.RECONCILED.inc()

    async def _refuse(self, team: str, model: Object, error: Exception) -> None:
        client = self._client.of_team(team)
        await publish_out_of_service(client, model, "InvalidSpec", str(error), release=self._defaults.release)

    def _reconciler(self, seen: Observed) -> Reconciler:
        key = seen.team, seen.model["metadata"]["uid"]
        if key not in self._reconcilers:
            defaults = self._defaults.for_team() if seen.team else self._defaults
            client = self._client.of_team(seen.team)
            self._reconcilers[key] = Reconciler(client, self._gateways, defaults, self.request_pass)
        return self._reconcilers[key]


@contextmanager
def _isolated(team: str, model: Object) -> Iterator[None]:
    """Logs and counts one model's failure, which must not hold up the other models."""
    name = qualified(team, model["metadata"]["name"])
    try:
        yield
    except KubernetesError as error:
        # A conflict means that something changed since the listing, and that change brings another pass.
        if error.status in (404, 409):
            logger.debug("%s: %s", name, error)
        else:
            logger.warning("%s: %s", name, error)
            metrics.RECONCILE_FAILED.inc()
    except Exception:
        logger.exception("%s: cannot be reconciled", name)
        metrics.RECONCILE_FAILED.inc()


def _statuses(listings: list[Listing]) -> dict[str, Status]:
    statuses = {}
    for listing in listings:
        for model in listing.models:
            with suppress(ValueError):  # the model's reconcile reports that
                statuses[qualified(listing.team, model["metadata"]["name"])] = Status.of(model)
    return statuses


def _as_peer(seen: Observed, statuses: Mapping[str, Status]) -> Peer:
    canary = statuses.get(seen.qualified_name, Status()).canary
    return Peer(seen.qualified_name, seen.spec.weight or 0, promoted=bool(canary and canary.phase == "Promoted"))


def _sharing_with(name: str, settled: Mapping[str, Claim]) -> list[str]:
    return sorted({other for claim in settled.values() if name in claim.models for other in claim.models} - {name})
