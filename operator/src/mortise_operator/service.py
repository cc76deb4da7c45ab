"""Runs the controller under kopf, which brings the watches, the health endpoint and the handling of signals.

Only kopf's event handlers are used. Its timers and change handlers would put finalizers and annotations on objects.
"""

import asyncio
import os
import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import kopf

from mortise_common.kubernetes import MODEL_DEPLOYMENTS, KubernetesClient
from mortise_common.telemetry.monitor import Probes
from mortise_operator.api.resources import AUTOSCALERS, CHILDREN, GROUPS, MANAGED, PODS
from mortise_operator.building.defaults import WorkerDefaults
from mortise_operator.control.controller import Controller, Scope
from mortise_operator.control.election import Election
from mortise_operator.control.upgrade_gate import UpgradeGate
from mortise_operator.observing.gateways import Gateways, admin_client

# The CRD of LeaderWorkerSet may be missing. Its pods show what matters.
_OURS = (PODS, *(kind for kind in CHILDREN if kind != GROUPS))
_WATCH_SECONDS = 60
_STUCK_SECONDS = 300


@dataclass(frozen=True)
class Settings:
    namespace: str
    teams: Sequence[str]
    gateway_address: str
    health_port: int
    concurrent_trials: int
    # The name of the Lease by which several operators choose one to act.
    lease: str | None


async def serve(settings: Settings, defaults: WorkerDefaults, probes: Probes) -> None:
    client = KubernetesClient.in_cluster(settings.namespace)
    scope = Scope(settings.teams, settings.concurrent_trials)
    election = None
    if settings.lease:
        election = Election(client, settings.lease, os.environ.get("POD_ID") or socket.gethostname())
        scope = replace(scope, leads=election.leads)
    # The operator ends if any of these fails, so that Kubernetes restarts it whole.
    async with admin_client() as http, asyncio.TaskGroup() as tasks:
        controller = Controller(client, Gateways(settings.gateway_address, http), defaults, scope)
        loops = [
            tasks.create_task(controller.reconcile_for_ever()),
            tasks.create_task(controller.follow_load_for_ever()),
            tasks.create_task(_become_ready(controller.gate, probes)),
        ]
        if election:
            loops.append(tasks.create_task(election.run(controller.request_pass)))
        await kopf.operator(
            registry=_registry(controller),
            settings=_kopf_settings(),
            standalone=True,
            namespaces=[settings.namespace, *settings.teams],
            liveness_endpoint=health_endpoint(os.environ.get("POD_IP", ""), settings.health_port),
        )
        for loop in loops:
            loop.cancel()


async def _become_ready(gate: UpgradeGate, probes: Probes) -> None:
    await gate.opened.wait()
    probes["/ready"] = True


def health_endpoint(pod_ip: str, port: int) -> str:
    """Returns where to answer probes. kopf listens on one family of addresses only, so it is that of the pod's."""
    return f"http://{'[::]' if ':' in pod_ip else '0.0.0.0'}:{port}/health"


def _registry(controller: Controller) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()
    kopf.on.login(registry=registry)(kopf.login_with_service_account)

    async def changed(**_: Any) -> None:
        controller.request_pass()

    for resource in (MODEL_DEPLOYMENTS, AUTOSCALERS, *_OURS):
        kopf.on.event(resource.api_version, resource.plural, registry=registry, id=resource.plural)(changed)

    @kopf.on.probe(registry=registry, id="secondsSinceLastPass")
    async def since_last_pass(**_: Any) -> int:
        if (seconds := int(time.monotonic() - controller.last_pass)) > _STUCK_SECONDS:
            raise kopf.PermanentError(f"no pass has ended for {seconds} seconds")
        return seconds

    return registry


def _kopf_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True  # it would need to read namespaces and CRDs across the cluster
    settings.posting.enabled = False
    settings.watching.server_timeout = _WATCH_SECONDS
    settings.watching.client_timeout = _WATCH_SECONDS + 10
    for resource in _OURS:
        settings.watching.label_selectors[resource.api_version, resource.plural] = MANAGED
    return settings
