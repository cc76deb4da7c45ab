"""Decides what work a request needs, and has each piece done once however many ask."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from cachetools import LRUCache, TTLCache

from mortise_common.errors import InvalidConstraintError, MortiseError
from mortise_common.runtime.job_process import Caps, JobModules, RunawayError
from mortise_common.runtime.process_pool import Pool, TwoLanes
from mortise_compiler import jobs
from mortise_compiler.cache import ArtifactCache
from mortise_compiler.cache_key import artifact_key
from mortise_compiler.cost_check import TooCostlyError
from mortise_compiler.fsm import TooLargeError
from mortise_compiler.telemetry import JOBS, building
from mortise_grammar.constraint import Constraint, Json
from mortise_proto.v2.compiler_pb2 import Compiled, CompileRequest

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

_REMEMBER_SECONDS = 600
_MOST_REMEMBERED = 4096
_MOST_TOKENIZERS = 16
_MOST_WAITING_BUILDS = 256
# A preflight then answers without its index, whose build goes on.
_INDEX_PATIENCE_SECONDS = 30
_INDEX_NICENESS = 10
_TOKENIZER_CAPS = Caps(cpu_seconds=60, memory_bytes=2**31)
# What the jobs themselves cache is of tokenizers, which are the same for every tenant.
_MODULES = JobModules(preload=(jobs.__name__,), shared_caches=(jobs.__name__,))


class UnknownTokenizerError(MortiseError):
    pass


@dataclass(frozen=True)
class Limits:
    text: Caps = Caps(cpu_seconds=10, memory_bytes=2**30)  # noqa: RUF009 - frozen
    index: Caps = Caps(cpu_seconds=10, memory_bytes=2**29)  # noqa: RUF009


class Compiler:
    def __init__(self, cache: ArtifactCache, processes: int, limits: Limits | None = None) -> None:
        limits = limits or Limits()
        self._cache = cache
        self._pool = TwoLanes(processes, limits.text, _MODULES)
        self._tokenizer_pool = Pool(1, _TOKENIZER_CAPS, _MODULES, keep=False)
        self._index_pool = Pool(max(1, processes // 2), limits.index, _MODULES, niceness=_INDEX_NICENESS, spare=1)
        self._tokenizers = LRUCache[str, jobs.TokenTables](_MOST_TOKENIZERS)
        self._shortest = LRUCache[str, int | None](_MOST_REMEMBERED)
        self._runaways: TTLCache[str, tuple[str, str | None]] = TTLCache(_MOST_REMEMBERED, _REMEMBER_SECONDS)
        self._without_index: TTLCache[str, None] = TTLCache(_MOST_REMEMBERED, 6 * _REMEMBER_SECONDS)
        self._under_way: dict[tuple[str, str], asyncio.Task[Any]] = {}
        JOBS.set_function(self._under_way.__len__)

    async def start(self) -> None:
        """Leaves a process waiting, with the tables that a first compile would have to build."""
        await self._pool.run(jobs.compile_text, Constraint(Json({"type": "string"}, "start")).encode(), {}, tenant="")

    async def compile(self, request: CompileRequest) -> Compiled:
        tenant = request.tenant
        tables = await self._token_tables(request)
        key, in_memory = await self._key_for(request)
        content, cache_hit = await self._once("text", key, lambda: self._text(key, request.constraint, tables, tenant))
        compiled = Compiled.FromString(content)
        compiled.key, compiled.cache_hit, compiled.from_redis = key, cache_hit, cache_hit and not in_memory
        text = compiled.grammar_text.SerializeToString() if request.samples or request.measure_shortest else b""
        if request.samples:
            arguments = request.constraint, tables.controls, text, list(request.samples)
            try:
                compiled.samples_allowed.extend(await self._pool.run(jobs.try_samples, *arguments, tenant=tenant))
            except RunawayError as error:
                raise InvalidConstraintError(f"they cannot be checked: {error}", "samples") from None
        if request.measure_shortest:
            shortest = await self._once("shortest", key, lambda: self._measure(key, text, tables, tenant))
            if shortest is not None:
                compiled.shortest_reply_tokens = shortest
        if compiled.regular and request.build_index and len(self._under_way) < _MOST_WAITING_BUILDS:
            build = self._task("index", key, lambda: self._index(key, request.constraint, tables, tenant))
            await asyncio.wait([build], timeout=_INDEX_PATIENCE_SECONDS)
        compiled.regular &= key not in self._without_index
        if compiled.regular and (cache_hit or request.build_index):
            compiled.indexed = await self._cache.index(key) is not None
        return compiled

    def close(self) -> None:
        for task in self._under_way.values():
            task.cancel()
        self._pool.close()
        self._tokenizer_pool.close()
        self._index_pool.close()

    async def _key_for(self, request: CompileRequest) -> tuple[str, bool]:
        """Returns the artifact's key, and whether its text was in memory.

        A tenant has its own artifacts, so that it cannot tell what another has sent. It shares only the operator's.
        """
        own, shared = (
            artifact_key(request.constraint, request.tokenizer_digest, salt) for salt in (request.tenant, "")
        )
        for key in (shared, own):
            if self._cache.has_text_in_memory(key):
                return key, True
        if request.tenant and await self._cache.text(shared):
            return shared, False
        return own, False

    async def _token_tables(self, request: CompileRequest) -> jobs.TokenTables:
        digest = request.tokenizer_digest
        if known := self._tokenizers.get(digest):
            return known
        if not request.HasField("tokenizer"):
            raise UnknownTokenizerError("the tokenizer is unknown here")
        message = request.tokenizer.SerializeToString()
        tables = await self._once(
            "tokenizer", digest, lambda: self._tokenizer_pool.run(jobs.read_tokenizer, message, tenant=request.tenant)
        )
        if tables.digest != digest:
            raise UnknownTokenizerError("the tokenizer does not have the digest that came with it")
        self._tokenizers[digest] = tables
        return tables

    async def _text(self, key: str, constraint: bytes, tables: jobs.TokenTables, tenant: str) -> tuple[bytes, bool]:
        if refusal := self._runaways.get(key):
            raise InvalidConstraintError(*refusal)
        if content := await self._cache.text(key):
            return content, True
        try:
            with building("text"):
                try:
                    content = await self._pool.run(jobs.compile_text, constraint, tables.controls, tenant=tenant)
                except jobs.SpellingsNeededError:
                    content = await self._pool.run(
                        jobs.compile_text, constraint, tables.controls, tables.spellings, tenant=tenant
                    )
        except TooCostlyError as error:
            self._runaways[key] = str(error), error.param
            raise
        except RunawayError as error:
            self._runaways[key] = refusal = f"the constraint cannot be compiled: {error}", None
            logger.warning("Stopped compiling %s: %s.", key, str(error))
            raise InvalidConstraintError(*refusal) from None
        await self._cache.keep_text(key, content)
        return content, False

    async def _measure(self, key: str, text: bytes, tables: jobs.TokenTables, tenant: str) -> int | None:
        if key not in self._shortest:
            try:
                self._shortest[key] = await self._pool.run(jobs.measure_shortest, text, tables.spellings, tenant=tenant)
            except RunawayError as error:
                raise InvalidConstraintError(f"the shortest reply cannot be found: {error}") from None
        return self._shortest[key]

    async def _index(self, key: str, constraint: bytes, tables: jobs.TokenTables, tenant: str) -> None:
        if key in self._without_index:
            return
        try:
            if not (data := await self._cache.index(key)):
                with building("index"):
                    data = await self._index_pool.run(jobs.build_index, constraint, tables, key, tenant=tenant)
        except Exception as error:
            expected = isinstance(error, TooLargeError | RunawayError)
            level = logging.INFO if expected else logging.ERROR
            cause = str(error) if expected else error  # only the expected are known not to quote the constraint
            logger.log(level, "%s stays on its grammar text: %s.", key, cause, exc_info=not expected)
            self._without_index[key] = None
        else:
            # Also when it was in memory: a worker that could not pull it is one reason for being asked.
            await self._cache.keep_index(key, data)

    async def _once(self, kind: str, key: str, work: Callable[[], Awaitable[Result]]) -> Result:
        return await asyncio.shield(self._task(kind, key, work))

    def _task(self, kind: str, key: str, work: Callable[[], Awaitable[Result]]) -> asyncio.Task[Result]:
        """Returns the one task that does this work, and starts it if there is none.

        It outlives a caller that gives up, or a runaway would never be found out.
        """

        async def run() -> Result:
            try:
                return await work()
            finally:
                del self._under_way[kind, key]

        if (kind, key) not in self._under_way:
            self._under_way[kind, key] = asyncio.create_task(run())
        return self._under_way[kind, key]
