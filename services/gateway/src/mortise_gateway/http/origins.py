"""Keeps other sites' pages from using the gateway through a visitor's browser.

A page may POST anywhere without asking first, so a request that names another origin is refused. A page may also point
its own host name at 127.0.0.1, and is then of the same origin, so a server that only loopback protects refuses names
that are not its own. Programs send no origin, and are not affected by the first rule.
"""

import ipaddress
from collections.abc import Collection, Mapping

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from mortise_common.errors import ForeignOriginError

_ANY = "*"
# Nobody can register these. The last two are how a container reaches its host's loopback.
_LOCAL_NAMES = ("localhost", "host.docker.internal", "host.containers.internal")
# The gateway's pages send this. A page of another origin can add it only after a CORS preflight, which is refused.
_OWN_PAGE = b"x-mortise-page"
_SHOWN_CHARACTERS = 256


class Origins:
    def __init__(self, admitted: Collection[str], *, only_host: str | None) -> None:
        """Admits those origins. With `only_host`, the name that the server listens on, it refuses foreign names too."""
        self._admitted = frozenset(admitted)
        self._names: set[str] | None = None
        if only_host is not None and _ANY not in admitted:
            self._names = {*_LOCAL_NAMES, _name(only_host), *(_name(_authority(origin)) for origin in admitted)}

    def check_host(self, headers: Mapping[bytes, bytes]) -> None:
        """Raises if the request is for a foreign host name."""
        host = headers.get(b"host", b"").decode("latin-1")
        if self._names is not None and (name := _name(host)) not in self._names and not _cannot_be_pointed_here(name):
            raise ForeignOriginError(
                f"This server has no key, so it does not answer to the name {host[:_SHOWN_CHARACTERS]!r}. "
                "Use localhost, or start it with --api-key, or with --cors-origin and the URL that has this name."
            )

    def check(self, headers: Mapping[bytes, bytes]) -> None:
        """Raises if the request is for a foreign host name, or from an origin that is not admitted."""
        self.check_host(headers)
        origin = headers.get(b"origin", b"").decode("latin-1")
        if origin and self._admitted.isdisjoint((origin, _ANY)) and not _is_own(origin, headers):
            raise ForeignOriginError(
                f"A page of the origin {origin[:_SHOWN_CHARACTERS]!r} may not use this server. "
                "To admit it, start the server with --cors-origin."
            )

    def with_cors(self, app: ASGIApp) -> ASGIApp:
        """Lets the admitted origins read the app's replies. Keys travel in a header, so cookies are never allowed."""
        if not self._admitted:
            return app
        return _Cors(
            app,
            allow_origins=self._admitted,
            allow_methods=("GET", "HEAD", "POST", "DELETE"),
            allow_headers=(_ANY,),
            expose_headers=(_ANY,),
            allow_private_network=True,
        )


class _Cors(CORSMiddleware):
    """Answers the admitted origins' preflights. A foreign one goes to the app, whose refusal says what to do."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        if self.is_allowed_origin(headers.get("origin", "")):
            await super().__call__(scope, receive, send)
        else:
            await self.simple_response(scope, receive, send, headers)


def _is_own(origin: str, headers: Mapping[bytes, bytes]) -> bool:
    """Tells whether the origin is ours. The browser's word counts first, as a proxy may have changed the host."""
    if site := headers.get(b"sec-fetch-site"):
        return site in (b"same-origin", b"none")
    # Browsers send that header only to HTTPS and to loopback.
    named = headers.get(b"host", b""), headers.get(b"x-forwarded-host", b"").partition(b",")[0]
    hosts = {each.decode("latin-1").strip().lower() for each in named if each}
    return _OWN_PAGE in headers or _authority(origin).lower() in hosts


def _authority(origin: str) -> str:
    return origin.partition("://")[2]


def _name(authority: str) -> str:
    name = authority[1:].partition("]")[0] if authority.startswith("[") else authority.partition(":")[0]
    return name.lower().removesuffix(".")


def _cannot_be_pointed_here(name: str) -> bool:
    """Tells whether the name is resolved without DNS, so that nobody else can point it at this server."""
    if name in ("", "127.0.0.1") or name.endswith(".localhost"):
        return True
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
