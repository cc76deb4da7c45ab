"""The HTTP connection to a gateway. Whatever goes wrong comes out as a `ClientError` that says what to do."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click
import httpx

from mortise_cli.client.errors import (
    AccessError,
    BrokenOffError,
    ClientError,
    FailedError,
    NotAGatewayError,
    RefusedError,
    UnreachableError,
)
from mortise_common.documents import dump_json
from mortise_common.http_replies import EventReader, LineTooLongError, retry_after

_CONNECT_SECONDS = 10
_BUSY = (408, 429, 502, 503, 504)
_PASSING_CODES = ("overloaded", "unavailable", "upstream_error")
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")


class Connection:
    def __init__(self, url: str, key: str | None, timeout: float) -> None:
        base = base_url(url)
        self.name = str(base.copy_with(userinfo=b"", query=None)).removesuffix("/v1")
        self._base = base
        self._key = (key or "").strip()
        self._timeout = timeout
        if not re.fullmatch(r"[ -~]*", self._key):
            raise AccessError("the API key has a character that no key has: was it pasted with something else?")
        authorization = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        try:
            self._http = httpx.Client(
                headers={"Content-Type": "application/json", **authorization},
                timeout=httpx.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS)),
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),
                # The authorities are slow to load, and plain HTTP never needs them, as no redirect is followed.
                verify=base.scheme == "https",
                # A proxy cannot reach this machine's own gateway.
                mounts={f"all://{base.netloc.decode()}": None} if _LOOPBACK.fullmatch(base.host) else None,
            )
        except (OSError, ValueError, ImportError) as error:
            raise UnreachableError(f"the proxy or certificate variables cannot be used: {error}") from None

    def post(self, path: str, body: dict[str, Any], expected: str) -> dict[str, Any]:
        """Returns the reply, which must have the field `expected`."""
        with self._open(path, body) as response:
            reply = _object(response.read())
        if expected not in reply:
            raise self.not_a_gateway(f"its reply has no {expected!r}")
        return reply

    def stream(self, path: str, body: dict[str, Any]) -> Iterator[dict[str, Any]]:
        with self._open(path, body | {"stream": True}) as response:
            if "text/event-stream" not in response.headers.get("content-type", ""):
                raise self.not_a_gateway("it did not answer with a stream")
            events = EventReader()
            try:
                for piece in response.iter_bytes():
                    for data, failed in events.feed(piece):
                        event = {"error": _object(data)} if failed else _object(data)
                        if "error" in event:
                            raise _stream_error(event)
                        yield event
            except LineTooLongError as error:
                raise self.not_a_gateway(str(error)) from None
            except httpx.RequestError as error:
                raise BrokenOffError(f"the reply broke off: {self._cause(error)}") from None

    def not_a_gateway(self, sign: str) -> ClientError:
        return NotAGatewayError(f"{self.name} is not a Mortise gateway: {sign}. Check --url or OPENAI_BASE_URL")

    @contextmanager
    def _open(self, path: str, body: dict[str, Any]) -> Iterator[httpx.Response]:
        # Half a surrogate pair goes as its JSON escape, for the gateway to refuse.
        content = dump_json(body).encode(errors="backslashreplace")
        url = self._base.copy_with(path=f"{self._base.path}/{path}")
        try:
            with self._http.stream("POST", url, content=content) as response:
                if not response.is_success:
                    raise self._status_error(response)
                yield response
        except httpx.ConnectError as error:
            hint = "Is it running? --url or OPENAI_BASE_URL names another"
            raise UnreachableError(f"cannot reach {self.name}: {self._cause(error)}. {hint}") from None
        except httpx.RequestError as error:
            raise UnreachableError(f"{self.name} gave no reply: {self._cause(error)}") from None

    def _status_error(self, response: httpx.Response) -> ClientError:
        status, error = response.status_code, _details(_object(response.read()))
        message = str(error.get("message") or f"HTTP {status} {response.reason_phrase}")
        if status == 401 and not self._key:
            return AccessError(f"{self.name} needs a key: set OPENAI_API_KEY, or give --api-key")
        if status == 401:
            return AccessError(f"{self.name} refused the key: check --api-key, MORTISE_API_KEY or OPENAI_API_KEY")
        if status == 403:
            return AccessError(message)
        # These two are this request's own fault, however long one waits.
        if status == 429 and response.headers.get("x-should-retry") == "false":
            return RefusedError(message)
        if error.get("code") == "request_timeout":
            return FailedError(message)
        if status in _BUSY:
            wait = retry_after(response.headers)
            return UnreachableError(f"{self.name} cannot answer now: {message}", wait, answered=True)
        if response.has_redirect_location:
            return NotAGatewayError(f"{self.name} redirects to {response.headers['location']}: use that as --url")
        if status == 422 or (status >= 500 and error):
            return _failure(message, error.get("code"))
        if status != 413 and (not error or error.get("code") == "unknown_url"):
            return self.not_a_gateway(f"{response.url.path} gave HTTP {status}")
        if error.get("param") == "model":
            return RefusedError(f"--model: {message.removeprefix('model: ')}", "model")
        return RefusedError(message, error.get("param"))

    def _cause(self, error: httpx.RequestError) -> str:
        if isinstance(error, httpx.ConnectTimeout):
            return "the connection timed out"
        if isinstance(error, httpx.TimeoutException):
            return f"nothing came for {self._timeout:g} s"
        return re.sub(r"^\[Errno -?\d+\] ", "", str(error)).rstrip(".") or "the connection was lost"


def base_url(text: str) -> httpx.URL:
    """Returns the URL up to `/v1`, from a bare host, the gateway's root, its `/v1` or a route's URL."""
    text = text.strip()
    with suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(text if "://" in text else f"http://{text}")
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16:
            root = re.sub(r"(/v1)?(/chat/completions)?$", "", url.path.rstrip("/"), count=1)
            return url.copy_with(path=f"{root}/v1", fragment=None)
    raise click.BadParameter("it must be like http://127.0.0.1:8000.", param_hint="--url or OPENAI_BASE_URL")


def _object(data: bytes) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(value := json.loads(data), dict):
            return value
    return {}


def _details(reply: dict[str, Any]) -> dict[str, Any]:
    error = reply.get("error")
    if isinstance(error, dict):
        return error
    return {"message": error} if error else {}


def _stream_error(event: dict[str, Any]) -> ClientError:
    error = _details(event)
    if error.get("code") in _PASSING_CODES:
        return BrokenOffError(f"the reply broke off: {error.get('message')}")
    return _failure(str(error.get("message")), error.get("code"))


def _failure(message: str, code: object) -> FailedError:
    if code == "value_overruled":
        return FailedError(f"{message.rstrip('.')}. Widen the constraint, or add --on-overrule accept")
    return FailedError(message)
