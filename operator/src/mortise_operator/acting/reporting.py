"""Tells people what is going on, through a ModelDeployment's status and Events."""

import logging
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from mortise_common.kubernetes import MODEL_DEPLOYMENTS, KubernetesClient, KubernetesError, Object
from mortise_operator.api.resources import EVENTS, OPERATOR_NAME
from mortise_operator.api.status import Condition, Status, timestamp
from mortise_operator.building.workers import reference_to

logger = logging.getLogger(__name__)

# A condition that is false for one of these reasons is nothing to worry about.
_ROUTINE = {"Starting", "RollingOut", "Stopped", "Queued", "Prefetching", "Progressing"}
_UNREMARKABLE = {"Pending", "NothingToWarm", "AliasesFree", "FallbacksExist", "SuccessorFirst"}


class Event(NamedTuple):
    reason: str
    message: str
    warning: bool = False


def events_between(before: Status, after: Status) -> Iterator[Event]:
    if before.scaled_by and before.desired_replicas != after.desired_replicas:
        change = f"from {before.desired_replicas} to {after.desired_replicas} workers"
        yield Event("Scaled", f"{change}, by {after.scaled_by}")
    if before.canary and after.canary and after.canary.phase == "Progressing" and after.canary != before.canary:
        yield Event("Progressing", f"from {before.canary.percent:g}% to {after.canary.percent:g}% of the requests")
    for condition in after.conditions:
        earlier = before.condition(condition.type)
        is_news = earlier is None or earlier.reason != condition.reason
        if is_news and condition.type != "Available" and condition.reason not in _UNREMARKABLE:
            yield Event(condition.reason, condition.message, not condition.holds and condition.reason not in _ROUTINE)


async def publish_status(client: KubernetesClient, model: Object, status: Status) -> None:
    before = Status.of(model)
    if status == before:
        return
    # Tests the uid, not the version: a wake-up changes the version, and must not hold up the status.
    patch = [
        {"op": "test", "path": "/metadata/uid", "value": model["metadata"]["uid"]},
        {"op": "add", "path": "/status", "value": status.to_wire()},
    ]
    await client.patch(MODEL_DEPLOYMENTS, model["metadata"]["name"], patch, kind="json", part="status")
    for event in events_between(before, status):
        await record(client, model, event)


async def publish_out_of_service(
    client: KubernetesClient, model: Object, reason: str, message: str, **fields: object
) -> None:
    """Marks a model that gets no plan as neither ready nor available. `fields` are more changes to its status."""
    conditions = [Condition.of(type, False, reason, message) for type in ("Ready", "Available")]
    generation, now = model["metadata"]["generation"], datetime.now(UTC)
    await publish_status(client, model, Status.of(model).followed_by(conditions, generation, now, outage="", **fields))


async def record(client: KubernetesClient, model: Object, event: Event) -> None:
    name, now = model["metadata"]["name"], timestamp(datetime.now(UTC))
    logger.log(logging.WARNING if event.warning else logging.INFO, "%s: %s: %s", name, event.reason, event.message)
    body = {
        "metadata": {"generateName": f"{name}-"},
        "involvedObject": reference_to(model["metadata"]) | {"namespace": client.namespace},
        "type": "Warning" if event.warning else "Normal",
        "reason": event.reason,
        "message": event.message,
        "source": {"component": OPERATOR_NAME},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        await client.create(EVENTS, body)
    except KubernetesError as error:
        logger.warning("%s: cannot record an Event: %s", name, error)
