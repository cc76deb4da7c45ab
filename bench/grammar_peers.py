"""Plain llguidance and outlines-core, measured as grammars.py measures Mortise."""

import json
import multiprocessing
import pickle
from collections.abc import Callable
from time import perf_counter

import numpy as np
import redis
from llguidance import LLMatcher, LLTokenizer
from outlines_core import Guide, Index
from outlines_core import Vocabulary as OutlinesVocabulary
from outlines_core.json_schema import build_regex_from_schema
from pebble import ProcessExpired, ProcessPool

from mortise_grammar.vocabulary import Vocabulary

STEPS = 30
OUTLINES_SECONDS = 2
_ONE_LINE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_process = {}


def walk(vocabulary: Vocabulary, mask: Callable[[], np.ndarray], advance: Callable[[int], object]) -> list[float]:
    """The time of each mask and step along a seeded random reply, which ends its strings soon."""
    rng, times = np.random.default_rng(0), []
    quote = vocabulary.spellings.cover(b'"')[0]
    for _ in range(STEPS):
        began = perf_counter()
        bits = mask()
        masked = perf_counter()
        if bits[quote >> 5] >> (quote & 31) & 1 and rng.random() < 0.3:
            token = quote
        elif len(words := bits.nonzero()[0]):
            word = int(words[rng.integers(len(words))])
            token = 32 * word + int(bits[word]).bit_length() - 1
        else:
            break
        if token in vocabulary.end_tokens:
            break
        chosen = perf_counter()
        advance(token)
        times.append(masked - began + perf_counter() - chosen)
    return times


class Llguidance:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._tokenizer = LLTokenizer(vocabulary.definition, vocabulary.size, vocabulary.end_tokens[0])

    def measure(self, schema) -> dict[str, list[float]] | None:
        began = perf_counter()
        grammar = LLMatcher.grammar_from_json_schema(json.dumps(schema), overrides=_ONE_LINE)
        matcher = LLMatcher(self._tokenizer, grammar, log_level=0)
        matcher.compute_bitmask()
        cold = perf_counter() - began
        if matcher.is_error():
            return None
        steps = walk(
            self._vocabulary, lambda: np.frombuffer(matcher.compute_bitmask(), np.uint32), matcher.consume_token
        )
        return {"cold": [cold], "size": [len(grammar)], "step": steps}


class Outlines(ProcessPool):
    """In a process that is killed after OUTLINES_SECONDS, which leaves its slowest schemas out of its figures."""

    def __init__(self, vocabulary: Vocabulary, redis_url: str) -> None:
        bare = Vocabulary("", vocabulary.end_tokens, vocabulary.size)
        bare.spellings = vocabulary.spellings
        context = multiprocessing.get_context("spawn")
        super().__init__(max_workers=1, initializer=_start, initargs=(bare, redis_url), context=context)

    def measure(self, schema) -> dict[str, list[float]] | None:
        try:
            return self.schedule(_measure, [schema], timeout=OUTLINES_SECONDS).result()
        except (TimeoutError, ProcessExpired, ValueError, TypeError):
            return None


def _start(vocabulary: Vocabulary, redis_url: str) -> None:
    tokens = {}
    for token, spelling in enumerate(vocabulary.spellings.of):
        if spelling and not spelling.startswith(b"\xff"):
            tokens.setdefault(spelling, []).append(token)
    _process.update(ours=vocabulary, theirs=OutlinesVocabulary(vocabulary.end_tokens[0], tokens))
    _process["redis"] = redis.Redis.from_url(redis_url)
    _process["redis"].ping()


def _measure(schema) -> dict[str, list[float]]:
    bits = np.zeros(_process["ours"].spellings.mask_words, np.uint32)
    address = bits.ctypes.data

    def mask() -> np.ndarray:
        guide.write_mask_into(address, bits.size, 4)
        return bits

    began = perf_counter()
    index = Index(build_regex_from_schema(json.dumps(schema)), _process["theirs"])
    guide = Guide(index)
    mask()
    cold = perf_counter() - began
    _process["redis"].set("outlines", data := pickle.dumps(index))
    began = perf_counter()
    guide = Guide(pickle.loads(_process["redis"].get("outlines")))
    mask()
    cached = perf_counter() - began
    steps = walk(_process["ours"], mask, lambda token: guide.advance(token, return_tokens=False))
    return {"cold": [cold], "cached": [cached], "size": [len(data)], "step": steps}
