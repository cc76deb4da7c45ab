"""Adds words to the API's description: what each route is for, and requests that work as they stand."""

from dataclasses import dataclass, field
from typing import Any

_INTRODUCTION = """\
Point an OpenAI client's base URL at `/v1`, and an Anthropic client's at `/`. A reply that ends in `stop` or
`tool_calls` satisfies its constraint: a schema, a regex, a choice, a grammar or a tool's parameters. Every generating
route takes Mortise's own options in `mortise`.

Open a route and press **Execute** to run its example. If the server has keys, press **Authorize** first. `model` may be
left out where there is only one. The [playground](./) is for trying constraints in a chat.
"""
_OPENAI, _CONSTRAINTS, _TGI, _SERVER = "OpenAI", "Constraints", "TGI", "Server"
_ANTHROPIC, _RETRIEVAL, _TOKENS = "Anthropic", "Retrieval", "Tokens"
_TAGS = {
    _OPENAI: "The routes that OpenAI's clients call.",
    _ANTHROPIC: "The routes that Anthropic's clients call.",
    _RETRIEVAL: "Embeddings and reranking, for a model on vLLM or behind an upstream.",
    _TOKENS: "Count and spell tokens. These run no model.",
    _CONSTRAINTS: "Make and check constraints. These run no model.",
    _TGI: "The routes of Text Generation Inference.",
    _SERVER: "Probes. They need no key.",
}

_CITY = {"type": "string", "maxLength": 40}
_SCHEMA = {"type": "object", "properties": {"city": _CITY}, "required": ["city"]}
_FORMAT = {"type": "json_schema", "json_schema": {"name": "answer", "schema": _SCHEMA}}
_TOOL = {"name": "get_weather", "description": "The weather in a city", "parameters": _SCHEMA}
_QUESTION = "Which city is the capital of France?"
_DOCUMENTS = ["The tide is high at six.", "Paris is the capital of France."]
_BOUNDED = {"temperature": 0, "max_tokens": 128}
_TGI_BODY = {
    "inputs": "The capital of France, as JSON: ",
    "parameters": {"grammar": {"type": "json", "value": _SCHEMA}, "max_new_tokens": 128},
}


def _chat(content: str, **fields: Any) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": content}], **fields, **_BOUNDED}


@dataclass(frozen=True)
class _Entry:
    tag: str
    description: str
    # Bodies, by their titles.
    examples: dict[str, dict[str, Any]] = field(default_factory=dict)


_ENTRIES = {
    "/v1/chat/completions": _Entry(
        _OPENAI,
        "Answers a conversation. `response_format` or a `guided_` field constrains the content, and a call's arguments "
        "always fit its tool's `parameters`. The reply's `mortise` field says how the constraint was held, and its "
        "`overruled` lists the values for which the model wanted something that the schema forbids.",
        {
            "JSON that fits a schema": _chat(_QUESTION, response_format=_FORMAT),
            "A tool call": _chat(
                "What is the weather in Oslo?",
                tools=[{"type": "function", "function": _TOOL}],
                tool_choice="required",
                parallel_tool_calls=False,
            ),
            "One of some strings": _chat("Is Paris in France?", guided_choice=["yes", "no"]),
            "A match of a regex": _chat("In which year did Apollo 11 land on the Moon?", guided_regex=r"\d{4}"),
            "A stream of free text": _chat(_QUESTION, stream=True),
        },
    ),
    "/v1/responses": _Entry(
        _OPENAI,
        "Answers in the Responses form, which `text.format` constrains. Unless `store` is false, the response is kept "
        "for a time, and `previous_response_id` goes on from it.",
        {
            "JSON that fits a schema": {
                "input": _QUESTION,
                "text": {"format": {"type": "json_schema", "name": "answer", "schema": _SCHEMA}},
                "temperature": 0,
                "max_output_tokens": 128,
            }
        },
    ),
    "/v1/responses/{response_id}": _Entry(_OPENAI, "Reads or deletes a response that was stored for this key."),
    "/v1/responses/{response_id}/input_items": _Entry(
        _OPENAI, "Lists the items that a stored response answers. The query may have `after`, `limit` and `order`."
    ),
    "/v1/messages": _Entry(
        _ANTHROPIC,
        "Answers in the Messages form. `output_config.format` constrains the text, and a `tool_use` block's input "
        "always fits its tool's `input_schema`.",
        {
            "JSON that fits a schema": _chat(
                _QUESTION, output_config={"format": {"type": "json_schema", "schema": _SCHEMA}}
            )
        },
    ),
    "/v1/embeddings": _Entry(_RETRIEVAL, "Gives a vector for each `input`.", {"Two texts": {"input": _DOCUMENTS}}),
    "/v1/rerank": _Entry(
        _RETRIEVAL,
        "Orders the `documents` by how well each answers the `query`.",
        {"Two documents": {"query": _QUESTION, "documents": _DOCUMENTS}},
    ),
    "/v1/responses/input_tokens": _Entry(
        _TOKENS, "Counts the prompt of a Responses request.", {"A question": {"input": _QUESTION}}
    ),
    "/v1/messages/count_tokens": _Entry(
        _TOKENS, "Counts the prompt of a Messages request.", {"A question": _chat(_QUESTION)}
    ),
    "/tokenize": _Entry(
        _TOKENS, "Gives the token ids of a text, or of a chat request's prompt.", {"A text": {"prompt": _QUESTION}}
    ),
    "/detokenize": _Entry(_TOKENS, "Gives the text of token ids.", {"Three tokens": {"tokens": [300, 400, 500]}}),
    "/v1/completions": _Entry(
        _OPENAI,
        "Continues text or token ids, with no chat template. Control tokens in the prompt count as such.",
        {"One of some strings": {"prompt": "France's capital is", "guided_choice": [" Paris", " Rome"], **_BOUNDED}},
    ),
    "/v1/models": _Entry(
        _OPENAI, "Lists the models that the key may use, with what each can do and whether it is ready."
    ),
    "/v1/models/{model}": _Entry(_OPENAI, "Gives one model's context length, tool format and capabilities."),
    "/v1/grammars": _Entry(
        _CONSTRAINTS,
        "Compiles a chat request's constraint and tools, which warms the cache. `checked` lists what only the "
        "validator holds, `repairs` what was changed in a schema, and `warnings` what is probably a mistake. Each of "
        "`samples` gets the mask's verdict and the validator's.",
        {"A schema and two samples": {"response_format": _FORMAT, "samples": ['{"city": "Paris"}', '{"city": 75}']}},
    ),
    "/v1/schemas/infer": _Entry(
        _CONSTRAINTS,
        "Makes a JSON Schema that fits the examples. A key that all of them have is required.",
        {"Two people": {"examples": [{"name": "Ada", "age": 36}, {"name": "Bo"}]}},
    ),
    "/generate": _Entry(
        _TGI,
        "Continues a raw prompt, greedily unless a sampling parameter is set. `parameters.grammar` constrains it.",
        {"JSON that fits a schema": _TGI_BODY},
    ),
    "/generate_stream": _Entry(
        _TGI,
        "Continues a raw prompt as `/generate` does, with a server-sent event for each token.",
        {"JSON that fits a schema": _TGI_BODY},
    ),
    "/": _Entry(
        _TGI,
        "Answers as `/generate` does but in a list, or with `stream` as `/generate_stream` does.",
        {"JSON that fits a schema": _TGI_BODY},
    ),
    "/health": _Entry(_SERVER, "Answers for as long as the gateway's process does."),
    "/ready": _Entry(_SERVER, "Answers 200 once the gateway can serve, and 503 while it starts."),
}


def add_guide(document: dict[str, Any]) -> None:
    """Adds the introduction to an OpenAPI document, and to each of its routes a group, a description and examples."""
    document["info"]["description"] = _INTRODUCTION
    document["tags"] = [{"name": name, "description": description} for name, description in _TAGS.items()]
    for path, entry in _ENTRIES.items():
        for operation in document["paths"].get(path, {}).values():
            operation |= {"tags": [entry.tag], "description": entry.description}
            if entry.examples:
                examples = {title: {"value": body} for title, body in entry.examples.items()}
                operation["requestBody"]["content"]["application/json"]["examples"] = examples
