"""Decides what a ModelDeployment should have and what its status says. Pure: the controller does the acting."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from mortise_common.api.spec import ModelDeploymentSpec
from mortise_common.kubernetes import MODEL_DEPLOYMENTS, Object, Resource
from mortise_operator.api.resources import COMPONENT_LABEL, DEPLOYMENTS, GROUPS, JOBS, digest, selector
from mortise_operator.api.status import Condition, Status
from mortise_operator.building import weights, workers
from mortise_operator.building.defaults import WorkerDefaults
from mortise_operator.building.workers import Template
from mortise_operator.deciding import canaries, conditions, naming, trials
from mortise_operator.deciding.faults import diagnose, has_finished
from mortise_operator.deciding.observed import Observed

_NO_GROUP_CRD = Condition.of(
    "Ready", False, "MissingCRD", "vllm.nodes needs LeaderWorkerSet: install it from https://lws.sigs.k8s.io"
)


@dataclass(frozen=True)
class WarmupOutcome:
    """How a warm-up went. It is `settled` unless it is worth trying again."""

    digest: str
    condition: Condition
    settled: bool


@dataclass(frozen=True)
class Plan:
    children: dict[Resource, Object]
    status: Status
    warm_up: str | None = None  # the digest of a warm-up to run now
    seed_replicas: int | None = None  # an HPA cannot read /scale until spec.replicas has a value
    proving: bool = False  # a worker is needed whatever the load


def plan(seen: Observed, defaults: WorkerDefaults, demand: int, warmup: WarmupOutcome | None, now: datetime) -> Plan:
    """Plans a model's children and status. `demand` is the autoscaler's count, and `warmup` the latest outcome."""
    spec, before, metadata = seen.spec, seen.status, seen.model["metadata"]
    current = Template.of(metadata, spec, defaults, seen.team)
    good = trials.last_good(seen) if before.verified_template != current.version else None
    job = _prefetch_job(seen, defaults)
    if unmet := _unmet_need(seen, current, prefetching=job is not None):
        choice = trials.Choice(good or current, obstacle=unmet)
    elif good:
        choice = trials.choose(seen, current, good, demand, now)
    else:
        choice = trials.Choice(current)

    # With an obstacle, all below is about the last good template. If there is none, no worker runs.
    template, stands_in = choice.template, choice.template is good
    verified = before.verified_template == template.version
    fleet = conditions.Fleet.of(seen.workload, seen.pods, seen.helpers, template.version, verified=verified)
    verified |= fleet.updated_ready > 0
    warm = warmup_outcome(spec, current.version, before, warmup)
    # Asleep counts as Ready, so a model may not sleep until this spec has been seen to work and is warm.
    proving = not (choice.obstacle or (verified and warm.settled))
    desired, scaled_by = _replicas(seen, template, max(demand, 1) if proving else demand)
    if choice.obstacle and not verified:
        desired = 0
    protected = _protected(seen, desired)
    successors = _successors(seen) if protected else 0

    running = conditions.ready(spec, fleet, desired, verified=verified)
    ready = choice.obstacle or running
    if seen.refusal:
        ready = Condition.of("Ready", False, "ChildRefused", seen.refusal)
    available = conditions.available(fleet, running if choice.obstacle and verified else ready)
    status = status_with(
        seen,
        [ready, available, warm.condition, *_drain_condition(seen, protected)],
        now,
        replicas=fleet.total,
        ready_replicas=fleet.ready,
        updated_replicas=0 if stands_in else fleet.updated,
        desired_replicas=desired,
        successors=successors,
        scaled_by=scaled_by,
        outage=conditions.outage(fleet, available, scaled_by),
        selector=",".join(f"{label}={value}" for label, value in selector(seen.name).items()),
        verified_template=template.version if verified else before.verified_template,
        trial=choice.trial,
        prefetched=weights.location(spec) if spec.prefetch and not job else "",
        warmup_digest=warm.digest if warm.settled else "",
    )

    children = workers.children(metadata, spec, template, desired + successors, protected=protected)
    if good and status.verified_template == good.version:
        children[template.kind]["metadata"]["annotations"] = {trials.LAST_GOOD_ANNOTATION: json.dumps(good.body)}
    if not seen.has_group_crd:
        children.pop(GROUPS, None)
    if job:
        children[JOBS] = job
    # Old workers would have the grammars compiled for their own tokenizer.
    only_new_workers = not stands_in and 0 < fleet.updated_ready == fleet.ready
    unset = spec.replicas is None and spec.autoscaling is None
    return Plan(
        children=children,
        status=status,
        warm_up=warm.digest if only_new_workers and not warm.settled else None,
        seed_replicas=desired if unset and _scaler_of(seen, MODEL_DEPLOYMENTS, seen.name) else None,
        proving=proving,
    )


def status_with(seen: Observed, verdicts: Sequence[Condition], now: datetime, **fields: object) -> Status:
    """Makes a status of these conditions and fields, and adds what any model has, whatever runs it."""
    canary = canaries.advance(seen, now)
    adapters = naming.adapter_statuses(seen, has_workers=bool(fields.get("ready_replicas")))
    more = [*naming.name_conditions(seen), canary.condition, None if adapters is None else naming.adapted(adapters)]
    return Status(conditions=seen.status.conditions).followed_by(
        [*verdicts, *filter(None, more)],
        seen.generation,
        now,
        canary=canary.state,
        adapters=adapters,
        **fields,
    )


def _prefetch_job(seen: Observed, defaults: WorkerDefaults) -> Object | None:
    """Returns the Job that fills the cache, unless it is not wanted or has done so."""
    if not seen.spec.prefetch or seen.status.prefetched == weights.location(seen.spec):
        return None
    job, live = workers.prefetch_job(seen.model["metadata"], seen.spec, defaults), seen.children.get(JOBS)
    is_done = live and live["metadata"]["name"] == job["metadata"]["name"] and live["status"].get("succeeded")
    return None if is_done else job


def _unmet_need(seen: Observed, template: Template, *, prefetching: bool) -> Condition | None:
    """Returns the `Ready` condition if the template's workers cannot start yet."""
    if template.kind == GROUPS and not seen.has_group_crd:
        return _NO_GROUP_CRD
    if not prefetching:
        return None
    pods = (pod for pod in seen.helpers if pod["metadata"]["labels"][COMPONENT_LABEL] == "prefetch")
    fault = diagnose(None, (pod for pod in pods if conditions.is_living(pod) and not has_finished(pod)))
    return Condition.of("Ready", False, *(fault or ("Prefetching", "a Job is filling the cacheVolume")))


def _protected(seen: Observed, desired: int) -> int | None:
    """Returns how many workers a drain must leave, or None if the operator could not start a successor."""
    may_scale = not _scaler_of(seen, DEPLOYMENTS, workers.child_name(seen.name))
    return desired if seen.spec.rollout.surge_on_drain and seen.drained_nodes is not None and may_scale else None


def _drain_condition(seen: Observed, protected: int | None) -> Iterator[Condition]:
    if protected is not None:
        yield Condition.of("DrainSafe", True, "SuccessorFirst", "an eviction waits for the worker's successor")
    elif seen.spec.rollout.surge_on_drain:
        cause = "it needs the chart's operator.readNodes, and no HPA on the Deployment itself"
        yield Condition.of("DrainSafe", False, "CannotSurge", f"rollout.surgeOnDrain is not in force: {cause}")


def _successors(seen: Observed) -> int:
    """Returns how many more workers to start, for those on nodes that are being drained."""
    nodes = [pod["spec"].get("nodeName") for pod in seen.pods if conditions.is_living(pod)]
    return min(sum(node in (seen.drained_nodes or ()) for node in nodes), max(1, seen.spec.rollout.max_surge))


def _replicas(seen: Observed, template: Template, demand: int) -> tuple[int, str]:
    """Returns the replica count, and what decides it. An HPA on the workload itself has the last word."""
    if scaler := _scaler_of(seen, template.kind, workers.child_name(seen.name, template.kind)):
        return (seen.replicas if seen.workload else max(1, seen.replicas)), scaler
    if seen.spec.autoscaling:
        return demand, "autoscaling"
    scaler = _scaler_of(seen, MODEL_DEPLOYMENTS, seen.name)
    if seen.spec.replicas is not None:
        return seen.spec.replicas, scaler or "replicas"
    return (max(1, seen.replicas), scaler) if scaler else (1, "replicas")


def _scaler_of(seen: Observed, resource: Resource, name: str) -> str | None:
    for scaler in seen.pod_autoscalers:
        target = scaler["spec"]["scaleTargetRef"]
        if (target["kind"], target["name"]) == (resource.kind, name):
            return f"HorizontalPodAutoscaler/{scaler['metadata']['name']}"
    return None


def warmup_outcome(
    spec: ModelDeploymentSpec, version: str, before: Status, latest: WarmupOutcome | None
) -> WarmupOutcome:
    """Returns how the warm-up of this spec stands, from the status or else from the `latest` one that has run."""
    shaping = [spec.warmup, spec.tool_format, spec.chat_template, spec.tool_prompt_template, spec.options.model_dump()]
    if spec.custom_tool_format:
        shaping.append(spec.custom_tool_format.to_wire())
    shaped = digest([version, *shaping])
    if not spec.warmup:
        return WarmupOutcome(shaped, Condition.of("Warm", True, "NothingToWarm", "warmup is empty"), settled=True)
    if before.warmup_digest == shaped and (recorded := before.condition("Warm")):
        return WarmupOutcome(shaped, recorded, settled=True)
    if latest and latest.digest == shaped:
        return latest
    pending = Condition.of("Warm", False, "Pending", "the entries are not compiled yet")
    return WarmupOutcome(shaped, pending, settled=False)
