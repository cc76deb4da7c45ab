"""What is read from Redis is refused as corrupt, or can be used without a crash. A checksum is no signature."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from unittest import mock

import pytest
import safetensors.numpy
import zstandard

from mortise_grammar.artifacts import CorruptArtifactError, seal
from mortise_grammar.constraint import FreeText, Regex
from mortise_grammar.index import FsmIndex
from mortise_grammar.matchers import GrammarError, create_matcher
from mortise_proto.v2.grammar_pb2 import GrammarText
from tests.fuzz.cases import generators
from tests.fuzz.vocabulary import small_vocabulary
from tests.grammar.support import Compiled, allowed, record


@cache
def indices():
    call = FreeText("<|end|>", record(on={"type": "boolean"}))
    roots = [record(name={"type": "string"}), Regex("ab[0-9]{2}(x|yz)", "regex"), call]
    return [Compiled(root, small_vocabulary()).tables() for root in roots]


def damaged_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        # The headers are at the start.
        place = rng.randrange(min(len(data), rng.choice([16, 700, len(data)])))
        data[place : place + rng.choice([1, 1, 1, 1, 0, 9])] = rng.choice([rng.randbytes(1), b"9", b"0", b"\xff"])
    return bytes(data if rng.random() < 0.9 else data[: rng.randrange(len(data))])


def in_redis(rng, tables):
    return damaged_bytes(rng, tables.to_bytes("key"))


def before_the_checksum(rng, tables):
    packed = damaged_bytes(rng, zstandard.compress(safetensors.numpy.save(tables.arrays)))
    with mock.patch("zstandard.compress", return_value=packed):
        return seal(b"", "key")


def before_compression(rng, tables):
    return seal(damaged_bytes(rng, safetensors.numpy.save(tables.arrays)), "key")


def in_an_array(rng, tables):
    name, array = rng.choice(list(tables.arrays.items()))
    array = array.copy()
    if rng.random() < 0.2 or not array.size:
        array = rng.choice([array[:0], array[:-1], array.reshape(-1), array.repeat(2, axis=0), array.astype("int64")])
    else:
        for _ in range(rng.choice([1, 3, 30])):
            array.flat[rng.randrange(array.size)] = rng.choice([0, 1, 2, 5, 256, 257, 266, 267, 65535])
    return replace(tables, **{name: array}).to_bytes("key")


def use(index, rng):
    vocabulary = small_vocabulary()
    matcher = create_matcher(vocabulary, GrammarText(), index)
    with suppress(GrammarError):
        for _ in range(20):
            if matcher.finished or not len(tokens := allowed(matcher)):
                return
            step = matcher.forced() or [int(rng.choice(tokens))]
            assert max(step) < vocabulary.size
            matcher.advance(step)


@pytest.mark.parametrize("damage", [in_redis, before_the_checksum, before_compression, in_an_array])
def test_a_damaged_index_is_refused_or_harmless(damage):
    refused = 0
    for rng in generators(500):
        tables = rng.choice(indices())
        data = damage(rng, tables)
        try:
            index = FsmIndex.from_bytes(data, "key", small_vocabulary())
        except CorruptArtifactError:
            refused += 1
        else:
            assert damage is not in_redis or data == tables.to_bytes("key")
            use(index, rng)
    assert refused
