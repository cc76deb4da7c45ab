"""A process's metrics as Prometheus text. Services define theirs in prometheus_client's default registry."""

import asyncio
import logging
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing

import prometheus_client
from prometheus_client import REGISTRY, Metric, generate_latest
from prometheus_client.registry import Collector

logger = logging.getLogger(__name__)

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320)
REDIS_ERRORS_HELP = "Redis commands that failed or were skipped."

_CHILD_SECONDS = 3
_FAMILY = re.compile(rb"(# HELP .*\n# TYPE .*\n)((?:[^#].*\n)*)")

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY.unregister(prometheus_client.GC_COLLECTOR)
REGISTRY.unregister(prometheus_client.PLATFORM_COLLECTOR)

# The metrics sockets of child processes, whose series are shown with this one's.
children: list[str] = []


class _Collected(Collector):
    def __init__(self, families: Callable[[], Iterable[Metric]]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families()

    def describe(self) -> Iterable[Metric]:
        return ()


def at_each_scrape(families: Callable[[], Iterable[Metric]]) -> None:
    """For what is counted elsewhere, or only has to be looked at."""
    REGISTRY.register(_Collected(families))


def redis_errors(count: int) -> Metric:
    family = Metric("mortise_redis_errors", REDIS_ERRORS_HELP, "counter")
    family.add_sample("mortise_redis_errors_total", {}, count)
    return family


async def render(labels: Mapping[str, str], more: Iterable[Metric] = ()) -> bytes:
    """`labels` go on each series of this process."""
    families = [*REGISTRY.collect(), *more]
    for family in families:
        family.samples = [sample._replace(labels={**labels, **sample.labels}) for sample in family.samples]
    own = asyncio.to_thread(generate_latest, _Collected(lambda: families))
    return _join(await asyncio.gather(own, *map(_scrape, children)))


def _join(texts: Iterable[bytes]) -> bytes:
    """A family may be declared only once, however many processes have it. Its two first lines declare it."""
    series: dict[bytes, bytes] = {}
    for text in texts:
        for family in _FAMILY.finditer(text):
            series[family[1]] = series.get(family[1], b"") + family[2]
    return b"".join(declaration + lines for declaration, lines in series.items())


async def _scrape(socket: str) -> bytes:
    try:
        async with asyncio.timeout(_CHILD_SECONDS):
            reader, writer = await asyncio.open_unix_connection(socket)
            with closing(writer):
                writer.write(b"GET /metrics HTTP/1.0\r\n\r\n")
                return (await reader.read()).partition(b"\r\n\r\n")[2]
    except OSError as error:
        logger.debug("no metrics from %s: %r", socket, error)
        return b""
