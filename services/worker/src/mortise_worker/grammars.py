"""Makes matchers, from an FSM index where one can be had and otherwise from the grammar's text."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from cachetools import LRUCache, TTLCache
from prometheus_client import Counter

from mortise_common.telemetry import tracing
from mortise_grammar.index import CorruptArtifactError, FsmIndex
from mortise_grammar.matchers import Matcher, create_matcher
from mortise_grammar.vocabulary import Vocabulary
from mortise_proto.v2.grammar_pb2 import GrammarText

logger = logging.getLogger(__name__)

# Fetches an index by its key. Gives None when it has no such index or cannot be reached.
IndexSource = Callable[[str], Awaitable[bytes | None]]

_CACHE_BYTES = 128 * 2**20
# The tiers give the same reply, so a slow source is not waited for. The pull goes on, for the next request.
_PATIENCE_SECONDS = 0.1
_RETRY_SECONDS = 5.0

_LOOKUPS = Counter("mortise_worker_index_lookups", "FSM indices, by the cache that had them.", ["cache"])


class Grammars:
    def __init__(
        self,
        vocabulary: Vocabulary,
        source: IndexSource | None,
        cache_bytes: int = _CACHE_BYTES,
        patience: float = _PATIENCE_SECONDS,
        source_name: str = "redis",
    ) -> None:
        self._vocabulary = vocabulary
        self._source = source
        self._source_name = source_name
        self._patience = patience
        self._indices = LRUCache[str, FsmIndex](cache_bytes, getsizeof=lambda index: index.nbytes)
        self._missing: TTLCache[str, None] = TTLCache(maxsize=4096, ttl=_RETRY_SECONDS)
        self._pulls: dict[str, asyncio.Task[None]] = {}
        for cache in ("worker", source_name, "miss"):
            _LOOKUPS.labels(cache)

    async def matcher(
        self, text: GrammarText, index_key: str | None = None, close_within: int | None = None
    ) -> Matcher:
        with tracing.span("pull") as span:
            index, cache = None, None
            if index_key:
                at_hand, index = index_key in self._indices, await self._index(index_key)
                cache = "miss" if index is None else "worker" if at_hand else self._source_name
                _LOOKUPS.labels(cache).inc()
            matcher = await asyncio.to_thread(create_matcher, self._vocabulary, text, index, close_within)
            span.set({"mortise.tier": matcher.tier, "mortise.index.cache": cache})
        return matcher

    async def _index(self, key: str) -> FsmIndex | None:
        if self._source and key not in self._indices and key not in self._missing:
            if key not in self._pulls:
                self._pulls[key] = asyncio.create_task(self._pull(self._source, key))
            await asyncio.wait([self._pulls[key]], timeout=self._patience)
        return self._indices.get(key)

    async def _pull(self, source: IndexSource, key: str) -> None:
        try:
            if data := await source(key):
                index = await asyncio.to_thread(FsmIndex.from_bytes, data, key, self._vocabulary)
                if index.nbytes <= self._indices.maxsize:
                    self._indices[key] = index
        except CorruptArtifactError as error:
            logger.warning("Ignoring the FSM index %r: %s", key, str(error))
        finally:
            del self._pulls[key]
            if key not in self._indices:
                self._missing[key] = None
