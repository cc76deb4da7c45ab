"""Builds the OpenAPI description. Routes read their own bodies, so each declares the type that it reads."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic.json_schema import models_json_schema

from mortise_gateway.dialects.dialect import ErrorBody
from mortise_gateway.dialects.wire import Wire
from mortise_gateway.http.guide import add_guide

_REFERENCE = "#/components/schemas/{model}"
_EVENT = {
    "type": "object",
    "description": "Each server-sent event. Its data is JSON, or [DONE].",
    "properties": {"event": {"type": "string"}, "data": {"type": "string"}},
}
_STREAM = {"text/event-stream": {"schema": _EVENT}}
_ERRORS = {
    400: "The request is at fault. The message names the field.",
    401: "The API key is missing or wrong.",
    403: "The request is from a page of another origin, or for a foreign host name.",
    404: "There is no such model, or no such stored response or item.",
    408: "The request arrived too slowly.",
    413: "The body is too large.",
    422: "The model's output could not be made valid.",
    429: "The key's rate limit is reached, or the queues are full. See `Retry-After`.",
    431: "The URL and headers are too large.",
    502: "The model's upstream failed.",
    503: "The model has no worker, or the compiler cannot be reached.",
    504: "The request took too long.",
}


class ApiDescription:
    def __init__(self, app: FastAPI, *, needs_key: bool) -> None:
        self._app = app
        self._needs_key = needs_key
        self._bodies: list[type[Wire]] = []
        app.openapi = self._build  # type: ignore[method-assign]

    def operation(
        self, reply: object, body: type[Wire] | None = None, *, streams: bool = False, error: object = ErrorBody
    ) -> dict[str, Any]:
        """Returns the arguments that describe a route to FastAPI."""
        success: dict[str, Any] = {"description": "The reply."}
        if reply:
            success["model"] = reply
        if streams:
            success["content"] = _STREAM
        statuses = _ERRORS if body else (400, 401, 403, 404, 429, 431, 503)
        errors = {status: {"model": error, "description": _ERRORS[status]} for status in statuses}
        arguments: dict[str, Any] = {"responses": {200: success, **errors}, "response_model": None}
        if body:
            self._bodies.append(body)
            content = {"application/json": {"schema": {"$ref": _REFERENCE.format(model=body.__name__)}}}
            arguments["openapi_extra"] = {"requestBody": {"required": True, "content": content}}
        return arguments

    def _build(self) -> dict[str, Any]:
        app = self._app
        if app.openapi_schema is None:
            document = get_openapi(title=app.title, version=app.version, summary=app.summary, routes=app.routes)
            _drop_fastapi_defaults(document)
            add_guide(document)
            _, bodies = models_json_schema([(body, "validation") for body in self._bodies], ref_template=_REFERENCE)
            schemas = document["components"]["schemas"]
            assert schemas.keys().isdisjoint(bodies["$defs"]), "a request's type and a reply's share a name"
            schemas |= bodies["$defs"]
            if self._needs_key:
                document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
                document["security"] = [{"key": []}]
            app.openapi_schema = document
        return app.openapi_schema


def _drop_fastapi_defaults(document: dict[str, Any]) -> None:
    """Removes the JSON reply that FastAPI gives every route, and a 422 that ours never send."""
    for name in ("HTTPValidationError", "ValidationError"):
        document["components"]["schemas"].pop(name, None)
    for operations in document["paths"].values():
        for operation in operations.values():
            responses = operation["responses"]
            if "requestBody" not in operation:
                responses.pop("422", None)
            responses["200"]["content"] = {
                kind: media for kind, media in responses["200"]["content"].items() if media["schema"]
            }
