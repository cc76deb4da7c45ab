"""One question of a batch, and the request that it stands for."""

import hashlib
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from mortise_cli.client import inputs
from mortise_cli.client.answers import Question
from mortise_common.documents import dump_json

# The gateway judges these, so a line may have whatever a request may: pandas writes 20.0, and a CSV gives "20".
_NUMBER = (int, float, Decimal, str)
FIELDS: dict[str, tuple[tuple[type, ...], str]] = {
    "id": ((object,), "anything"),
    "prompt": ((str,), "text"),
    "messages": ((list,), "a list"),
    "system": ((str,), "text"),
    "max_tokens": (_NUMBER, "a whole number"),
    "temperature": (_NUMBER, "a number"),
    "seed": (_NUMBER, "a whole number"),
    "mortise": ((dict,), "an object"),
}
_SETTINGS = ("max_tokens", "temperature", "seed", "mortise")
CHAT = "chat/completions"
_ROUTES = (CHAT, "responses", "completions", "embeddings", "rerank", "messages")
_JSON_FIELDS = ("guided_json", "json_schema")


class Asked(NamedTuple):
    """A request. `route` is its path after /v1."""

    body: dict[str, Any]
    is_json: bool
    route: str = CHAT


@dataclass(frozen=True)
class Line:
    """One question. `number` counts from 1: the lines, the items of a list, the rows, or the files of a folder."""

    number: int
    value: Any = None
    fault: str | None = None
    # As a data URL.
    image: str | None = None

    @property
    def identity(self) -> dict[str, Any]:
        fields = self.value if isinstance(self.value, dict) else {}
        name = "custom_id" if _is_openai(fields) else "id"
        return {"line": self.number} | ({"id": fields[name]} if name in fields else {})

    def digest(self, asked: bytes) -> str:
        """Returns the digest that tells whether a saved result answers this line, under the same flags."""
        images = [self.image] if self.image else []
        return fingerprint([self.value, self.fault, *images], asked).hex()[:8]

    def request(self, question: Question) -> Asked:
        """Returns the request, or raises a ValueError that says what is wrong with the line."""
        if self.fault:
            raise ValueError(self.fault)
        if isinstance(self.value, dict) and _is_openai(self.value):
            return _openai_request(self.value, question)
        return Asked(self._body(question), question.constraint.is_json)

    def _body(self, question: Question) -> dict[str, Any]:
        if self.image:
            return question.body(question.messages(None, self.image))
        if isinstance(self.value, str):
            return _request({"prompt": self.value}, question)
        if not isinstance(self.value, dict):
            raise ValueError('a line is a string, or an object such as {"prompt": "…"}')
        if question.prompt and self.value.keys().isdisjoint(("prompt", "messages")):
            return question.body(question.messages(dump_json(self.value)))
        return _request({name: value for name, value in self.value.items() if value is not None}, question)


def fingerprint(value: Any, salt: bytes = b"") -> bytes:
    return hashlib.sha256(salt + dump_json(value).encode(errors="backslashreplace")).digest()


def _is_openai(fields: dict[str, Any]) -> bool:
    return "custom_id" in fields and "body" in fields


def _openai_request(line: dict[str, Any], question: Question) -> Asked:
    """Reads a line of OpenAI's batch format. The flags fill in what its body leaves out, but `--model` replaces."""
    route, own = str(line.get("url") or CHAT).strip("/").removeprefix("v1/"), line["body"]
    if route not in _ROUTES:
        raise ValueError(f"url must be one of {', '.join(f'/v1/{each}' for each in _ROUTES)}")
    if not isinstance(own, dict):
        raise ValueError("body must be an object")
    if question.prompt or question.system or question.images:
        raise ValueError("a line with a body cannot go with a prompt, --system or --image")
    if route == CHAT and own.get("n") not in (None, 1):
        raise ValueError("body.n must be 1, as a result has one answer")
    body = question.constraint.fields | question.with_settings(own) | {"stream": False}
    if "model" in question.settings:
        body["model"] = question.settings["model"]
    return Asked(body, question.constraint.is_json or _asks_for_json(body), route)


def _asks_for_json(body: dict[str, Any]) -> bool:
    form, nested = body.get("response_format"), body.get("structured_outputs")
    kind = form.get("type") if isinstance(form, dict) else form
    is_nested = isinstance(nested, dict) and (nested.get("json") or nested.get("json_object"))
    return kind in ("json", "json_object", "json_schema") or bool(is_nested) or any(map(body.get, _JSON_FIELDS))


def _request(fields: dict[str, Any], question: Question) -> dict[str, Any]:
    for name, value in fields.items():
        if name not in FIELDS:
            raise ValueError(inputs.unknown_field(name, FIELDS))
        if not isinstance(value, FIELDS[name][0]):
            raise ValueError(f"{name} must be {FIELDS[name][1]}")
    if "messages" in fields and ("prompt" in fields or question.prompt or question.images):
        raise ValueError(f"messages cannot go with {'--image' if question.images else 'a prompt'}")
    if not fields.get("messages") and not fields.get("prompt", "").strip():
        raise ValueError("it has no prompt")
    messages = fields.get("messages") or question.messages(fields["prompt"])
    return question.body(messages, fields.get("system"), **{name: fields[name] for name in _SETTINGS if name in fields})
