"""The operator's Prometheus metrics: how its passes go, and the status of every model."""

from collections.abc import Iterator, Mapping

from prometheus_client import REGISTRY, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from mortise_operator.api.status import Status

_RECONCILES = Counter("mortise_reconciles_total", "Reconciles of one model.", ["result"])
RECONCILED, RECONCILE_FAILED = _RECONCILES.labels("ok"), _RECONCILES.labels("error")
PASS_SECONDS = Histogram("mortise_reconcile_duration_seconds", "Time to list the namespace and reconcile every model.")
LAST_PASS = Gauge("mortise_last_reconcile_timestamp_seconds", "When the namespace was last listed and reconciled.")


class _Models(Collector):
    """Collects series from the latest listing, so a deleted model or a past reason leaves no series behind."""

    def __init__(self) -> None:
        self._statuses: dict[str, Status] = {}

    def show(self, statuses: Mapping[str, Status]) -> None:
        self._statuses = dict(statuses)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        replicas = GaugeMetricFamily("mortise_model_replicas", "A model's workers.", labels=["model", "state"])
        conditions = GaugeMetricFamily(
            "mortise_model_condition", "1 if a condition of the status holds.", labels=["model", "condition", "reason"]
        )
        canaries = GaugeMetricFamily("mortise_canary_percent", "A canary's share of its aliases.", labels=["model"])
        for name, status in self._statuses.items():
            replicas.add_metric([name, "desired"], status.desired_replicas)
            replicas.add_metric([name, "ready"], status.ready_replicas)
            if status.canary:
                canaries.add_metric([name], status.canary.percent)
            for condition in status.conditions:
                conditions.add_metric([name, condition.type, condition.reason], condition.holds)
        yield from (replicas, conditions, canaries)


MODELS = _Models()
REGISTRY.register(MODELS)
