"""Declares the routes: the public ones, and those for the operator."""

from functools import partial
from importlib.metadata import version
from typing import Any, NoReturn

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp
from typing_extensions import TypedDict

from mortise_common.api.report import AdapterReport, GatewayReport
from mortise_common.errors import (
    AuthenticationError,
    RequestError,
    UnavailableError,
    UnknownRouteError,
    WrongMethodError,
)
from mortise_common.runtime import credentials
from mortise_common.telemetry.metrics import CONTENT_TYPE
from mortise_gateway.backends.backend import Backend
from mortise_gateway.dialects.dialect import Dialect, new_id
from mortise_gateway.dialects.registry import DIALECTS
from mortise_gateway.gateway import Gateway
from mortise_gateway.http.edge import EdgeMiddleware, Handler
from mortise_gateway.http.exchange import Exchange
from mortise_gateway.http.generation import answer
from mortise_gateway.http.models import add_models
from mortise_gateway.http.openapi import ApiDescription
from mortise_gateway.http.origins import Origins
from mortise_gateway.http.replies import error_response, json_response
from mortise_gateway.http.routes import PREFLIGHT, ROUTES, Route
from mortise_gateway.http.stored import add_stored_responses
from mortise_gateway.http.telemetry import TelemetryMiddleware
from mortise_gateway.playground.routes import add_pages, is_page
from mortise_gateway.settings import Settings
from mortise_gateway.telemetry.metrics import render_metrics, split_outcomes
from mortise_proto import PROTOCOL

_OPEN_PATHS = frozenset(["/health", "/ready", "/openapi.json"])
_OPEN_ADMIN_PATHS = frozenset(["/health", "/ready", "/metrics"])


class Health(TypedDict):
    status: str


def public_app(gateway: Gateway, settings: Settings, *, on_loopback: bool) -> ASGIApp:
    app = _new_app()
    description = ApiDescription(app, needs_key=gateway.keyring.required)
    posts = {dialect.path: _add_dialect(app, description, gateway, dialect) for dialect in DIALECTS}
    posts |= {route.path: _add_route(app, description, gateway, route) for route in ROUTES}
    add_models(app, description, gateway)
    add_stored_responses(app, description, gateway)
    _add_probes(app, description, gateway)
    add_pages(app)
    if not settings.admin_port:
        _add_metrics(app, gateway, settings)

    only_host = settings.host if on_loopback and not gateway.keyring.required else None
    origins = Origins(settings.cors_origins, only_host=only_host)

    # With an admin port there are no metrics here, and a scraper is told so.
    open_paths = _OPEN_PATHS | {"/metrics"} if settings.admin_port else _OPEN_PATHS

    def authorise(exchange: Exchange) -> None:
        if is_page(exchange.scope):
            # A browser names its origin when it loads a script, and behind a proxy that may look foreign.
            origins.check_host(exchange.headers)
            return
        origins.check(exchange.headers)
        if exchange.scope["path"] not in open_paths:
            exchange.key = gateway.keyring.identify(exchange.headers)
            exchange.scope["key_name"] = exchange.key.name

    return TelemetryMiddleware(origins.with_cors(EdgeMiddleware(app, authorise, settings.request_seconds, posts)))


def admin_app(gateway: Gateway, settings: Settings, *, on_loopback: bool) -> ASGIApp:
    app = _new_app()
    description = ApiDescription(app, needs_key=False)
    posts = {PREFLIGHT.path: _add_route(app, description, gateway, PREFLIGHT)}
    _add_probes(app, description, gateway)
    _add_metrics(app, gateway, settings)

    process = new_id("")

    @app.get("/load")
    async def load() -> Response:
        backends = gateway.catalog.backends
        report = GatewayReport(
            models={name: backend.load.recent_peak for name, backend in backends.items()},
            protocol=PROTOCOL,
            process=process,
            outcomes=split_outcomes(),
            adapters={name: _adapter_reports(backend) for name, backend in backends.items() if backend.adapters},
        )
        return json_response(report.model_dump())

    @app.get("/upstreams/{name:path}")
    async def upstream_health(name: str) -> Response:
        backend = gateway.catalog.backends.get(name)
        reason, message, generation = "NotListed", "The gateway does not know this upstream yet.", 0
        if backend:
            # Read before the wait, so that a diagnosis is never given for a newer spec than it was made of.
            diagnosed = backend.deployment.generation
            if diagnosis := await backend.health():
                (reason, message), generation = diagnosis, diagnosed
        return json_response(
            {"ready": reason == "Reachable", "reason": reason, "message": message, "generation": generation}
        )

    origins = Origins((), only_host=settings.host if on_loopback and credentials.accepts("") else None)
    return TelemetryMiddleware(EdgeMiddleware(app, partial(_authorise_admin, origins), settings.request_seconds, posts))


def _adapter_reports(backend: Backend) -> dict[str, AdapterReport]:
    return {
        key: AdapterReport(workers=adapter.gauges.ready_workers or 0, fault=adapter.fault)
        for key, adapter in backend.adapters.items()
    }


def _authorise_admin(origins: Origins, exchange: Exchange) -> None:
    origins.check(exchange.headers)
    authorization = exchange.headers.get(b"authorization", b"").decode("latin-1")
    if exchange.scope["path"] not in _OPEN_ADMIN_PATHS and not credentials.accepts(authorization):
        raise AuthenticationError("The admin port needs the service token: send it as `Authorization: Bearer TOKEN`.")


def _new_app() -> FastAPI:
    return FastAPI(
        title="Mortise",
        summary="Tool calls and structured output that always fit their schema.",
        version=version("mortise-serve"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={HTTPException: _on_wrong_route, Exception: _leave_to_middleware},
        # Its own spans would double the gateway's.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )


async def _leave_to_middleware(_request: Request, error: Exception) -> NoReturn:
    """Passes an error on to `EdgeMiddleware`. Starlette would send a reply of its own first."""
    raise error


async def _on_wrong_route(request: Request, error: HTTPException) -> Response:
    path = request.scope["path"]
    asked, for_anthropic = f"{request.method} {path[:256]}", Exchange.of(request.scope).speaks_anthropic
    refusal: RequestError = UnknownRouteError(f"There is no {asked}. {_advice_on(path)}")
    if error.status_code == WrongMethodError.status:
        refusal = WrongMethodError(f"There is no {asked}: that path takes another method.")
    response = error_response(refusal, for_anthropic=for_anthropic)
    response.headers.update(error.headers or {})
    return response


def _advice_on(path: str) -> str:
    """Advises on an unknown path. If it ends like one of ours, the client's base URL is probably wrong."""
    ours = ["/v1/models", *(each.path for each in (*DIALECTS, *ROUTES) if each.path != "/")]
    if meant := next((each for each in ours if path != each and path.endswith(each.removeprefix("/v1"))), None):
        return f"Did you mean {meant}? An OpenAI client's base URL ends in /v1, and an Anthropic client's does not."
    return "Mortise does not have this route. /docs lists those that it has."


def _add_dialect(app: FastAPI, description: ApiDescription, gateway: Gateway, dialect: Dialect) -> Handler:
    """Returns a dialect's handler, and adds a route that only describes it and refuses other methods."""
    operation = description.operation(dialect.whole, dialect.body, streams=dialect.streams, error=dialect.error)
    name = dialect.path.removeprefix("/v1").strip("/").replace("/", "_") or "root"
    app.add_api_route(dialect.path, _never_called, methods=["POST"], name=name, summary=dialect.summary, **operation)
    return partial(answer, gateway, dialect)


def _add_route(app: FastAPI, description: ApiDescription, gateway: Gateway, route: Route) -> Handler:
    operation = description.operation(route.reply, route.body, error=route.error)
    app.add_api_route(route.path, _never_called, methods=["POST"], name=route.name, **operation)
    return partial(route.answer, gateway)


def _never_called() -> None:
    """Stands for the endpoint of a route that `EdgeMiddleware` serves."""


def _add_metrics(app: FastAPI, gateway: Gateway, settings: Settings) -> None:
    async def metrics(request: Request) -> Response:
        if Exchange.of(request.scope).key.models is not None:
            raise AuthenticationError("The metrics show every model, so they need a key that may use every model.")
        gauges = {name: backend.gauges for name, backend in gateway.catalog.serving.items()}
        page = await render_metrics(gauges, [dialect.path for dialect in DIALECTS], settings.child_metrics)
        return Response(page, media_type=CONTENT_TYPE)

    app.add_route("/metrics", metrics, include_in_schema=False)


def _add_probes(app: FastAPI, description: ApiDescription, gateway: Gateway) -> None:
    described: dict[str, Any] = description.operation(Health) | {"openapi_extra": {"security": []}}

    @app.get("/health", **described)
    async def is_alive() -> Response:
        return json_response(Health(status="ok"))

    @app.get("/ready", **described)
    async def is_ready() -> Response:
        if not gateway.catalog.ready:
            raise UnavailableError("The server is starting: its models are not ready yet.")
        return json_response(Health(status="ok"))
