"""A process's metrics as Prometheus text. Services define theirs in prometheus_client's default registry."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import version
from itertools import chain

import httpx
import prometheus_client
from prometheus_client import REGISTRY, Gauge, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

logger = logging.getLogger(__name__)

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320)
REDIS_ERRORS_HELP = "Redis commands that failed or were skipped."

_CHILD_SECONDS = 3

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY.unregister(prometheus_client.GC_COLLECTOR)
REGISTRY.unregister(prometheus_client.PLATFORM_COLLECTOR)
Gauge("mortise_build_info", "The version of this service.", ["version"]).labels(version("mortise-serve")).set(1)


class _Collected(Collector):
    def __init__(self, families: Callable[[], Iterable[Metric]]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families()

    def describe(self) -> Iterable[Metric]:
        return ()


def at_each_scrape(families: Callable[[], Iterable[Metric]]) -> None:
    """Registers series that are worked out at each scrape, for what is counted elsewhere."""
    REGISTRY.register(_Collected(families))


def redis_errors(count: int) -> Metric:
    family = Metric("mortise_redis_errors", REDIS_ERRORS_HELP, "counter")
    family.add_sample("mortise_redis_errors_total", {}, count)
    return family


async def render(labels: Mapping[str, str], more: Iterable[Metric] = (), children: Iterable[str] = ()) -> bytes:
    """Returns the series of this process, each with `labels` added, and those of the `children` at their sockets."""
    families = [*REGISTRY.collect(), *more]
    for family in families:
        family.samples = [sample._replace(labels={**labels, **sample.labels}) for sample in family.samples]
    return await asyncio.to_thread(_merged, families, await asyncio.gather(*map(_scrape, children)))


def _merged(own: list[Metric], scraped: Iterable[str]) -> bytes:
    """Writes all the series. A family may be declared only once, however many processes have it."""
    families: dict[str, Metric] = {}
    for family in chain(own, *map(text_string_to_metric_families, scraped)):
        if family.name in families:
            families[family.name].samples += family.samples
        else:
            families[family.name] = family
    return generate_latest(_Collected(families.values))


async def _scrape(socket: str) -> str:
    transport = httpx.AsyncHTTPTransport(uds=socket, verify=False)  # no TLS, and the authorities are slow to load
    try:
        async with httpx.AsyncClient(transport=transport, timeout=_CHILD_SECONDS) as client:
            return (await client.get("http://child/metrics")).text
    except httpx.HTTPError as error:
        logger.debug("no metrics from %s: %r", socket, error)
        return ""
