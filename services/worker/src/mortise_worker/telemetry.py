"""Makes metrics and spans of the engine's plain counts and times, away from the step loop."""

import time
from collections.abc import Iterator

from prometheus_client import Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from mortise_common.telemetry.metrics import LATENCY_BUCKETS
from mortise_common.telemetry.tracing import Span
from mortise_model.metrics import requests_by_state
from mortise_worker.engine.core import Engine
from mortise_worker.engine.request import Timeline

_BATCH_BUCKETS = (1, 2, 4, 8, 16, 32, 64, 128, 256)

_QUEUE = Histogram("mortise_worker_queue_seconds", "A request's wait for its first step.", buckets=LATENCY_BUCKETS)
_PREFILL = Histogram("mortise_worker_prefill_seconds", "From that step to the first token.", buckets=LATENCY_BUCKETS)


def report_phases(timeline: Timeline, span: Span) -> None:
    """Records a span for each phase that a request reached. One that was cancelled or all forced lacks the last."""
    now = time.monotonic()
    for name, start, end, histogram in [
        ("queue", timeline.queued, timeline.admitted, _QUEUE),
        ("prefill", timeline.admitted, timeline.prefilled, _PREFILL),
        ("decode", timeline.prefilled, None, None),
    ]:
        if start is not None:
            span.child(name, start=start).end(end or now)
            if histogram and end:
                histogram.observe(end - start)


def engine_metrics(engine: Engine, free_bytes: int) -> Iterator[Metric]:
    """Yields the engine's metrics. The step loop runs meanwhile, so two values may be a step apart."""
    scheduler, pages = engine.scheduler, engine.scheduler.pages
    yield requests_by_state({"running": len(scheduler.running), "waiting": len(scheduler.waiting)})

    free, cached = pages.free, pages.cached
    by_state = GaugeMetricFamily("mortise_worker_kv_pages", "Pages of the KV cache.", labels=["state"])
    for state, count in {"free": free, "cached": cached, "in_use": max(0, pages.count - free - cached)}.items():
        by_state.add_metric([state], count)
    yield by_state

    yield GaugeMetricFamily("mortise_worker_free_memory_bytes", "What is left of the device's memory.", free_bytes)

    steps = list(engine.steps_by_size.items())
    buckets = [(str(float(most)), sum(count for size, count in steps if size <= most)) for most in _BATCH_BUCKETS]
    buckets.append(("+Inf", sum(count for _, count in steps)))
    requests = sum(size * count for size, count in steps)
    yield HistogramMetricFamily("mortise_worker_batch_size", "Requests in a step.", buckets, requests)
    yield GaugeMetricFamily("mortise_worker_batch_size_limit", "Most requests in a step.", scheduler.max_batch_size)
    yield CounterMetricFamily("mortise_worker_busy_seconds", "Time spent in steps.", engine.busy_seconds)
    yield CounterMetricFamily("mortise_worker_preemptions", "Requests that gave up their pages.", scheduler.preemptions)
