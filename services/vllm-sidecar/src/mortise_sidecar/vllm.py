"""Calls vLLM's HTTP API, and turns its failures into our errors."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import orjson

from mortise_common.errors import (
    ContextLengthError,
    InvalidRequestError,
    MortiseError,
    OverloadedError,
    UnavailableError,
)
from mortise_common.http_replies import EventReader
from mortise_common.telemetry import tracing
from mortise_model.reply import Logprobs, Token

_QUICK = aiohttp.ClientTimeout(total=30)
# A request may wait long in vLLM's queue, but one that is silent for this long is stuck.
_STREAMING = aiohttp.ClientTimeout(sock_connect=10, sock_read=600)
# Below the five seconds after which vLLM closes an idle connection, so that no request is sent into a closing one.
_KEEP_ALIVE_SECONDS = 3
# How vLLM writes the logprob of a masked token.
_IMPOSSIBLE = -9999.0
_TOO_LONG = re.compile("maximum (model|context) length")
# The one route that takes token ids together with images. vLLM serves it only with `--enable-scale-out`.
_TOKENS_ROUTE = "/inference/v1/generate"
# Those of a completion's fields that stay at the top of that route's body. The others are its `sampling_params`.
_OUTER_FIELDS = ("model", "cache_salt", "priority")


class VllmError(MortiseError):
    """vLLM failed, or did not do as it was asked."""


class NoRouteError(VllmError):
    """vLLM does not serve the route for its model, or with its flags."""


_ERRORS: dict[int, type[MortiseError]] = {
    400: InvalidRequestError,
    **dict.fromkeys([403, 404, 501], NoRouteError),
    422: InvalidRequestError,
    429: OverloadedError,
    502: UnavailableError,
    503: UnavailableError,
    504: UnavailableError,
}


class Vllm:
    def __init__(self, url: str, api_key: str | None = None) -> None:
        self._url = url.rstrip("/").removesuffix("/v1")
        headers = {"content-type": "application/json"} | ({"authorization": f"Bearer {api_key}"} if api_key else {})
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS)
        self._session = aiohttp.ClientSession(connector=connector, headers=headers)

    async def aclose(self) -> None:
        await self._session.close()

    async def is_healthy(self) -> bool:
        try:
            async with self._request("/health"):
                return True
        except MortiseError:
            return False

    async def ask(self, path: str, body: Mapping[str, object] | None = None, *, patient: bool = False) -> Any:
        async with self._request(path, body, _STREAMING if patient else _QUICK) as response:
            return orjson.loads(await response.read())

    async def tell(self, path: str, body: Mapping[str, object]) -> None:
        """Posts to a route whose reply is plain text."""
        async with self._request(path, body, _STREAMING) as response:
            await response.read()

    async def prompt_length(self, body: Mapping[str, Any], images: Sequence[str]) -> int:
        """Counts a completion's prompt with its images. That runs the prefill, which the next request finds cached."""
        reply = await self.ask(_TOKENS_ROUTE, _with_images({**body, "max_tokens": 1}, images), patient=True)
        try:
            return int(reply["usage"]["prompt_tokens"])
        except (LookupError, TypeError):
            raise VllmError(f"the reply to {_TOKENS_ROUTE} has no usage") from None

    async def complete(self, body: Mapping[str, Any], images: Sequence[str] = ()) -> AsyncGenerator[list[Token]]:
        """Yields what has arrived since the last time. Closing the generator makes vLLM drop the request."""
        path, sent = "/v1/completions", {**body, "return_token_ids": True, "return_tokens_as_token_ids": True}
        if images:
            path, sent = _TOKENS_ROUTE, _with_images(body, images)
        async with self._request(path, sent | {"stream": True}, _STREAMING) as response:
            events = EventReader()
            async for data in response.content.iter_any():
                chunks = [orjson.loads(payload) for payload, _ in events.feed(data)]
                choices = [choice for chunk in chunks for choice in chunk.get("choices", ())]
                if tokens := [token for choice in choices for token in _tokens(choice, body.get("logprobs"))]:
                    yield tokens
                for chunk in chunks:
                    if error := chunk.get("error"):
                        raise _error(error.get("code"), chunk)
                if reason := next((choice["finish_reason"] for choice in choices if choice.get("finish_reason")), None):
                    if reason == "abort":
                        raise UnavailableError("vLLM aborted the request")
                    await response.read()  # so that the connection can be used again
                    return
        raise UnavailableError("vLLM ended the reply without finishing it")

    @asynccontextmanager
    async def _request(
        self, path: str, body: Mapping[str, object] | None = None, limits: aiohttp.ClientTimeout = _QUICK
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        method, data = ("GET", None) if body is None else ("POST", orjson.dumps(body))
        try:
            with tracing.http_call(method, self._url + path) as call:
                async with self._session.request(
                    method,
                    self._url + path,
                    data=data,
                    headers=call.headers(foreign=True),
                    timeout=limits,
                    allow_redirects=False,
                ) as response:
                    call.set({"http.response.status_code": response.status})
                    if response.status != 200:
                        raise _error(response.status, _json_or_nothing(await response.read()))
                    yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise UnavailableError(f"vLLM does not answer: {type(error).__name__}") from error
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise VllmError(f"the reply to {path} is not vLLM's: {type(error).__name__}: {error}") from error


def _with_images(body: Mapping[str, Any], images: Sequence[str]) -> dict[str, Any]:
    """Rewrites a completion's body for the route that takes images."""
    if not all(url.startswith("data:image/") for url in images):
        raise InvalidRequestError("an image must be a data URL, as vLLM would fetch any other")
    sampling = {name: value for name, value in body.items() if name not in (*_OUTER_FIELDS, "prompt")}
    return {name: body[name] for name in _OUTER_FIELDS if name in body} | {
        "token_ids": body["prompt"],
        "content_parts": [{"type": "image_url", "url": url} for url in images],
        # The sampled token takes one of the places among the logprobs here.
        "sampling_params": sampling | ({"logprobs": sampling["logprobs"] + 1} if "logprobs" in sampling else {}),
    }


def _tokens(choice: dict[str, Any], alternatives: int | None) -> Iterator[Token]:
    if (tokens := choice.get("token_ids")) is None:
        raise VllmError("vLLM sent no token ids: it is too old for return_token_ids")
    for index, token in enumerate(tokens):
        logprobs = None if alternatives is None else _logprobs(choice["logprobs"], index, alternatives)
        yield Token(token, logprobs=logprobs)


def _logprobs(logprobs: dict[str, Any], index: int, alternatives: int) -> Logprobs:
    """Reads one token's logprobs. vLLM lists the sampled token first, whatever its rank, and pads with masked ones."""
    if "content" in logprobs:  # from the route that takes images
        entry = logprobs["content"][index]
        own, listed = entry["logprob"], {each["token_id"]: each["logprob"] for each in entry["top_logprobs"]}
    else:
        named = logprobs["top_logprobs"][index].items()
        own, listed = logprobs["token_logprobs"][index], {int(name.removeprefix("token_id:")): p for name, p in named}
    top = sorted((token for token in listed if listed[token] > _IMPOSSIBLE), key=lambda token: -listed[token])
    return Logprobs(own, top[:alternatives], [listed[token] for token in top[:alternatives]])


def _json_or_nothing(data: bytes) -> object:
    try:
        return orjson.loads(data)
    except ValueError:
        return None


def _error(status: int, body: object) -> MortiseError:
    if status == 401:
        return VllmError("vLLM refused the key: set VLLM_API_KEY to the one that it was started with")
    error = body.get("error", body) if isinstance(body, dict) else None
    message = error.get("message") if isinstance(error, dict) else None
    kind = ContextLengthError if status == 400 and _TOO_LONG.search(str(message)) else _ERRORS.get(status, VllmError)
    return kind(f"vLLM answered {status}" + (f": {message}" if message else ""))
