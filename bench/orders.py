"""The speed benchmarks' workload: a long shared system prompt, a short customer message, and a six-field record."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = (
    "You are the order desk assistant of a mail-order shop. Read the customer's message and record it as one JSON "
    "object with the keys customer_name, city, product, quantity, priority and gift_wrap. Follow these rules. "
    "Copy the name of the customer exactly as it is written, without titles. Copy the city exactly as it is written, "
    "without the country or the postal code. The product is the thing that the customer wants to buy, in the "
    "customer's own words. The quantity is a whole number; when the message gives none, use one. The priority is low "
    "when the customer says that there is no hurry, high when the customer says that the order is urgent, and normal "
    "in all other cases. Set gift_wrap to true only when the customer asks for wrapping. Never invent facts that the "
    "message does not contain. Never add keys, comments or explanations. Do not greet the customer and do not "
    "apologise. When the message names several products, record the first. When the message names several cities, "
    "record the one that the parcel should go to. Prices, discounts, returns and complaints are handled by another "
    "desk, so leave them out. Keep the spelling and the capital letters of the message. The record is read by a "
    "program, so it has to be valid JSON. Example: "
    '{"customer_name": "Jane Miller", "city": "Boston", "product": "red wool scarf", "quantity": 2, '
    '"priority": "normal", "gift_wrap": false}'
)
_TEXT = {"type": "string", "maxLength": 40}
_PROPERTIES = {
    "customer_name": _TEXT,
    "city": _TEXT,
    "product": _TEXT,
    "quantity": {"type": "integer", "minimum": 1, "maximum": 99},
    "priority": {"type": "string", "enum": ["low", "normal", "high"]},
    "gift_wrap": {"type": "boolean"},
}
SCHEMA = {"type": "object", "properties": _PROPERTIES, "required": list(_PROPERTIES), "additionalProperties": False}
_FUNCTION = {"name": "record_order", "description": "Record the customer's order.", "parameters": SCHEMA}
_CALL = {
    "type": "object",
    "properties": {"name": {"const": _FUNCTION["name"]}, "arguments": SCHEMA},
    "required": ["name", "arguments"],
    "additionalProperties": False,
}
MAX_TOKENS = 128

_FIRST_NAMES = ["Maria", "Tomas", "Aiko", "Priya", "Olaf", "Chidi", "Elena", "Hassan", "Greta", "Pablo", "Ingrid"]
_LAST_NAMES = ["Gonzalez", "Lindqvist", "Tanaka", "Raman", "Okafor", "Petrova", "Schneider", "Haddad"]
_CITIES = ["Rotterdam", "San Francisco", "Buenos Aires", "Edinburgh", "Kuala Lumpur", "Marseille"]
_PRODUCTS = [
    "stainless steel water bottles",
    "blue ceramic coffee mugs",
    "wireless ergonomic keyboards",
    "waterproof hiking backpacks",
]
_WISHES = ["It is urgent, and please wrap them.", "There is no hurry, and no wrapping."]


def conversation(seed: int, system: str = SYSTEM) -> list[dict[str, str]]:
    draw = random.Random(seed)
    first, last, city, product, wish = map(draw.choice, [_FIRST_NAMES, _LAST_NAMES, _CITIES, _PRODUCTS, _WISHES])
    order, count = draw.randint(1000, 9999), draw.randint(2, 30)
    message = f"{first} {last} here, order {order}. Please send {count} {product} to my office in {city}. {wish}"
    return [{"role": "system", "content": system}, {"role": "user", "content": message}]


def formatted(messages: list[dict], schema: dict) -> dict:
    response_format = {"type": "json_schema", "json_schema": {"name": "order", "strict": True, "schema": schema}}
    return {"messages": messages, "response_format": response_format, "max_tokens": MAX_TOKENS}


def _formatted(seed: int, system: str, schema: dict) -> dict:
    return formatted(conversation(seed, system), schema)


def bare_schema_request(seed: int, schema: dict = SCHEMA) -> dict:
    """The model is not shown the schema."""
    return _formatted(seed, SYSTEM, schema) | {"mortise": {"schema_in_prompt": False}}


def _schema_request(seed: int) -> dict:
    """The messages hold the schema, so Mortise does not add it, and all servers have the same prompt."""
    return _formatted(seed, f"{SYSTEM}\nThe schema: {json.dumps(SCHEMA)}", SCHEMA)


def _tool_request(seed: int) -> dict:
    tools = [{"type": "function", "function": _FUNCTION}]
    choice = {"type": "function", "function": {"name": _FUNCTION["name"]}}
    return {"messages": conversation(seed), "tools": tools, "tool_choice": choice, "max_tokens": MAX_TOKENS}


def _call_as_json_request(seed: int) -> dict:
    """SmolLM2's chat template drops tools, so the peers get the tool in the prompt and the call as a schema."""
    return _formatted(seed, f"{SYSTEM}\nCall this function: {json.dumps(_FUNCTION, indent=2)}", _CALL)


def _text_request(seed: int) -> dict:
    """Asks for new text, little of which can be looked up in the prompt."""
    system, user = conversation(seed)
    story = {"role": "user", "content": f"Write a long story about this customer: {user['content']}"}
    return {"messages": [system, story], "max_tokens": 56}


@dataclass(frozen=True)
class Workload:
    name: str
    # That a reply must fit.
    schema: dict | None
    request: Callable[[int], dict]
    peer_request: Callable[[int], dict] | None = None
    # By default a call leaves only when it is whole, so its first token is timed with this option too.
    eager_option: str | None = None
    # So many requests with consecutive seeds are one conversation, which one client sends in order.
    turns: int = 1
    # Whether all prompts begin alike, so that the servers' caches are warmed first.
    has_prefix: bool = True


WORKLOADS = {
    "schema": Workload("JSON schema", SCHEMA, _schema_request),
    "tools": Workload("Tool calls", _CALL, _tool_request, _call_as_json_request, "stream_arguments"),
    "text": Workload("Free text", None, _text_request),
}
