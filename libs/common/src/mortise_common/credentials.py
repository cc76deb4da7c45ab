"""What the services show each other: a shared token and, as an option, one shared certificate.

Both hold for the whole process, and files are read again as they change, so either can rotate without a restart.
"""

import hmac
import logging
import re
import ssl
import time
from pathlib import Path

from mortise_common.errors import StartupError

logger = logging.getLogger(__name__)

# Pods are dialled by their addresses, so the certificate is checked for this name instead.
SERVER_NAME = "mortise"

_REREAD_SECONDS = 1.0
_TOKEN = re.compile(r"[!-~]+")


class _Tokens:
    """One a line. The first is sent and all are accepted, which lets a new one be brought in step by step."""

    def __init__(self, text: str | None, file: Path | None) -> None:
        self._file = file
        self._read_at = time.monotonic()
        self._unreadable = False
        self._values = _parse(file.read_text(encoding="latin-1")) if file else _parse(text) if text else []

    @property
    def values(self) -> list[str]:
        if self._file and (now := time.monotonic()) - self._read_at > _REREAD_SECONDS:
            self._read_at = now
            try:
                self._values, self._unreadable = _parse(self._file.read_text(encoding="latin-1")), False
            except (OSError, ValueError) as error:
                if not self._unreadable:
                    logger.error("Keeping the service token, as %s cannot be used: %s", self._file, str(error))
                self._unreadable = True
        return self._values


class Tls:
    """A folder with tls.crt, tls.key and ca.crt. It proves the server; the token proves the client."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._read_at = time.monotonic()
        self._pair = self._read_pair()
        self.client_context()

    @property
    def authority(self) -> bytes:
        return (self._folder / "ca.crt").read_bytes()

    @property
    def key_and_chain(self) -> tuple[bytes, bytes]:
        """The last that fitted each other: a renewal may be caught half written."""
        if (now := time.monotonic()) - self._read_at > _REREAD_SECONDS:
            self._read_at = now
            try:
                self._pair = self._read_pair()
            except OSError as error:
                logger.error("Keeping the certificate, as %s cannot be used: %s", self._folder, str(error))
        return self._pair

    def client_context(self) -> ssl.SSLContext:
        """For HTTPS to `SERVER_NAME`."""
        return ssl.create_default_context(cafile=self._folder / "ca.crt")

    def server_context(self) -> ssl.SSLContext:
        """For HTTPS. A new connection gets the newest certificate."""
        loaded, context = self._pair, self._new_server_context()

        def renew(connection: ssl.SSLSocket | ssl.SSLObject, _name: str | None, _first: object) -> None:
            nonlocal loaded, context
            if (pair := self.key_and_chain) != loaded:
                loaded, context = pair, self._new_server_context()
            connection.context = context

        context.sni_callback = renew
        return context

    def _read_pair(self) -> tuple[bytes, bytes]:
        pair = (self._folder / "tls.key").read_bytes(), (self._folder / "tls.crt").read_bytes()
        self._new_server_context()
        return pair

    def _new_server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._folder / "tls.crt", self._folder / "tls.key", password="")
        return context


_tokens = _Tokens(None, None)
tls: Tls | None = None


def configure(token: str | None, token_file: Path | None, tls_dir: Path | None) -> None:
    global _tokens, tls
    try:
        _tokens = _Tokens(token, token_file)
    except (OSError, ValueError) as error:
        raise StartupError(f"the service token cannot be used: {error}") from None
    try:
        tls = Tls(tls_dir) if tls_dir else None
    except OSError as error:
        raise StartupError(f"--tls-dir needs tls.crt, its key tls.key, and ca.crt, all as PEM: {error}") from None


def headers() -> dict[str, str]:
    """For a call to another service."""
    return {"authorization": f"Bearer {tokens[0]}"} if (tokens := _tokens.values) else {}


def accepts(authorization: str) -> bool:
    """Takes the value of an `authorization` header. Without a token of its own, a service accepts every call."""
    if not (tokens := _tokens.values):
        return True
    scheme, _, given = authorization.partition(" ")
    shown = given.strip().encode(errors="replace")
    return sum(hmac.compare_digest(shown, token.encode()) for token in tokens) > 0 and scheme.lower() == "bearer"


def _parse(text: str) -> list[str]:
    if not (tokens := [line.strip() for line in text.splitlines() if line.strip()]):
        raise ValueError("it is empty")
    if not all(map(_TOKEN.fullmatch, tokens)):
        raise ValueError("it must be ASCII, with no spaces")
    return tokens
