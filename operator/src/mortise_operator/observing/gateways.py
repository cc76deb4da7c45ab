"""What the operator asks of the gateways, on their admin port: their load, their upstreams and the warm-up."""

import asyncio
import json
import logging
import socket
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import httpx

from mortise_common.api.report import AdapterReport, GatewayReport
from mortise_common.runtime import credentials
from mortise_operator.api.status import Condition
from mortise_operator.deciding.plan import WarmupOutcome
from mortise_operator.deciding.upstreams import NOT_LISTED
from mortise_proto import PROTOCOL

logger = logging.getLogger(__name__)

_POLL_SECONDS = 2
_COMPILE_SECONDS = 120
_REACH_SECONDS = 60


class Load(NamedTuple):
    """What the gateways report, added up. Models are under the names that clients send."""

    in_flight: Counter[str]
    # Every gateway has answered.
    complete: bool
    # Of the requests for shared aliases, since the last poll.
    outcomes: Mapping[str, Counter[str]] = {}
    # By model and key. None if no gateway has answered.
    adapters: Mapping[str, Mapping[str, AdapterReport]] | None = None
    # No gateway is of a release that cannot talk to our workers.
    same_protocol: bool = True


def admin_client() -> httpx.AsyncClient:
    """Returns a client that sends the service token. Under TLS it expects the shared name, as it dials by address."""

    async def introduce(request: httpx.Request) -> None:
        request.headers.update(credentials.headers())
        request.extensions["sni_hostname"] = credentials.SERVER_NAME

    verify = credentials.tls.client_context() if credentials.tls else True
    return httpx.AsyncClient(verify=verify, trust_env=False, event_hooks={"request": [introduce]})


class Gateways:
    """Calls the gateways. `address` is the host and port of a headless Service, which resolves to every ready one."""

    def __init__(self, address: str, http: httpx.AsyncClient) -> None:
        self._url = httpx.URL(f"{'https' if credentials.tls else 'http'}://{address}")
        self._http = http
        self._last_reports: dict[str, GatewayReport] = {}

    async def load(self) -> Load:
        try:
            found = await asyncio.get_running_loop().getaddrinfo(self._url.host, None, type=socket.SOCK_STREAM)
        except OSError as error:
            logger.debug("no gateway is ready: %s", error)
            return Load(Counter(), complete=False)
        answers = await asyncio.gather(*map(self._report_of, {str(address[0]) for *_, address in found}))
        reports = list(filter(None, answers))
        return Load(
            in_flight=sum((Counter(report.models) for report in reports), Counter()),
            complete=len(reports) == len(answers),
            outcomes=self._new_outcomes(reports),
            adapters=_least_loaded(reports) if reports else None,
            same_protocol=all(report.protocol == PROTOCOL for report in reports),
        )

    async def warm_up(self, model: str, entries: Sequence[str], digest: str) -> WarmupOutcome:
        """Tries every entry, so that a bad one does not leave the others cold."""
        faults = []
        for index, entry in enumerate(entries):
            try:
                if fault := await self._compile(model, entry):
                    faults.append(f"warmup[{index}]: {fault}")
            except httpx.HTTPError as error:
                message = f"warmup[{index}] will be tried again: {_describe(error)}"
                return WarmupOutcome(digest, Condition.of("Warm", False, "Pending", message), settled=False)
        if faults:
            return WarmupOutcome(digest, Condition.of("Warm", False, "InvalidEntry", "; ".join(faults)), settled=True)
        return WarmupOutcome(digest, Condition.of("Warm", True, "Compiled", "every entry is compiled"), settled=True)

    async def upstream_health(self, model: str, generation: int) -> Condition:
        """Asks whether a gateway can use an upstream. An answer about an earlier spec counts as none."""
        try:
            response = await self._http.get(self._url.copy_with(path=f"/upstreams/{model}"), timeout=_REACH_SECONDS)
            answer = response.raise_for_status().json()
            if answer["generation"] < generation:
                return Condition.of("Ready", False, NOT_LISTED, "")
            return Condition.of("Ready", bool(answer["ready"]), str(answer["reason"]), str(answer["message"]))
        except (httpx.HTTPError, ValueError, KeyError, TypeError) as error:
            message = f"no gateway says whether it can reach the upstream: {error!r}"
            return Condition.of("Ready", False, "NoGateway", message)

    def _new_outcomes(self, reports: list[GatewayReport]) -> dict[str, Counter[str]]:
        """Returns what each gateway has counted since the last poll. A first report may hold hours, and is skipped."""
        outcomes = defaultdict[str, Counter[str]](Counter)
        for report in reports:
            before = self._last_reports.get(report.process, report)
            for model, counts in report.outcomes.items():
                outcomes[model] += Counter(counts) - Counter(before.outcomes.get(model, {}))
        self._last_reports = {report.process: report for report in reports}
        return outcomes

    async def _report_of(self, host: str) -> GatewayReport | None:
        try:
            response = await self._http.get(self._url.copy_with(host=host, path="/load"), timeout=_POLL_SECONDS)
            return GatewayReport.model_validate_json(response.raise_for_status().content)
        except (httpx.HTTPError, ValueError) as error:
            logger.info("the gateway at %s did not report its load: %r", host, error)
            return None

    async def _compile(self, model: str, entry: str) -> str | None:
        """Compiles an entry, and returns its fault, if it has one. A failure that is not the entry's is raised."""
        try:
            body = json.dumps(json.loads(entry) | {"model": model})
        except (ValueError, RecursionError) as error:
            return f"not JSON: {error}"
        response = await self._http.post(
            self._url.copy_with(path="/v1/grammars"),
            content=body,
            headers={"Content-Type": "application/json"},
            timeout=_COMPILE_SECONDS,
        )
        if response.status_code in (400, 413, 422):
            return _complaint(response)
        response.raise_for_status()
        return None


def _least_loaded(reports: list[GatewayReport]) -> dict[str, dict[str, AdapterReport]]:
    """Takes each adapter's lowest count, so that it is called loaded only once every gateway can use it."""

    def lowest(model: str, key: str) -> AdapterReport:
        found = (report.adapters.get(model, {}).get(key, AdapterReport(workers=0)) for report in reports)
        return min(found, key=lambda adapter: adapter.workers)

    return {model: {key: lowest(model, key) for key in keys} for model, keys in reports[0].adapters.items()}


def _describe(error: httpx.HTTPError) -> str:
    return _complaint(error.response) if isinstance(error, httpx.HTTPStatusError) else f"no answer ({error!r})"


def _complaint(response: httpx.Response) -> str:
    try:
        return str(response.json()["error"]["message"])
    except (ValueError, KeyError, TypeError):
        return f"the gateway answered {response.status_code}"
