"""What telemetry costs: `mortise serve` with all of it on, beside the same with it off.

    python bench/telemetry.py

On: every request is traced to an OTLP receiver in this process and logged as JSON, and /metrics is scraped every 5 s.
Off: no export, no access log and no scrapes; the counters, which have no switch, still count.

Both get the same requests, in short alternating rounds. An export or a scrape can fall in the other's round, so the
verdict rests on processor time, which has them all. Takes about two minutes, on an otherwise idle machine. Exits with 1
if the target is missed or a trace is incomplete.
"""

import argparse
import asyncio
import math
import statistics
import sys
import time
from collections import Counter
from contextlib import asynccontextmanager, suppress
from itertools import count, islice
from pathlib import Path

import psutil
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from orders import MODEL, SCHEMA, bare_schema_request
from serving import MORTISE, Round, Server, Summary, note, print_conditions, print_table, started

TARGET = 0.03
# Spans leave every five seconds too, which is the SDK's default.
SCRAPE_SECONDS = 5
PARTS = ("Gateway", "Compiler", "Worker, beside the model", "Model")


@asynccontextmanager
async def receiver():
    """Yields its URL, and the count of the spans that it has had, by name."""
    spans = Counter()

    async def export(request: web.Request) -> web.Response:
        for batch in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            spans.update(span.name for scope in batch.scope_spans for span in scope.spans)
        return web.Response()

    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/traces", export)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}", spans
    finally:
        await runner.cleanup()


def thread_seconds(server: Server) -> Counter:
    """Processor time by process and thread, from the scheduler's exact count."""
    root, seconds = psutil.Process(server.process.pid), Counter()
    for process in (root, *root.children()):
        name = "gateway" if process is root else process.cmdline()[-1]
        for task in Path(f"/proc/{process.pid}/task").iterdir():
            with suppress(OSError):
                nanoseconds = int((task / "schedstat").read_text().split()[0])
                seconds[name, task.name, task.name == str(process.pid)] = nanoseconds / 1e9
    return seconds


def by_part(seconds: Counter) -> Counter:
    """The model's threads are those that have a good share of the worker's time, other than its event loop's."""
    parts, busy = Counter(), sum(value for (name, *_), value in seconds.items() if name == "worker") / 20
    for (name, _, is_main), value in seconds.items():
        in_worker = PARTS[3] if value > busy and not is_main else PARTS[2]
        parts[in_worker if name == "worker" else name.capitalize()] += value
    return parts


async def scrape(server: Server) -> None:
    while await server.answers("/metrics"):  # noqa: ASYNC110 - as Prometheus does
        await asyncio.sleep(SCRAPE_SECONDS)


def report(rounds: dict[str, list[Round]], parts: dict[str, Counter]) -> bool:
    requests = sum(len(each.replies) for each in rounds["Off"])
    summaries = {name: Summary(results, SCHEMA) for name, results in rounds.items()}
    rows = [
        [name, *summary.cells, *(f"{1000 * parts[name][part] / requests:.2f}" for part in PARTS)]
        for name, summary in summaries.items()
    ]
    print("Requests/s, and then milliseconds of processor time for each request.\n")
    print_table(["Telemetry", *Summary.COLUMNS, *PARTS], rows)
    losses = [math.log(off.rate() / on.rate()) for off, on in zip(rounds["Off"], rounds["On"], strict=True)]
    margin = 2 * statistics.stdev(losses) / math.sqrt(len(losses))
    added = sum(parts["On"][part] - parts["Off"][part] for part in PARTS[:3])
    share = added / parts["Off"].total()
    print(f"Throughput lost: {statistics.mean(losses):.1%} ± {margin:.1%} (95%), over {len(losses)} pairs of rounds.")
    print(
        f"Processor time added beside the model: {1000 * added / requests:.2f} ms a request, {share:.2%} of the whole."
    )
    least, most = statistics.mean(losses) - margin, statistics.mean(losses) + margin
    by_clock = "met" if most < TARGET else "missed" if least > TARGET else "inconclusive"
    print(f"Under {TARGET:.0%}: {'met' if share < TARGET else 'missed'} by processor time, {by_clock} by the clock.")
    return share < TARGET and by_clock != "missed"


async def main(options: argparse.Namespace) -> bool:
    print_conditions(options.model)
    command = [*MORTISE, options.model, "--kv-cache-size", "256Mi"]
    async with receiver() as (url, spans):
        exporting = [f"OTEL_EXPORTER_OTLP_ENDPOINT={url}", "OTEL_TRACES_SAMPLER=always_on", "no_proxy=127.0.0.1"]
        on = ["env", *exporting, *command, "--log-format=json"]
        off = ["env", "OTEL_SDK_DISABLED=true", *command, "--no-access-log"]
        async with started("Off", off) as plain, started("On", on) as observed:
            servers, seeds = [plain, observed], count(1)
            scraper = asyncio.create_task(scrape(observed))

            async def pair() -> dict[str, Round]:
                bodies = list(map(bare_schema_request, islice(seeds, options.requests)))
                servers.reverse()
                return {server.name: await server.run(options.concurrency, bodies) for server in servers}

            for _ in range(2):  # the second has the FSM index
                await pair()
            before = {server.name: thread_seconds(server) for server in servers}
            pairs, deadline = [], time.monotonic() + options.seconds
            while time.monotonic() < deadline or len(pairs) % 2:
                pairs.append(await pair())
                note(", ".join(f"{name} {result.rate():.2f}/s" for name, result in sorted(pairs[-1].items())))
            parts = {server.name: by_part(thread_seconds(server) - before[server.name]) for server in servers}
            scraper.cancel()

    met = report({name: [each[name] for each in pairs] for name in ("Off", "On")}, parts)
    sent = (2 + len(pairs)) * options.requests
    print(f"The receiver has {spans.total()} spans, with the decode of {spans['decode']} of {sent} requests.")
    return met and spans["decode"] == sent


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--concurrency", type=int, default=16)
    parser.add_argument("--requests", type=int, default=16, help="in each round")
    parser.add_argument("--seconds", type=float, default=90)
    sys.exit(not asyncio.run(main(parser.parse_args())))
