"""What `/v1/models` says of a model."""

from typing import Literal

from typing_extensions import TypedDict

from mortise_gateway.routing.pool import Pool


class Capabilities(TypedDict):
    json: bool
    json_schema: bool
    regex: bool
    choice: bool
    grammar: bool
    tools: bool
    parallel_tool_calls: bool | None
    reasoning: bool | None
    logprobs: bool


class ModelCard(TypedDict):
    """What only a worker can tell is null until this gateway has seen one. `root` is the name behind an alias."""

    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    root: str
    ready: bool
    context_length: int | None
    tool_format: str | None
    capabilities: Capabilities


class ModelList(TypedDict):
    object: Literal["list"]
    data: list[ModelCard]


def model_card(name: str, pool: Pool) -> ModelCard:
    deployment, model = pool.deployment, pool.last_model
    chosen_format = None if deployment.spec.tool_format == "auto" else deployment.spec.tool_format
    return {
        "id": name,
        "object": "model",
        "created": deployment.created,
        "owned_by": "mortise",
        "root": deployment.name,
        "ready": pool.has_workers,
        "context_length": model.context_length if model else deployment.spec.context_length,
        "tool_format": model.tool_format.name if model else chosen_format,
        "capabilities": {
            "json": True,
            "json_schema": True,
            "regex": True,
            "choice": True,
            "grammar": True,
            "tools": not (model and model.template_fault),
            "parallel_tool_calls": model.tool_format.separator is not None if model else None,
            "reasoning": model.thinks if model else None,
            "logprobs": True,
        },
    }
