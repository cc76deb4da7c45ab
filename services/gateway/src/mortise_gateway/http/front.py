"""What every request passes first: its path is tidied, its key is checked, and it gets an id."""

import hmac
import re

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mortise_common.errors import AuthenticationError
from mortise_gateway.dialects.dialect import new_id
from mortise_gateway.http.replies import error_response

_OPEN_PATHS = frozenset(["/health", "/ready", "/docs", "/openapi.json"])
_REQUEST_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)


class Front:
    def __init__(self, app: ASGIApp, api_key: str | None) -> None:
        self._app = app
        self._api_key = api_key.encode() if api_key else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A base URL with a trailing slash leaves two in the path, and a redirect would lose the body in some clients.
        scope["path"] = "/" + "/".join(filter(None, scope["path"].split("/")))
        headers = Headers(scope=scope)
        given_id = headers.get("x-request-id", "")
        request_id = scope["request_id"] = given_id if _REQUEST_ID.fullmatch(given_id) else new_id("req_")

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
            await send(message)

        refusal = None if scope["path"] in _OPEN_PATHS else self._refusal(headers)
        await (error_response(refusal) if refusal else self._app)(scope, receive, send_with_id)

    def _refusal(self, headers: Headers) -> AuthenticationError | None:
        if self._api_key is None:
            return None
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return AuthenticationError("This server needs an API key: send it as `Authorization: Bearer KEY`.")
        if not hmac.compare_digest(key.strip().encode("latin-1"), self._api_key):
            return AuthenticationError("The API key is not valid.")
        return None
