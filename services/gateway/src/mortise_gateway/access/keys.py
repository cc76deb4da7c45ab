"""The API keys in force. They follow their file, and a file that cannot be used changes nothing."""

import asyncio
import hashlib
import hmac
import logging
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mortise_common.documents import FileError
from mortise_common.errors import AuthenticationError
from mortise_common.fairness import salt_for
from mortise_gateway.access.buckets import DAILY
from mortise_gateway.access.key_file import KeyEntry, KeyFiles, entries_of, read_files

log = logging.getLogger(__name__)

TOKEN_KINDS = ("tokens", DAILY)

_POLL_SECONDS = 1
# A file that is still being written may parse, and lack a key's last characters or its limits.
_SETTLING_SECONDS = 0.1


@dataclass(frozen=True)
class Key:
    """An API key with its limits. Counts and shares go by the name, so they outlast a rotation."""

    name: str
    cache_salt: str = field(default="", repr=False)
    models: frozenset[str] | None = None
    # A minute's "requests" and "tokens", and a day's tokens, where they are limited.
    rates: Mapping[str, int] = field(default_factory=dict)
    secret: bytes = field(default=b"", repr=False)
    priority: int = 0

    @property
    def limits_tokens(self) -> bool:
        return not self.rates.keys().isdisjoint(TOKEN_KINDS)


ANYONE = Key("")


class Keyring:
    def __init__(self, api_key: str | None, path: Path | None) -> None:
        self.required = bool(api_key or path)
        self._path = path
        self._fixed = [KeyEntry.model_construct(name="default", key=api_key.strip())] if api_key else []
        self._pepper = secrets.token_bytes(32)
        self._files = read_files(path) if path else {}
        self._keys = self._index(self._files)

    def identify(self, headers: Mapping[bytes, bytes]) -> Key:
        """Returns the caller's key. It is found by a secret hash, so the time taken tells nothing of the keys.

        Anthropic's clients may send both headers, one of them with a key that is meant for another server.
        """
        if not self.required:
            return ANYONE
        scheme, _, rest = headers.get(b"authorization", b"").partition(b" ")
        offered = [rest] if scheme.lower() == b"bearer" else []
        if b"x-api-key" in headers:
            offered.append(headers[b"x-api-key"])
        if not offered:
            ways = "`Authorization: Bearer KEY`, or as `x-api-key: KEY`"
            raise AuthenticationError(f"This server needs an API key: send it as {ways}.")
        for secret in map(bytes.strip, offered):
            if (key := self._keys.get(self._lookup_hash(secret))) and hmac.compare_digest(secret, key.secret):
                return key
        raise AuthenticationError("The API key is not valid.")

    async def follow(self) -> None:
        """Polls the file by its contents, as the kubelet swaps a link and an editor may keep the size and time."""
        last_cause = None
        while self._path:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                await self._reread(self._path)
                last_cause = None
            except Exception as error:
                # Only our own messages are known to hold no key.
                cause = str(error) if isinstance(error, FileError) else f"{self._path}: {type(error).__name__}"
                if cause != last_cause:
                    log.error("The API keys stay as they were: %s", cause)
                last_cause = cause

    async def _reread(self, path: Path) -> None:
        if (files := await asyncio.to_thread(read_files, path)) == self._files:
            return
        await asyncio.sleep(_SETTLING_SECONDS)
        if files == await asyncio.to_thread(read_files, path):
            self._files = files
            self._keys = await asyncio.to_thread(self._index, files)

    def _index(self, files: KeyFiles) -> dict[bytes, Key]:
        # The file's entry comes last, so that its limits hold for a key that is given both ways.
        keys = {self._lookup_hash(key.secret): key for key in map(_key, [*self._fixed, *entries_of(files)])}
        if files and keys:
            log.info("API keys in force: %d", len(keys))
        elif files:
            log.warning("%s lists no keys, so every request is refused.", self._path)
        return keys

    def _lookup_hash(self, secret: bytes) -> bytes:
        return hashlib.blake2b(secret, key=self._pepper, digest_size=16).digest()


def _key(entry: KeyEntry) -> Key:
    secret = entry.key.encode(errors="surrogateescape")
    rates = {"requests": entry.requests_per_minute, "tokens": entry.tokens_per_minute, DAILY: entry.tokens_per_day}
    name = entry.name or f"key-{_derived(secret, b'name')[:12]}"
    return Key(
        name=name,
        cache_salt=salt_for(name, _derived(secret, b"cache salt")),
        models=None if entry.models is None else frozenset(entry.models),
        rates={kind: limit for kind, limit in rates.items() if limit},
        secret=secret,
        priority=entry.priority or 0,
    )


def _derived(secret: bytes, purpose: bytes) -> str:
    """Derives a value from a key, in the same way in every replica."""
    return hmac.new(secret, purpose, "sha256").hexdigest()[:32]
