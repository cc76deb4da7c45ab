"""The gateway's metrics. No label takes a client's string: a model is one of the catalog, and a route a template."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple, get_args

from prometheus_client import Counter, Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from mortise_common.api.canary import Outcome
from mortise_common.errors import OutOfTimeError, OverloadedError, RequestError, UnavailableError, UpstreamError
from mortise_common.telemetry.metrics import LATENCY_BUCKETS, REDIS_ERRORS_HELP, render
from mortise_gateway.core.context import Meter
from mortise_gateway.core.events import Keyword, Tier
from mortise_gateway.core.request import KINDS
from mortise_gateway.telemetry.record import (
    CLIENT_LEFT,
    GenerationRecord,
    LeftWhileHeldError,
    Record,
    Unserved,
    serving_model,
)

_TOKEN_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5)
_TOKEN_TYPES = ("prompt", "cached", "completion", "reasoning", "forced")
_OUTCOMES = ("valid", "cut", "closed_early", "regenerated", "refused")
_CACHES = ("gateway", "compiler", "redis", "miss")
_ALARMING = (RequestError, UpstreamError, UnavailableError, LeftWhileHeldError, OutOfTimeError, OverloadedError)

_REQUESTS = Counter("mortise_requests", "Requests that have ended.", ["model", "route", "status", "code"])
_DURATION = Histogram(
    "mortise_request_duration_seconds", "From a request to its last byte.", ["model", "route"], buckets=LATENCY_BUCKETS
)
_FIRST_TOKEN = Histogram(
    "mortise_time_to_first_token_seconds", "From a request to its first token.", ["model"], buckets=LATENCY_BUCKETS
)
_PER_TOKEN = Histogram(
    "mortise_time_per_output_token_seconds", "The mean gap between a reply's tokens.", ["model"], buckets=_TOKEN_BUCKETS
)
_TOKENS = Counter("mortise_tokens", "Tokens of the choices that have finished.", ["model", "type"])
_REPLIES = Counter("mortise_replies", "Choices, by how they ended.", ["model", "constraint", "outcome"])
_TIERS = Counter("mortise_constrained_replies", "Choices, by what held their constraint.", ["model", "tier"])
_OVERRULED = Counter("mortise_overruled_values", "Values that the schema took from the model.", ["model", "keyword"])
_DECLINED = Counter("mortise_declined_tools", "Choices in which the model declined the tools.", ["model"])
_LOOKUPS = Counter("mortise_grammar_lookups", "Grammars, by the cache that had them.", ["model", "cache"])
_FALLBACKS = Counter("mortise_fallbacks", "Requests for this model that another served.", ["model"])
_UNSERVED = Counter("mortise_unserved_requests", "Requests that found no worker.", ["model", "outcome"])
_SPLIT = Counter("mortise_split_requests", "Requests for a shared alias, by version.", ["model", "outcome"])
_KEY_REQUESTS = Counter("mortise_key_requests", "Requests of each key.", ["key", "model", "outcome"])
_KEY_TOKENS = Counter("mortise_key_tokens", "Tokens of each key, however its requests ended.", ["key", "model", "type"])
REDIS_ERRORS = Counter("mortise_redis_errors", REDIS_ERRORS_HELP)

# The other labels' values whose series start at zero. Otherwise `rate` would miss each one's first event.
_BY_MODEL: dict[Counter | Histogram, list[tuple[str, ...]]] = {
    _DURATION: [],
    _FIRST_TOKEN: [()],
    _PER_TOKEN: [()],
    _TOKENS: list(product(_TOKEN_TYPES)),
    _REPLIES: list(product(("none", *KINDS), _OUTCOMES)),
    _TIERS: list(product(get_args(Tier))),
    _OVERRULED: list(product(get_args(Keyword))),
    _DECLINED: [()],
    _LOOKUPS: list(product(_CACHES)),
    _FALLBACKS: [()],
    _UNSERVED: list(product(get_args(Unserved))),
    _SPLIT: list(product(get_args(Outcome))),
    _KEY_REQUESTS: [],
    _KEY_TOKENS: [],
}
_listed: set[str] = set()


class Gauges(NamedTuple):
    """What a backend measures of itself. None does not apply to its kind, and has no series."""

    in_flight: int | None = None
    held: int | None = None
    ready_workers: int | None = None
    lost_calls: int | None = None
    broken: bool | None = None


def count_lookup(cache: str) -> None:
    _LOOKUPS.labels(serving_model(), cache).inc()


def count_prompt_tokens(model: str, tokens: int) -> None:
    """Counts the tokens of a request that generates nothing."""
    _TOKENS.labels(model, "prompt").inc(tokens)


def split_outcomes() -> dict[str, dict[str, int]]:
    """Returns how many of each version's requests for a shared alias have had each outcome."""
    counts: dict[str, dict[str, int]] = {}
    for family in _SPLIT.collect():
        for sample in family.samples:
            if sample.name.endswith("_total") and sample.value:
                counts.setdefault(sample.labels["model"], {})[sample.labels["outcome"]] = int(sample.value)
    return counts


def count_request(record: Record, route: str, key: str, ended: float) -> None:
    _REQUESTS.labels(record.model, route, record.status, record.error.code if record.error else "").inc()
    _DURATION.labels(record.model, route).observe(ended - record.began)
    for model, unserved in record.unserved.items():
        _UNSERVED.labels(model, unserved).inc()
    if record.model:
        _count_for_key(record, key)
    if version_outcome := record.version_outcome:
        _SPLIT.labels(record.model, version_outcome).inc()
    if generation := record.generation:
        for outcome in record.outcomes:
            _REPLIES.labels(generation.reply.model, generation.constraint, outcome).inc()
        if generation.first_token_at:
            _count_tokens(record, generation, generation.first_token_at)


def _count_for_key(record: Record, key: str) -> None:
    model, meter = record.served_by, record.meter or Meter()
    outcome = "abandoned" if record.status == CLIENT_LEFT else "finished"
    if record.error:
        outcome = "failed"
    _KEY_REQUESTS.labels(key, model, outcome).inc()
    abandoned = meter.prompt + meter.completion if outcome == "abandoned" else 0
    counts = {"prompt": meter.prompt, "cached": meter.cached, "completion": meter.completion, "abandoned": abandoned}
    for kind, count in counts.items():
        _KEY_TOKENS.labels(key, model, kind).inc(count)


def _count_tokens(record: Record, generation: GenerationRecord, first_token_at: float) -> None:
    model, tallies = generation.reply.model, [each.tally for each in generation.finished]
    _FIRST_TOKEN.labels(model).observe(first_token_at - record.began)
    if model != record.model:
        _FALLBACKS.labels(record.model).inc()
    if (longest := max((tally.completion_tokens for tally in tallies), default=0)) > 1:
        _PER_TOKEN.labels(model).observe((generation.last_token_at - first_token_at) / (longest - 1))
    counts = generation.reply.usage._asdict() | {"forced": sum(tally.forced_tokens for tally in tallies)}
    for kind, count in counts.items():
        if count > 0:
            _TOKENS.labels(model, kind).inc(count)
    for tally in tallies:
        if tally.tier:
            _TIERS.labels(model, tally.tier).inc()
        if tally.tools_declined:
            _DECLINED.labels(model).inc()
        for value in tally.overruled or ():
            _OVERRULED.labels(model, value["keyword"]).inc()


async def render_metrics(backends: Mapping[str, Gauges], routes: Sequence[str], children: Sequence[str]) -> bytes:
    """Returns the page for Prometheus, from the counters here and the gauges of each model's backend.

    On each of the `routes`, the series of the errors that raise an alert start at zero.
    """
    _follow(set(backends), routes)
    return await render({"component": "gateway"}, _of_backends(backends), children)


def _follow(models: set[str], routes: Sequence[str]) -> None:
    """Starts the series of new models, and drops those of removed ones."""
    by_model = dict(_BY_MODEL)
    by_model[_REQUESTS] = [(route, str(error.status), error.code) for route, error in product(routes, _ALARMING)]
    for metric, known in by_model.items():
        for model in _listed - models:
            metric.remove_by_labels({"model": model})
        for model, others in product(models - _listed, known):
            metric.labels(model, *others)
    _listed.clear()
    _listed.update(models)


def _of_backends(backends: Mapping[str, Gauges]) -> Iterator[Metric]:
    in_flight = GaugeMetricFamily("mortise_requests_in_flight", "Requests in progress.", labels=["model"])
    held = GaugeMetricFamily("mortise_requests_held", "Requests that wait for a first worker.", labels=["model"])
    workers = GaugeMetricFamily("mortise_ready_workers", "Workers that this gateway can use.", labels=["model"])
    lost = CounterMetricFamily("mortise_lost_workers", "Calls whose worker died, froze or left.", labels=["model"])
    broken = GaugeMetricFamily("mortise_model_broken", "1 while a fault leaves no worker coming.", labels=["model"])
    families: tuple[GaugeMetricFamily | CounterMetricFamily, ...] = (in_flight, held, workers, lost, broken)
    for name, gauges in backends.items():
        for family, value in zip(families, gauges, strict=True):
            if value is not None:
                family.add_metric([name], value)
    yield from families
