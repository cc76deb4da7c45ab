"""The routes: the public ones, and those for the operator."""

import asyncio
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp
from typing_extensions import TypedDict

from mortise_common.errors import RequestError, UnavailableError, UnknownRouteError, WrongMethodError
from mortise_gateway.backends.fallbacks import generate_with_any
from mortise_gateway.dialects.dialect import Dialect
from mortise_gateway.dialects.registry import DIALECTS
from mortise_gateway.gateway import Gateway
from mortise_gateway.http.body import read_body, read_request
from mortise_gateway.http.description import Description
from mortise_gateway.http.front import Front
from mortise_gateway.http.models import ModelCard, ModelList, model_card
from mortise_gateway.http.replies import GeneratedResponse, as_request_error, error_response, json_response
from mortise_gateway.preflight import Preflight, PreflightRequest
from mortise_gateway.reply import Reply
from mortise_gateway.schema_inference import InferenceRequest, Inferred, infer_schema
from mortise_gateway.upstreams.backend import UpstreamBackend


class Health(TypedDict):
    status: str


def public_app(gateway: Gateway, api_key: str | None) -> ASGIApp:
    app = _new_app()
    description = Description(app, needs_key=bool(api_key))
    for dialect in DIALECTS:
        _add_dialect(app, description, gateway, dialect)
    _add_models(app, description, gateway)
    _add_preflight(app, description, gateway)
    _add_probes(app, description, gateway)

    @app.post("/v1/schemas/infer", **description.operation(Inferred, InferenceRequest))
    async def infer_a_schema_from_examples(request: Request) -> Response:
        return json_response(await asyncio.to_thread(infer_schema, await read_body(request, InferenceRequest)))

    return Front(app, api_key)


def admin_app(gateway: Gateway) -> ASGIApp:
    app = _new_app()
    _add_preflight(app, Description(app, needs_key=False), gateway)

    @app.get("/load")
    async def requests_in_flight() -> Response:
        return json_response(
            {"models": {name: each.load.recent_peak for name, each in gateway.catalog.backends.items()}}
        )

    @app.get("/upstreams/{name}")
    async def upstream_health(name: str) -> Response:
        backend = gateway.catalog.backends.get(name)
        reason, message, generation = "NotListed", "The gateway does not know this upstream yet.", 0
        if isinstance(backend, UpstreamBackend):
            generation, (reason, message) = backend.deployment.generation, await backend.health()
        return json_response(
            {"ready": reason == "Reachable", "reason": reason, "message": message, "generation": generation}
        )

    return Front(app, api_key=None)


def _new_app() -> FastAPI:
    return FastAPI(
        title="Mortise",
        summary="Tool calls and structured output that always fit their schema.",
        version=version("mortise-serve"),
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys([RequestError, HTTPException, ClientDisconnect, Exception], _on_error),
    )


async def _on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, ClientDisconnect):
        return Response(status_code=400)
    if not isinstance(error, HTTPException):
        return error_response(as_request_error(error))
    asked = f"{request.method} {request.scope['path'][:256]}"
    if error.status_code == WrongMethodError.status:
        response = error_response(WrongMethodError(f"There is no {asked}: that path takes another method."))
        response.headers.update(error.headers or {})
        return response
    return error_response(UnknownRouteError(f"There is no {asked}. A client's base URL ends in /v1; see /docs."))


def _add_dialect(app: FastAPI, description: Description, gateway: Gateway, dialect: Dialect) -> None:
    async def answer(http: Request) -> Response:
        body, request = await read_request(http, dialect.body)
        backends = gateway.catalog.with_fallbacks(request.model)
        reply = Reply(backends[0].deployment.name, len(request.prompts), request.choices_per_prompt)
        batches = generate_with_any(backends, request, http.scope["request_id"], reply)
        return GeneratedResponse(batches, body.encoder(reply), gateway.giving_up, stream=request.stream)

    operation = description.operation(dialect.whole, dialect.body, streams=dialect.streams)
    name = dialect.path.removeprefix("/v1").strip("/").replace("/", "_") or "root"
    app.add_api_route(dialect.path, answer, methods=["POST"], name=name, summary=dialect.summary, **operation)


def _add_models(app: FastAPI, description: Description, gateway: Gateway) -> None:
    @app.get("/v1/models", **description.operation(ModelList))
    async def list_models() -> Response:
        cards = [model_card(name, backend) for name, backend in gateway.catalog.by_name.items()]
        return json_response(ModelList(object="list", data=cards))

    @app.get("/v1/models/{model:path}", **description.operation(ModelCard))
    async def describe_a_model(model: str) -> Response:
        backend = gateway.catalog.resolve(model)
        return json_response(
            model_card(model if model in gateway.catalog.by_name else backend.deployment.name, backend)
        )


def _add_preflight(app: FastAPI, description: Description, gateway: Gateway) -> None:
    @app.post("/v1/grammars", **description.operation(Preflight, PreflightRequest))
    async def compile_a_constraint(request: Request) -> Response:
        body = await read_body(request, PreflightRequest)
        return json_response(await gateway.catalog.resolve(body.model).preflight(body.request(), body.samples))


def _add_probes(app: FastAPI, description: Description, gateway: Gateway) -> None:
    described: dict[str, Any] = description.operation(Health) | {"openapi_extra": {"security": []}}

    @app.get("/health", **described)
    async def is_alive() -> Response:
        return json_response(Health(status="ok"))

    @app.get("/ready", **described)
    async def is_ready() -> Response:
        if not gateway.catalog.ready:
            raise UnavailableError("The server is starting: its models are not ready yet.")
        return json_response(Health(status="ok"))
