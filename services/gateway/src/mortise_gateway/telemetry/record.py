"""What is noted about a request while it runs. It becomes metrics, spans and a log line once the reply has left."""

import time
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

from mortise_common.api.canary import Outcome
from mortise_common.errors import (
    ConstraintUnsatisfiedError,
    InvalidConstraintError,
    OverloadedError,
    RequestError,
    UnavailableError,
)
from mortise_common.telemetry import tracing
from mortise_gateway.core.context import Meter
from mortise_gateway.core.events import Batch, Finished
from mortise_gateway.core.reply import Reply
from mortise_gateway.core.request import Request
from mortise_grammar.constraint import Grammar, Json, Regex

# The status of a request whose client left, as nginx logs it.
CLIENT_LEFT = 499

# What became of a request whose model had no worker.
Unserved = Literal["refused", "expired", "left", "passed_on"]


class LeftWhileHeldError(UnavailableError):
    """Goes into the record alone. The client gave up, but the fault is the server's."""

    code = "left_while_held"


@dataclass(slots=True)
class GenerationRecord:
    request: Request
    reply: Reply
    span: tracing.Span
    first_token_at: float | None = None
    last_token_at: float = 0.0
    finished: list[Finished] = field(default_factory=list)

    def add(self, batch: Batch) -> None:
        if batch or self.first_token_at:  # a heartbeat may come before the first token
            self.last_token_at = time.monotonic()
            self.first_token_at = self.first_token_at or self.last_token_at
        self.finished += [event for event in batch if type(event) is Finished]

    @property
    def constraint(self) -> str:
        """Names the kind of the request's constraint, as a label of metrics."""
        if self.request.tooling.callable:
            return "tools"
        match self.request.answer and self.request.answer.node:
            case None:
                return "none"
            case Json(schema=schema):
                return "json" if schema in (True, {}, {"type": "object"}) else "json_schema"
            case Regex():
                return "regex"
            case Grammar():
                return "grammar"
        return "grammar" if self.request.answer and self.request.answer.tagged else "choice"


@dataclass(slots=True)
class Record:
    began: float
    span: tracing.Span
    # The status in the reply's head, once that is sent.
    sent_status: int | None = None
    complete: bool = False
    # A ModelDeployment's name, never the client's word for it.
    model: str = ""
    # The model was drawn from several that share the client's word for it.
    split: bool = False
    meter: Meter | None = None
    error: RequestError | None = None
    generation: GenerationRecord | None = None
    # By model, since a request may try several.
    unserved: dict[str, Unserved] = field(default_factory=dict)

    @property
    def status(self) -> int:
        """Returns what became of the request. A stream's head says 200 whatever follows."""
        if self.error:
            return self.error.status
        return self.sent_status if self.sent_status and self.complete else CLIENT_LEFT

    @property
    def served_by(self) -> str:
        """Names the model that serves the request. After a fallback, it is not the one that was asked for."""
        return self.generation.reply.model if self.generation else self.model

    def close(self) -> None:
        """Gives the request an error if its client left while it waited for a worker."""
        if self.status == CLIENT_LEFT and "left" in self.unserved.values():
            self.error = LeftWhileHeldError("The client left while it waited for the model to have a worker.")

    @property
    def outcomes(self) -> list[str]:
        """Lists how each choice ended, leaving out those that did not."""
        if not self.generation:
            return []
        outcomes = [_outcome(each) for each in self.generation.finished]
        if isinstance(self.error, InvalidConstraintError | ConstraintUnsatisfiedError):
            outcomes += ["refused"] * (len(self.generation.reply.choices) - len(outcomes))
        return outcomes

    @property
    def version_outcome(self) -> Outcome | None:
        """Says how the version that was drawn did. A client that leaves counts against it, or one could hang unseen."""
        if not (self.split and self.generation):
            return None
        if self.served_by != self.model or self.status >= CLIENT_LEFT or isinstance(self.error, OverloadedError):
            return "failed"
        if self.error:
            return "refused"
        if "cut" in (outcomes := self.outcomes):
            return "cut"
        if "regenerated" in outcomes:
            return "regenerated"
        return "overruled" if any(each.tally.overruled for each in self.generation.finished) else "valid"


def _outcome(finished: Finished) -> str:
    if finished.reason == "length":
        return "cut"
    if finished.tally.closed_early:
        return "closed_early"
    return "regenerated" if finished.tally.regenerations else "valid"


current: ContextVar[Record | None] = ContextVar("record", default=None)


def note_model(name: str, *, split: bool = False) -> None:
    if record := current.get():
        record.model, record.split = name, split


def note_meter(meter: Meter) -> None:
    if record := current.get():
        record.meter = meter


def note_error(error: RequestError) -> None:
    if record := current.get():
        record.error = error


def note_unserved(model: str, outcome: Unserved) -> None:
    if record := current.get():
        record.unserved.setdefault(model, outcome)


def serving_model() -> str:
    return record.served_by if (record := current.get()) else ""


def note_generation(request: Request, reply: Reply) -> None:
    """Opens a generation's span. Call it in the request's own task, whose later work joins that span."""
    if record := current.get():
        record.generation = GenerationRecord(request, reply, record.span.child("generate", "client"))
        tracing.current.set(record.generation.span)


def note_batch(batch: Batch) -> None:
    if (record := current.get()) and record.generation:
        record.generation.add(batch)
