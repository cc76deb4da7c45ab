"""Nothing that comes from a cache is trusted."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

from mortise_compiler.fsm import TooLargeError
from mortise_grammar.artifacts import MOST_BYTES, seal
from mortise_grammar.constraint import Either, Json, Regex, Text
from mortise_grammar.index import CorruptArtifactError, FsmIndex
from tests.grammar.support import Compiled, byte_level, record, sentencepiece


@pytest.fixture(scope="module")
def tables():
    return Compiled(record(name={"type": "string"}, age={"type": "integer"})).tables()


DAMAGE = {
    "empty": lambda tables: b"",
    "cut": lambda tables: tables.to_bytes("key")[:-1],
    "flipped": lambda tables: bytes(byte ^ (place == 500) for place, byte in enumerate(tables.to_bytes("key"))),
    "another key's": lambda tables: tables.to_bytes("other"),
    "not tensors": lambda tables: seal(b"text", "key"),
    "other tensors": lambda tables: seal(safetensors.numpy.save({"weights": np.zeros(3)}), "key"),
    "huge": lambda tables: seal(bytes(MOST_BYTES + 1), "key"),
    "state out of range": lambda tables: replace(tables, transitions=tables.transitions + 9999).to_bytes("key"),
    "mask out of range": lambda tables: replace(tables, masks=tables.masks + 9999).to_bytes("key"),
    "too few states": lambda tables: replace(tables, forced=tables.forced[:1]).to_bytes("key"),
    "wrong type": lambda tables: replace(tables, words=tables.words.astype(np.float32)).to_bytes("key"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_index_is_noticed(tables, damage):
    with pytest.raises(CorruptArtifactError):
        FsmIndex.from_bytes(DAMAGE[damage](tables), "key", byte_level())


def test_an_index_for_another_vocabulary_is_noticed(tables):
    with pytest.raises(CorruptArtifactError):
        FsmIndex.from_bytes(tables.to_bytes("key"), "key", sentencepiece())


def test_an_index_is_small(tables):
    assert len(tables.to_bytes("key")) < 50_000
    choices = Compiled(Either(tuple(Text(f"product {number * 7919} of many") for number in range(1000)))).tables()
    assert FsmIndex(choices, byte_level()).nbytes < 2**20


def test_equivalent_states_are_merged():
    assert len(Compiled(Regex("(ax*|bx*|cx*)y", "regex")).tables().transitions) == 4


def test_a_long_bounded_string_stays_on_its_grammar_text():
    with pytest.raises(TooLargeError):
        Compiled(Json({"type": "string", "maxLength": 65535}, "schema")).tables()
