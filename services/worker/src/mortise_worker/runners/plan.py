"""What a runner would need for a model, which is known before the weights are downloaded."""

from collections.abc import Callable
from dataclasses import dataclass

from mortise_worker.model.checkpoint import Checkpoint
from mortise_worker.runners.base import Runner


class UnsuitedError(Exception):
    """Says why a runner cannot take this model, with these settings, on this machine."""


@dataclass(frozen=True)
class RunnerPlan:
    description: str
    weight_bytes: int
    # Of the KV cache.
    token_bytes: int
    # Given the number of pages.
    load: Callable[[Checkpoint, int], Runner]
