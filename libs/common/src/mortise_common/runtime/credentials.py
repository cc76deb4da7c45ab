"""The credentials between the services: a shared token and, as an option, one shared certificate.

Both hold for the whole process, and files are read again as they change, so either can rotate without a restart.
Only a new authority needs one, as a channel keeps the ca.crt that it was opened with.
"""

import hmac
import logging
import re
import ssl
import time
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from mortise_common.errors import StartupError

logger = logging.getLogger(__name__)

# Pods are dialled by their addresses, so the certificate is checked for this name instead.
SERVER_NAME = "mortise"

_REREAD_SECONDS = 1.0
_TOKEN = re.compile(r"[!-~]+")

_Value = TypeVar("_Value")


class _Reread(Generic[_Value]):
    """A value that is read again at most once a second. The last good one is kept, as a file may be half written."""

    def __init__(self, name: str, read: Callable[[], _Value]) -> None:
        self._name = name
        self._read = read
        self._value = read()
        self._read_at = time.monotonic()
        self._failing = False

    def get(self) -> _Value:
        if (now := time.monotonic()) - self._read_at > _REREAD_SECONDS:
            self._read_at = now
            try:
                self._value = self._read()
                self._failing = False
            except (OSError, ValueError) as error:
                if not self._failing:
                    logger.error("Keeping the %s, as the new one cannot be used: %s", self._name, str(error))
                self._failing = True
        return self._value


class Tls:
    """A folder with tls.crt, tls.key and ca.crt. It proves the server; the token proves the client."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._pair = _Reread("certificate", self._read_pair)
        self._authority = _Reread("certificate authority", self._read_authority)

    @property
    def authority(self) -> bytes:
        return self._authority.get()

    @property
    def key_and_chain(self) -> tuple[bytes, bytes]:
        return self._pair.get()

    @property
    def files(self) -> dict[str, bytes]:
        key, chain = self.key_and_chain
        return {"tls.key": key, "tls.crt": chain, "ca.crt": self.authority}

    def client_context(self) -> ssl.SSLContext:
        """Returns a context for HTTPS to `SERVER_NAME`."""
        return _trusting(self.authority)

    def server_context(self) -> ssl.SSLContext:
        """Returns a context for serving HTTPS, in which a new connection gets the newest certificate."""
        loaded, context = self.key_and_chain, self._new_server_context()

        def renew(connection: ssl.SSLSocket | ssl.SSLObject, _name: str | None, _first: object) -> None:
            nonlocal loaded, context
            if (pair := self.key_and_chain) != loaded:
                loaded, context = pair, self._new_server_context()
            connection.context = context

        context.sni_callback = renew
        return context

    def _read_pair(self) -> tuple[bytes, bytes]:
        pair = (self._folder / "tls.key").read_bytes(), (self._folder / "tls.crt").read_bytes()
        self._new_server_context()  # raises unless the two belong together
        return pair

    def _read_authority(self) -> bytes:
        authority = (self._folder / "ca.crt").read_bytes()
        _trusting(authority)  # raises unless it is a certificate
        return authority

    def _new_server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._folder / "tls.crt", self._folder / "tls.key", password="")
        return context


# The first is sent and all are accepted, which lets a new one be brought in step by step.
_tokens: Callable[[], list[str]] = list
tls: Tls | None = None


def configure(token: str | None, token_file: Path | None, tls_dir: Path | None) -> None:
    global _tokens, tls

    def read_tokens() -> list[str]:
        if token_file:
            return _parse(token_file.read_text(encoding="latin-1"))
        return _parse(token) if token else []

    try:
        _tokens = _Reread("service token", read_tokens).get
    except (OSError, ValueError) as error:
        raise StartupError(f"the service token cannot be used: {error}") from None
    try:
        tls = Tls(tls_dir) if tls_dir else None
    except (OSError, ValueError) as error:
        raise StartupError(f"--tls-dir needs tls.crt, its key tls.key, and ca.crt, all as PEM: {error}") from None


def tokens_of(team: str) -> list[str]:
    """Returns the tokens of a team's workers. The team can read these, so no other worker may accept them."""
    if not team:
        return _tokens()
    return [
        f"{team}:{hmac.new(token.encode(), team.encode(errors='replace'), 'sha256').hexdigest()}" for token in _tokens()
    ]


def headers(team: str = "") -> dict[str, str]:
    """Returns the headers that authenticate a call to another service, or to a worker of this team."""
    return {"authorization": f"Bearer {tokens[0]}"} if (tokens := tokens_of(team)) else {}


def accepts(authorization: str, *, from_teams: bool = False) -> bool:
    """Checks an `authorization` header. Without a token of its own, a service accepts every call."""
    if not (tokens := _tokens()):
        return True
    scheme, _, given = authorization.partition(" ")
    if from_teams:
        tokens = tokens + tokens_of(given.strip().partition(":")[0])
    shown = given.strip().encode(errors="replace")
    # All are compared, so that the time does not show which one matched.
    matches = [hmac.compare_digest(shown, token.encode(errors="replace")) for token in tokens]
    return any(matches) and scheme.lower() == "bearer"


def _trusting(authority: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
    return context


def _parse(text: str) -> list[str]:
    if not (tokens := [line.strip() for line in text.splitlines() if line.strip()]):
        raise ValueError("it is empty")
    if not all(map(_TOKEN.fullmatch, tokens)):
        raise ValueError("it must be ASCII, with no spaces")
    return tokens
