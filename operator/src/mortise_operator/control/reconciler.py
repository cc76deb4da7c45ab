"""Carries out the plan for one ModelDeployment."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime

from mortise_common.kubernetes import MODEL_DEPLOYMENTS, WAKE_ANNOTATION, KubernetesClient
from mortise_operator.acting.children import ChildRefusedError, Children
from mortise_operator.acting.reporting import Event, publish_status, record
from mortise_operator.api.status import CanaryState, Status
from mortise_operator.building.defaults import WorkerDefaults
from mortise_operator.deciding import canaries
from mortise_operator.deciding.autoscaler import Autoscaler
from mortise_operator.deciding.observed import Observed
from mortise_operator.deciding.plan import Plan, WarmupOutcome, plan
from mortise_operator.deciding.upstreams import plan_upstream
from mortise_operator.observing.gateways import Gateways, Load
from mortise_operator.observing.upstream_watch import UpstreamWatch

_WARMUP_RETRY_SECONDS = 3


class Reconciler:
    """Reconciles one model, and holds what is known of it beyond its status. Losing that costs only a delay."""

    def __init__(
        self, client: KubernetesClient, gateways: Gateways, defaults: WorkerDefaults, request_pass: Callable[[], None]
    ) -> None:
        self._client = client
        self._gateways = gateways
        self._defaults = defaults
        self._request_pass = request_pass
        self._children = Children(client)
        self._seen: Observed | None = None
        self._autoscaler: Autoscaler | None = None
        self._demand = 0
        self._proving = False
        self._warmup: WarmupOutcome | None = None
        self._warming: asyncio.Task[None] | None = None
        self._watch: UpstreamWatch | None = None
        # The canary's step, and the outcomes of requests since it began.
        self._step: CanaryState | None = None
        self._outcomes = defaultdict[str, Counter[str]](Counter)

    async def reconcile(self, seen: Observed) -> Status:
        if seen.status.canary != self._step:
            self._step = seen.status.canary
            self._outcomes.clear()
        seen = self._seen = replace(seen, outcomes=self._outcomes)
        self._demand = self._recommend(seen)
        now = datetime.now(UTC)
        if watch := self._watch_upstream(seen):
            planned = plan_upstream(seen, watch.health, self._warmup, now)
        else:
            planned = plan(seen, self._defaults, self._demand, self._warmup, now)
        # A sleeping model that is woken only to try a template goes back to sleep at once, and frees its GPU.
        self._proving = planned.proving and not seen.status.verified_template
        try:
            await self._apply(seen, planned)
        except ChildRefusedError as error:
            planned = plan(replace(seen, refusal=str(error)), self._defaults, self._demand, self._warmup, now)
        status = planned.status.model_copy(update={"release": self._defaults.release})
        await publish_status(self._client, seen.model, status)
        if planned.warm_up and (self._warming is None or self._warming.done()):
            self._warming = asyncio.create_task(self._warm_up(seen, planned.warm_up))
        return status

    def observe(self, load: Load) -> None:
        """Takes the gateways' report, and asks for a pass if that would change the workers or a canary."""
        if not (seen := self._seen):
            return
        if self._autoscaler and (settings := seen.spec.autoscaling):
            in_flight = load.in_flight[seen.qualified_name]
            self._autoscaler.observe(in_flight, settings, time.monotonic(), complete=load.complete)
            if self._recommend(seen) != self._demand:
                self._request_pass()
        if self._step and self._step.phase == "Progressing":
            for model, counts in load.outcomes.items():
                self._outcomes[model] += counts
            if canaries.advance(seen, datetime.now(UTC)).state != self._step:
                self._request_pass()

    def close(self) -> None:
        if self._warming:
            self._warming.cancel()
        if self._watch:
            self._watch.close()

    def _watch_upstream(self, seen: Observed) -> UpstreamWatch | None:
        if self._watch and self._watch.generation != seen.generation:
            self._watch.close()
            self._watch = None
        if seen.spec.upstream and not self._watch:
            self._watch = UpstreamWatch(self._gateways, seen.qualified_name, seen.generation, self._request_pass)
        return self._watch

    def _recommend(self, seen: Observed) -> int:
        if seen.spec.autoscaling is None:
            self._autoscaler = None
            return 0
        now, wake = time.monotonic(), seen.model["metadata"].get("annotations", {}).get(WAKE_ANNOTATION)
        self._autoscaler = self._autoscaler or Autoscaler(seen.replicas, wake, now)
        self._autoscaler.notice_wake(wake, now)
        if self._proving:
            self._autoscaler.need(1, now)  # the quiet spell begins when the worker has proved itself
        return self._autoscaler.recommend(seen.replicas, seen.spec.autoscaling, now)

    async def _apply(self, seen: Observed, planned: Plan) -> None:
        for resource, desired in planned.children.items():
            if outcome := await self._children.ensure(resource, desired, seen.children.get(resource)):
                await record(self._client, seen.model, Event(outcome, f"{resource.kind} {desired['metadata']['name']}"))
        for resource in seen.children.keys() - planned.children.keys():
            await self._children.remove(resource, seen.children[resource])
        if planned.seed_replicas is not None:
            version = {"resourceVersion": seen.model["metadata"]["resourceVersion"]}
            patch = {"metadata": version, "spec": {"replicas": planned.seed_replicas}}
            await self._client.patch(MODEL_DEPLOYMENTS, seen.name, patch, part="scale")

    async def _warm_up(self, seen: Observed, digest: str) -> None:
        if self._warmup and self._warmup.digest == digest:
            await asyncio.sleep(_WARMUP_RETRY_SECONDS)
        self._warmup = await self._gateways.warm_up(seen.qualified_name, seen.spec.warmup, digest)
        self._request_pass()
