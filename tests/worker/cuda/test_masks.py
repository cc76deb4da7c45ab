import threading

import numpy as np
import pytest
import torch

from mortise_grammar.matchers import GrammarError
from mortise_worker.engine.request import Request, Token
from mortise_worker.runners.cuda import device, masks
from mortise_worker.runners.cuda.masks import MaskTable
from tests.grammar.support import allowed, byte_level
from tests.worker.cuda.support import Pattern, make_sequence, pack

VOCABULARY_SIZE = 49152
EVERYTHING = pack(np.ones(VOCABULARY_SIZE, bool))


@pytest.fixture(scope="module")
def patterns():
    return [Pattern(byte_level(), text) for text in ["([a-z ]{3}=[0-9];)+", "([xy][pq])+", "([0-4][5-9])+"]]


@pytest.fixture
def crossed(monkeypatch):
    """The size in bytes of each copy to the device."""
    sizes, copy_to = [], device.copy_to
    for module in (device, masks):
        monkeypatch.setattr(
            module, "copy_to", lambda target, array: sizes.append(array.nbytes) or copy_to(target, array)
        )
    return sizes


def table_with(rows):
    table = MaskTable(VOCABULARY_SIZE, 8, torch.device("cpu"), size=rows * EVERYTHING.nbytes)
    table.bits.fill_(0x55555555)
    return table


def follow(pattern, tier):
    return make_sequence(Request([1], 100), EVERYTHING, pattern.matcher(tier))


def step(table, sequences):
    rows = table.bits[table.select(sequences)].numpy().view(np.uint32)
    for row, sequence in zip(rows, sequences, strict=True):
        assert np.array_equal(row, sequence.matcher.mask() if sequence.matcher else EVERYTHING)
        sequence.accept(Token(int(allowed(sequence.matcher)[-1]) if sequence.matcher else 5))


def rows_of(pattern):
    return len(pattern.index.tables.dense) + len(pattern.index.tables.starts) - 1


def test_both_tiers_and_free_replies_get_their_own_masks(patterns):
    assert len(patterns[0].index.tables.dense)
    assert len(patterns[0].index.tables.words)
    sequences = [follow(pattern, tier) for pattern in patterns for tier in ("fsm", "cfg")]
    sequences += [make_sequence(Request([1], 100), EVERYTHING) for _ in range(2)]
    table = table_with(64)
    for _ in range(8):
        step(table, sequences)


def test_an_index_is_uploaded_once_and_then_only_row_numbers_cross(patterns, crossed):
    table = table_with(64)
    step(table, [follow(patterns[0], "fsm")])
    crossed.clear()
    sequences = [follow(patterns[0], "fsm") for _ in range(3)]
    for _ in range(4):
        step(table, sequences)
    assert crossed == [3 * 8] * 4


def test_a_full_table_drops_the_stalest_index_and_never_one_in_use(patterns, crossed):
    _, first, second = patterns
    table = table_with(max(rows_of(first), rows_of(second)))
    step(table, [follow(first, "fsm")])
    crossed.clear()
    step(table, [follow(second, "fsm"), follow(first, "fsm")])
    assert crossed == [EVERYTHING.nbytes, 2 * 8]
    step(table, [follow(second, "fsm")])
    crossed.clear()
    step(table, [follow(second, "fsm")])
    assert crossed == [8]
    step(table, [follow(first, "fsm")])


def test_masks_are_filled_in_parallel_and_a_grammar_fails_alone(patterns, monkeypatch):
    monkeypatch.setattr(masks, "_THREADS", 2)
    sequences, together = [follow(patterns[0], "cfg") for _ in range(2)], threading.Barrier(2, timeout=60)

    def meet(fails):
        together.wait()
        if fails:
            raise GrammarError("too much work")
        return EVERYTHING

    sequences[0].matcher.mask, sequences[1].matcher.mask = lambda: meet(False), lambda: meet(True)
    table_with(0).select(sequences)
    assert [str(sequence.error) for sequence in sequences] == ["None", "too much work"]
