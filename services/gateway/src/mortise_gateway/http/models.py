"""Serves the model cards of `/v1/models`."""

from datetime import UTC, datetime
from typing import Literal

from fastapi import FastAPI, Request, Response
from typing_extensions import TypedDict

from mortise_gateway.backends.backend import Backend
from mortise_gateway.catalog.splits import main_version
from mortise_gateway.core.events import Means
from mortise_gateway.gateway import Gateway
from mortise_gateway.http.exchange import Exchange
from mortise_gateway.http.openapi import ApiDescription
from mortise_gateway.http.replies import json_response


class ModelCapabilities(TypedDict):
    json: bool
    json_schema: bool
    regex: bool
    choice: bool
    grammar: bool
    tools: bool
    parallel_tool_calls: bool | None
    reasoning: bool | None
    logprobs: bool
    images: bool | None
    embeddings: bool | None
    rerank: bool | None


class ModelCard(TypedDict):
    """Describes a model. What only a worker can tell is null until one is seen. `root` is the name behind an alias."""

    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    root: str
    ready: bool
    context_length: int | None
    tool_format: str | None
    capabilities: ModelCapabilities
    means: dict[str, Means]


class ModelList(TypedDict):
    object: Literal["list"]
    data: list[ModelCard]


def add_models(app: FastAPI, description: ApiDescription, gateway: Gateway) -> None:
    @app.get("/v1/models", **description.operation(ModelList))
    async def list_models(request: Request) -> Response:
        exchange = Exchange.of(request.scope)
        usable = gateway.catalog.usable(exchange.key.models)
        cards = [_card(name, main_version(versions)) for name, versions in usable.items()]
        if not exchange.speaks_anthropic:
            return json_response(ModelList(object="list", data=cards))
        first, last = (cards[0]["id"], cards[-1]["id"]) if cards else (None, None)
        page = {"has_more": False, "first_id": first, "last_id": last}
        return json_response({"data": list(map(_for_anthropic, cards)), **page})

    @app.get("/v1/models/{model:path}", **description.operation(ModelCard))
    async def describe_a_model(request: Request, model: str) -> Response:
        exchange = Exchange.of(request.scope)
        backend = gateway.catalog.resolve(model, exchange.key.models)
        card = _card(model if model in gateway.catalog.by_name else backend.deployment.name, backend)
        return json_response(_for_anthropic(card) if exchange.speaks_anthropic else card)


def _for_anthropic(card: ModelCard) -> dict[str, object]:
    return {
        "type": "model",
        "id": card["id"],
        "display_name": card["id"],
        "created_at": datetime.fromtimestamp(card["created"], UTC).isoformat(),
        "lifecycle": "active",
        "max_input_tokens": card["context_length"],
    }


def _card(name: str, backend: Backend) -> ModelCard:
    deployment, facts = backend.deployment, backend.facts
    return {
        "id": name,
        "object": "model",
        "created": deployment.created,
        "owned_by": "mortise",
        "root": deployment.name,
        "ready": backend.ready,
        "context_length": facts.context_length,
        "tool_format": facts.tool_format,
        "capabilities": {
            "json": facts.generates,
            "json_schema": facts.generates,
            "regex": facts.generates,
            "choice": facts.generates,
            "grammar": facts.generates,
            "tools": facts.tools,
            "parallel_tool_calls": facts.parallel_tool_calls,
            "reasoning": facts.reasoning,
            "logprobs": facts.logprobs,
            "images": facts.images,
            "embeddings": facts.embeddings,
            "rerank": facts.rerank,
        },
        "means": facts.means,
    }
